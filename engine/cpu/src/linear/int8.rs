//! 8-bit weights times 16-bit activations, each with a scale for every group.
//!
//! Activations have outliers that 8 bits would flatten the rest of a group for. On AVX2 the
//! wider product is no slower, because the 8-bit one needs a second multiply to widen its sums.

use std::hint::black_box;

use super::format::{Format, GROUP, Group, GroupMut, PLANES, PairSteps, STRIP};
use crate::math::ROUNDER;
use crate::memory::Plain;
use crate::simd::{Simd, widen_bf16};

pub(super) struct Int8;

const _: () = assert!(GROUP as i64 * 128 * 32768 <= i32::MAX as i64, "a group's sum must fit");

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Share {
    steps: PairSteps<i8>,
    /// In BF16. The first plane has those of the strip's first outputs, and so on.
    scales: [u16; SCALES],
}

const SCALES: usize = STRIP / PLANES;
/// The steps of a group that one plane holds.
const ROUNDS: usize = GROUP / 2 / PLANES;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Input {
    pairs: [[i16; 2]; GROUP / 2],
    scale: f32,
}

// SAFETY: both fields are plain, and the first ends on a multiple of the second's alignment.
unsafe impl Plain for Share {}
// SAFETY: likewise.
unsafe impl Plain for Input {}

/// Comparing bits vectorises, and lets a NaN win, so that it reaches the result.
#[inline(always)]
fn largest_magnitude(values: &[f32; GROUP]) -> f32 {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// The nearest integer to `value / scale`, in the low bits.
#[inline(always)]
fn quantize(value: f32, scale: f32) -> u32 {
    (value * (1.0 / scale) + ROUNDER).to_bits()
}

impl Format for Int8 {
    type Share = Share;
    type Input = Input;

    #[inline(always)]
    fn pack(values: &[f32; GROUP], output: usize, group: GroupMut<Self>) {
        // Rounded up, so that the largest value still fits.
        let scale = (largest_magnitude(values) / 127.0).to_bits().div_ceil(1 << 16);
        let scale = scale.clamp(f32::MIN_POSITIVE.to_bits() >> 16, 0x7fff) as u16;
        group[output / SCALES].scales[output % SCALES] = scale;
        let mut pairs = [[0; 2]; GROUP / 2];
        for (level, &value) in pairs.as_flattened_mut().iter_mut().zip(values) {
            *level = quantize(value, widen_bf16(scale)) as i8;
        }
        for (step, &pair) in pairs.iter().enumerate() {
            group[step % PLANES].steps[step / PLANES].as_flattened_mut()[output] = pair;
        }
    }

    fn unpack(group: Group<Self>, output: usize) -> [f32; GROUP] {
        let scale = widen_bf16(group[output / SCALES].scales[output % SCALES]);
        let pair = |step: usize| group[step % PLANES].steps[step / PLANES].as_flattened()[output];
        std::array::from_fn(|input| scale * f32::from(pair(input / 2)[input % 2]))
    }

    #[inline(always)]
    fn prepare(values: &[f32; GROUP], input: &mut Input) {
        let scale = largest_magnitude(values) / 32767.0 + f32::MIN_POSITIVE;
        input.scale = scale;
        for (level, &value) in input.pairs.as_flattened_mut().iter_mut().zip(values) {
            *level = quantize(value, scale) as i16;
        }
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const V: usize>(
        simd: S,
        inputs: &[Input; R],
        group: Group<Self>,
        first: usize,
        sums: &mut [[S::Floats; V]; R],
    ) {
        let mut exact = [[simd.zero_ints(); V]; R];
        // Exact sums may take their terms in any order, and plane by plane needs the least
        // arithmetic. A tall tile hides its count of rounds from the compiler, which would unroll
        // them, load too far ahead and spill the sums.
        let rounds = if R > 2 { black_box(ROUNDS) } else { ROUNDS };
        for (plane, share) in group.into_iter().enumerate() {
            for round in (0..rounds).map(|round| round % ROUNDS) {
                let weights = &share.steps[round];
                for vector in 0..V {
                    let weights = simd.widen_i8(&weights[first + vector]);
                    for row in 0..R {
                        let sum = &mut exact[row][vector];
                        *sum =
                            simd.dot_i16(weights, inputs[row].pairs[round * PLANES + plane], *sum);
                    }
                }
            }
        }
        let scales = [group[0].scales, group[1].scales, group[2].scales, group[3].scales];
        let scales = scales.as_flattened().as_chunks().0;
        for vector in 0..V {
            let scales = simd.widen_bf16(&scales[first + vector]);
            for row in 0..R {
                let scales = simd.mul(scales, simd.splat(inputs[row].scale));
                let sum = &mut sums[row][vector];
                *sum = simd.mul_add(simd.to_floats(exact[row][vector]), scales, *sum);
            }
        }
    }
}
