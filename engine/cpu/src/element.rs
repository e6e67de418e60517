//! The floating-point formats in which weights and the KV cache are stored.

use half::{bf16, f16};

use crate::memory::Plain;
use crate::simd::{LANES, Simd, narrow_bf16, widen_bf16, widen_f16};

pub(crate) trait Element {
    /// Stored as bits, which is what the vector operations take.
    type Bits: Plain;

    fn narrow(value: f32) -> Self::Bits;
    fn widen(bits: Self::Bits) -> f32;
    fn load<S: Simd>(simd: S, bits: &[Self::Bits; LANES]) -> S::Floats;
}

impl Element for f32 {
    type Bits = f32;

    #[inline(always)]
    fn narrow(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn widen(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[f32; LANES]) -> S::Floats {
        simd.load(values)
    }
}

impl Element for f16 {
    type Bits = u16;

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        f16::from_f32(value).to_bits()
    }

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        widen_f16(bits)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, bits: &[u16; LANES]) -> S::Floats {
        simd.widen_f16(bits)
    }
}

impl Element for bf16 {
    type Bits = u16;

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        narrow_bf16(value)
    }

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        widen_bf16(bits)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, bits: &[u16; LANES]) -> S::Floats {
        simd.widen_bf16(bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: f32, b: f32) -> bool {
        a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
    }

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            assert!(same(widen_f16(bits), f16::from_bits(bits).to_f32()), "{bits:#x}");
        }
    }

    #[test]
    fn bf16_rounds_ties_to_even_and_keeps_nan() {
        for high in 0..=u32::from(u16::MAX) {
            for low in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let value = f32::from_bits(high << 16 | low);
                assert!(same(widen_bf16(narrow_bf16(value)), bf16::from_f32(value).to_f32()));
            }
        }
    }
}
