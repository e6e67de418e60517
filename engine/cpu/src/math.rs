//! Arithmetic on one row, written so that the compiler vectorises it.

use std::f32::consts::{LN_2, LOG2_E};

use crate::simd::{LANES, Simd};

/// Adding this to a number below 2²² rounds it to an integer, left in the low bits.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// `2ˣ` to within three units in the last place, with `x` held between -100 and 100.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(x: f32) -> f32 {
    /// Of `e^(x ln 2)`, from the sixth power down.
    const TAYLOR: [f32; 7] =
        [1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, LN_2, 1.0];

    let clamped = x.clamp(-100.0, 100.0);
    let rounded = clamped + (ROUNDER + 127.0);
    let rest = clamped - (rounded - (ROUNDER + 127.0));
    let mut series = TAYLOR[0];
    for &coefficient in &TAYLOR[1..] {
        series =
            if S::FUSED { series.mul_add(rest, coefficient) } else { series * rest + coefficient };
    }
    series * f32::from_bits(rounded.to_bits() << 23)
}

/// What RMS normalisation multiplies `values` by.
#[inline(always)]
fn inverse_rms(values: &[f32], epsilon: f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for vector in vectors {
        for (sum, value) in sums.iter_mut().zip(vector) {
            *sum += value * value;
        }
    }
    let total = sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>();
    1.0 / (total / values.len() as f32 + epsilon).sqrt()
}

#[inline(always)]
pub(crate) fn normalize(values: &mut [f32], weights: &[f32], epsilon: f32) {
    let scale = inverse_rms(values, epsilon);
    for (value, weight) in values.iter_mut().zip(weights) {
        *value = *value * scale * weight;
    }
}

#[inline(always)]
pub(crate) fn add(values: &mut [f32], deltas: &[f32]) {
    for (value, delta) in values.iter_mut().zip(deltas) {
        *value += delta;
    }
}

#[inline(always)]
pub(crate) fn gated_silu<S: Simd>(_: S, gate_up: &[f32], out: &mut [f32]) {
    let (gates, ups) = gate_up.split_at(out.len());
    for ((out, gate), up) in out.iter_mut().zip(gates).zip(ups) {
        *out = gate / (1.0 + exp2::<S>(-LOG2_E * gate)) * up;
    }
}

/// Turns a head by `turns`, which holds the cosines and then the sines.
#[inline(always)]
pub(crate) fn rotate(head: &mut [f32], turns: &[f32]) {
    let (xs, ys) = head.split_at_mut(head.len() / 2);
    let (cosines, sines) = turns.split_at(turns.len() / 2);
    for ((x, y), (cos, sin)) in xs.iter_mut().zip(ys).zip(cosines.iter().zip(sines)) {
        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    }
}

#[cfg(test)]
mod tests {
    use crate::simd::Portable;

    const EXP2: fn(f32) -> f32 = super::exp2::<Portable<false>>;

    #[test]
    fn exp2_is_within_three_units_in_the_last_place() {
        for x in (-100_000..=100_000).map(|step| step as f32 / 1000.0) {
            let error = f64::from(EXP2(x)) / f64::from(x).exp2() - 1.0;
            assert!(error.abs() < 3.0 * f64::from(f32::EPSILON), "{x}: {error}");
        }
    }

    #[test]
    fn exp2_gives_masked_scores_no_weight_that_counts_and_keeps_nan() {
        assert!((0.0..1e-30).contains(&EXP2(f32::NEG_INFINITY)));
        assert!(EXP2(f32::NAN).is_nan());
    }
}
