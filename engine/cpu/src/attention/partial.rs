//! A query's attention over part of its context, in a form that merges with the next part's.

use weir_compute::Heads;

use crate::cache::value_vectors;
use crate::math::exp2;
use crate::simd::{LANES, Simd};

/// A partial is a slice of these: its largest score, the lanes' totals of the weights relative
/// to that score, and then the weighted sums of the values.
pub(super) type Line = [f32; LANES];
pub(super) const LARGEST: usize = 0;
pub(super) const TOTALS: usize = 1;
pub(super) const SUMS: usize = 2;

pub(super) fn lines(heads: Heads) -> usize {
    SUMS + value_vectors(heads)
}

/// Extends `partial` by the part of the context that follows it.
#[inline(always)]
pub(super) fn merge<S: Simd>(simd: S, partial: &mut [Line], next: &[Line]) {
    let (ours, theirs) = (partial[LARGEST][0], next[LARGEST][0]);
    let largest = if theirs > ours { theirs } else { ours };
    let (ours, theirs) = (exp2::<S>(ours - largest), exp2::<S>(theirs - largest));
    partial[LARGEST][0] = largest;
    for (line, next) in partial[TOTALS..].iter_mut().zip(&next[TOTALS..]) {
        let kept = simd.mul(simd.load(line), simd.splat(ours));
        *line = simd.store(simd.mul_add(simd.load(next), simd.splat(theirs), kept));
    }
}

#[inline(always)]
pub(super) fn finish<S: Simd>(simd: S, partial: &[Line], out: &mut [f32]) {
    let scale = 1.0 / across(partial[TOTALS], |a, b| a + b);
    let (whole, rest) = out.as_chunks_mut();
    for (out, sums) in whole.iter_mut().zip(&partial[SUMS..]) {
        *out = simd.store(simd.mul(simd.load(sums), simd.splat(scale)));
    }
    for (out, sum) in rest.iter_mut().zip(&partial[partial.len() - 1]) {
        *out = sum * scale;
    }
}

/// Combines a line's lanes by halves, which takes four steps rather than fifteen.
#[inline(always)]
pub(super) fn across(mut line: Line, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            line[lane] = combine(line[lane], line[lane + half]);
        }
    }
    line[0]
}
