//! AVX2 with FMA and F16C: a vector is two registers.
//!
//! Every `unsafe` block here rests on the same two facts. An [`Avx2`] exists only once its
//! features were detected, and `transmute` checks that plain data is of the register's size.
#![allow(clippy::undocumented_unsafe_blocks, clippy::missing_transmute_annotations)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{LANES, Simd};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

/// Evaluates an expression of `$half` for both registers.
macro_rules! halves {
    ($half:ident => $register:expr) => {
        unsafe {
            [
                {
                    let $half = 0;
                    $register
                },
                {
                    let $half = 1;
                    $register
                },
            ]
        }
    };
}

impl Simd for Avx2 {
    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];

    const WIDE: bool = false;
    const BF16_DOT: bool = false;

    #[inline(always)]
    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { avx2(kernel) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        [unsafe { _mm256_set1_ps(value) }; 2]
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Floats {
        unsafe { transmute(*values) }
    }

    #[inline(always)]
    fn store(self, values: Self::Floats) -> [f32; LANES] {
        unsafe { transmute(values) }
    }

    #[inline(always)]
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        halves!(half => _mm256_mul_ps(a[half], b[half]))
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        halves!(half => _mm256_fmadd_ps(a[half], b[half], sum[half]))
    }

    #[inline(always)]
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        halves!(half => _mm256_max_ps(a[half], b[half]))
    }

    #[inline(always)]
    fn widen_f16(self, bits: &[u16; LANES]) -> Self::Floats {
        let bits: [__m128i; 2] = unsafe { transmute(*bits) };
        halves!(half => _mm256_cvtph_ps(bits[half]))
    }

    #[inline(always)]
    fn widen_bf16(self, bits: &[u16; LANES]) -> Self::Floats {
        // A broadcasting load and one shuffle, where extending and shifting would take two.
        const SPREAD: [[i8; 4]; 8] = [
            [-1, -1, 0, 1],
            [-1, -1, 2, 3],
            [-1, -1, 4, 5],
            [-1, -1, 6, 7],
            [-1, -1, 8, 9],
            [-1, -1, 10, 11],
            [-1, -1, 12, 13],
            [-1, -1, 14, 15],
        ];
        let bits: [__m128i; 2] = unsafe { transmute(*bits) };
        halves!(half => transmute(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits[half]), transmute(SPREAD))))
    }

    #[inline(always)]
    fn zero_ints(self) -> Self::Ints {
        [unsafe { _mm256_setzero_si256() }; 2]
    }

    #[inline(always)]
    fn widen_i8(self, pairs: &[[i8; 2]; LANES]) -> Self::Ints {
        let pairs: [__m128i; 2] = unsafe { transmute(*pairs) };
        halves!(half => _mm256_cvtepi8_epi16(pairs[half]))
    }

    #[inline(always)]
    fn dot_i16(self, pairs: Self::Ints, pair: [i16; 2], sum: Self::Ints) -> Self::Ints {
        let pair = unsafe { _mm256_set1_epi32(transmute(pair)) };
        halves!(half => _mm256_add_epi32(sum[half], _mm256_madd_epi16(pairs[half], pair)))
    }

    #[inline(always)]
    fn to_floats(self, values: Self::Ints) -> Self::Floats {
        halves!(half => _mm256_cvtepi32_ps(values[half]))
    }
}
