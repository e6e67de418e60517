//! Vectors of sixteen lanes, on each instruction set.
//!
//! Every kernel is written once against [`Simd`] and every layout is the same everywhere, so
//! an instruction set adds only its one-line operations and the size of its tiles.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

pub(crate) const LANES: usize = 16;

/// Proof that the processor has an instruction set, and its operations.
///
/// The operations compile to single instructions only inside [`Simd::enable`], so all code
/// between the two is `#[inline(always)]` and uses loops rather than closures.
pub(crate) trait Simd: Copy + Send + Sync {
    type Floats: Copy;
    /// Sixteen `i32`, or sixteen pairs of `i16`.
    type Ints: Copy;

    /// Whether 32 vectors fit in registers, rather than 8.
    const WIDE: bool;
    /// Whether [`Simd::dot_bf16`] is faster than two [`Simd::mul_add`].
    const BF16_DOT: bool;
    /// Whether [`f32::mul_add`] is one instruction, rather than a library call.
    const FUSED: bool = true;

    /// Runs `kernel`, compiled for this instruction set.
    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn store(self, values: Self::Floats) -> [f32; LANES];
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_add(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    /// `b` where either is a NaN.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;

    fn widen_f16(self, bits: &[u16; LANES]) -> Self::Floats;
    fn widen_bf16(self, bits: &[u16; LANES]) -> Self::Floats;

    #[inline(always)]
    fn narrow_bf16(self, values: &[f32; LANES]) -> [u16; LANES] {
        values.map(narrow_bf16)
    }

    /// Adds to each lane the dot product of its pair with `pair`.
    #[inline(always)]
    fn dot_bf16(
        self,
        pairs: &[[u16; 2]; LANES],
        pair: [u16; 2],
        sum: Self::Floats,
    ) -> Self::Floats {
        let mut sum = sum;
        for half in [1, 0] {
            let halves = self.widen_bf16(&std::array::from_fn(|lane| pairs[lane][half]));
            sum = self.mul_add(halves, self.splat(widen_bf16(pair[half])), sum);
        }
        sum
    }

    fn zero_ints(self) -> Self::Ints;
    fn widen_i8(self, pairs: &[[i8; 2]; LANES]) -> Self::Ints;
    /// Adds to each lane the dot product of its pair with `pair`.
    fn dot_i16(self, pairs: Self::Ints, pair: [i16; 2], sum: Self::Ints) -> Self::Ints;
    fn to_floats(self, values: Self::Ints) -> Self::Floats;
}

#[inline(always)]
pub(crate) fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Has no branches, so it vectorises where `half`'s conversion does not.
#[inline(always)]
pub(crate) fn widen_f16(bits: u16) -> f32 {
    const REBIAS: f32 = f32::from_bits((127 + 127 - 15) << 23);
    let bits = u32::from(bits);
    let magnitude = (f32::from_bits((bits & 0x7fff) << 13) * REBIAS).to_bits();
    let not_finite = if bits & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
    f32::from_bits(magnitude | not_finite | (bits & 0x8000) << 16)
}

/// Rounds to the nearest BF16, ties to even.
#[inline(always)]
pub(crate) fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { 0x7fc0_0000 } else { rounded } >> 16) as u16
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// The tiles and arithmetic of `Avx512Bf16` in plain Rust, for machines without it.
    #[cfg(test)]
    Avx512Twin(Portable<true>),
    Portable(Portable<false>),
}

impl Isa {
    pub(crate) const PORTABLE: Self = Self::Portable(Portable);

    /// Fastest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512Bf16),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            #[cfg(test)]
            Some(Self::Avx512Twin(Portable)),
            Some(Self::PORTABLE),
        ]
        .into_iter()
        .flatten()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(_) => "avx512-bf16",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(test)]
            Self::Avx512Twin(_) => "avx512-twin",
            Self::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`] inside an [`Isa`].
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512Bf16($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $body,
            #[cfg(test)]
            $crate::simd::Isa::Avx512Twin($simd) => $body,
            $crate::simd::Isa::Portable($simd) => $body,
        }
    };
}
pub(crate) use with_simd;
