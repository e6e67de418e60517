//! Plain Rust, which the compiler turns into NEON or SSE2. It defines each operation.

use std::array::from_fn;

use super::{LANES, Simd, widen_bf16, widen_f16};

/// With `AS_AVX512`, it takes every branch that AVX-512 takes in the kernels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable<const AS_AVX512: bool>;

impl<const AS_AVX512: bool> Simd for Portable<AS_AVX512> {
    type Floats = [f32; LANES];
    type Ints = [i32; LANES];

    const WIDE: bool = AS_AVX512;
    const BF16_DOT: bool = AS_AVX512;
    const FUSED: bool = cfg!(target_arch = "aarch64");

    #[inline(never)]
    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        [value; LANES]
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Floats {
        *values
    }

    #[inline(always)]
    fn store(self, values: Self::Floats) -> [f32; LANES] {
        values
    }

    #[inline(always)]
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        if Self::FUSED {
            from_fn(|lane| a[lane].mul_add(b[lane], sum[lane]))
        } else {
            from_fn(|lane| a[lane] * b[lane] + sum[lane])
        }
    }

    #[inline(always)]
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
    }

    #[inline(always)]
    fn widen_f16(self, bits: &[u16; LANES]) -> Self::Floats {
        from_fn(|lane| widen_f16(bits[lane]))
    }

    #[inline(always)]
    fn widen_bf16(self, bits: &[u16; LANES]) -> Self::Floats {
        from_fn(|lane| widen_bf16(bits[lane]))
    }

    #[inline(always)]
    fn zero_ints(self) -> Self::Ints {
        [0; LANES]
    }

    #[inline(always)]
    fn widen_i8(self, pairs: &[[i8; 2]; LANES]) -> Self::Ints {
        from_fn(|lane| i32::from(pairs[lane][0]) & 0xffff | i32::from(pairs[lane][1]) << 16)
    }

    #[inline(always)]
    fn dot_i16(self, pairs: Self::Ints, pair: [i16; 2], sum: Self::Ints) -> Self::Ints {
        from_fn(|lane| {
            let first = i32::from(pairs[lane] as i16) * i32::from(pair[0]);
            let second = (pairs[lane] >> 16) * i32::from(pair[1]);
            sum[lane].wrapping_add(first).wrapping_add(second)
        })
    }

    #[inline(always)]
    fn to_floats(self, values: Self::Ints) -> Self::Floats {
        from_fn(|lane| values[lane] as f32)
    }
}
