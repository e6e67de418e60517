//! AVX-512 with VNNI, and with BF16 where present: a vector is one register.
//!
//! Every `unsafe` block here rests on the same two facts. An [`Avx512`] exists only once its
//! features were detected, and `transmute` checks that plain data is of the register's size.
#![allow(clippy::undocumented_unsafe_blocks, clippy::missing_transmute_annotations)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{LANES, Simd};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512<const BF16: bool>(());

impl<const BF16: bool> Avx512<BF16> {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        present.then_some(Self(()))
    }
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type Floats = __m512;
    type Ints = __m512i;

    const WIDE: bool = true;
    const BF16_DOT: bool = BF16;

    #[inline(always)]
    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")]
        #[inline(never)]
        fn avx512_bf16<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { if BF16 { avx512_bf16(kernel) } else { avx512(kernel) } }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> __m512 {
        unsafe { transmute(*values) }
    }

    #[inline(always)]
    fn store(self, values: __m512) -> [f32; LANES] {
        unsafe { transmute(values) }
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        unsafe { _mm512_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_max_ps(a, b) }
    }

    #[inline(always)]
    fn widen_f16(self, bits: &[u16; LANES]) -> __m512 {
        unsafe { _mm512_cvtph_ps(transmute(*bits)) }
    }

    #[inline(always)]
    fn widen_bf16(self, bits: &[u16; LANES]) -> __m512 {
        unsafe {
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(transmute(*bits))))
        }
    }

    #[inline(always)]
    fn narrow_bf16(self, values: &[f32; LANES]) -> [u16; LANES] {
        assert!(BF16, "this processor has no BF16 conversion");
        unsafe { transmute(_mm512_cvtneps_pbh(transmute(*values))) }
    }

    #[inline(always)]
    fn dot_bf16(self, pairs: &[[u16; 2]; LANES], pair: [u16; 2], sum: __m512) -> __m512 {
        assert!(BF16, "this processor has no BF16 dot product");
        unsafe {
            _mm512_dpbf16_ps(sum, transmute(*pairs), transmute(_mm512_set1_epi32(transmute(pair))))
        }
    }

    #[inline(always)]
    fn zero_ints(self) -> __m512i {
        unsafe { _mm512_setzero_si512() }
    }

    #[inline(always)]
    fn widen_i8(self, pairs: &[[i8; 2]; LANES]) -> __m512i {
        unsafe { _mm512_cvtepi8_epi16(transmute(*pairs)) }
    }

    #[inline(always)]
    fn dot_i16(self, pairs: __m512i, pair: [i16; 2], sum: __m512i) -> __m512i {
        // No sum saturates. The compiler would take the plain instruction apart into two.
        unsafe { _mm512_dpwssds_epi32(sum, pairs, _mm512_set1_epi32(transmute(pair))) }
    }

    #[inline(always)]
    fn to_floats(self, values: __m512i) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(values) }
    }
}
