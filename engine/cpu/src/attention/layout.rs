//! How keys and values lie in a vector, and how a query or a weight multiplies them.

use std::marker::PhantomData;

use crate::element::Element;
use crate::memory::Plain;
use crate::simd::{LANES, Simd, narrow_bf16};

pub(crate) type Vector<L> = [<L as Layout>::Lane; LANES];

pub(crate) trait Layout {
    /// The terms of a sum that one lane holds: dimensions of a key, or tokens of a value.
    const TERMS: usize;
    type Lane: Plain;
    /// What multiplies a lane: as many terms of a query, or of its weights.
    type Factor: Plain;

    fn set(lane: &mut Self::Lane, term: usize, value: f32);
    /// Writes `LANES / TERMS` factors.
    fn factors<S: Simd>(simd: S, terms: &[f32; LANES], out: &mut [Self::Factor]);
    /// The vector with zero for every term but the first, as the others may be stale.
    fn first_terms(vector: &Vector<Self>) -> Vector<Self>;
    fn mul_add<S: Simd>(
        simd: S,
        vector: &Vector<Self>,
        factor: Self::Factor,
        sum: S::Floats,
    ) -> S::Floats;
}

/// One term a lane, widened to F32 as it is loaded.
pub(crate) struct Widened<E>(PhantomData<E>);

impl<E: Element> Layout for Widened<E> {
    const TERMS: usize = 1;
    type Lane = E::Bits;
    type Factor = f32;

    #[inline(always)]
    fn set(lane: &mut E::Bits, _: usize, value: f32) {
        *lane = E::narrow(value);
    }

    #[inline(always)]
    fn factors<S: Simd>(_: S, terms: &[f32; LANES], out: &mut [f32]) {
        out.copy_from_slice(terms);
    }

    #[inline(always)]
    fn first_terms(vector: &Vector<Self>) -> Vector<Self> {
        *vector
    }

    #[inline(always)]
    fn mul_add<S: Simd>(simd: S, vector: &Vector<Self>, factor: f32, sum: S::Floats) -> S::Floats {
        simd.mul_add(E::load(simd, vector), simd.splat(factor), sum)
    }
}

/// Two BF16 terms a lane, times factors rounded to BF16, as on a GPU.
pub(crate) struct Bf16Pairs;

impl Layout for Bf16Pairs {
    const TERMS: usize = 2;
    type Lane = [u16; 2];
    type Factor = [u16; 2];

    #[inline(always)]
    fn set(lane: &mut [u16; 2], term: usize, value: f32) {
        lane[term] = narrow_bf16(value);
    }

    #[inline(always)]
    fn factors<S: Simd>(simd: S, terms: &[f32; LANES], out: &mut [[u16; 2]]) {
        out.as_flattened_mut().copy_from_slice(&simd.narrow_bf16(terms));
    }

    #[inline(always)]
    fn first_terms(vector: &Vector<Self>) -> Vector<Self> {
        let mut first = *vector;
        for lane in &mut first {
            lane[1] = 0;
        }
        first
    }

    #[inline(always)]
    fn mul_add<S: Simd>(
        simd: S,
        pairs: &Vector<Self>,
        pair: [u16; 2],
        sum: S::Floats,
    ) -> S::Floats {
        simd.dot_bf16(pairs, pair, sum)
    }
}

/// Evaluates `$body` with the type `$layout` standing for how `$simd` keeps a `Dtype`.
macro_rules! with_layout {
    ($dtype:expr, $simd:ident, $layout:ident => $body:expr) => {{
        use $crate::attention::layout::{Bf16Pairs, Widened};
        match $dtype {
            weir_compute::Dtype::F32 => {
                type $layout = Widened<f32>;
                $body
            }
            weir_compute::Dtype::F16 => {
                type $layout = Widened<half::f16>;
                $body
            }
            weir_compute::Dtype::Bf16 => {
                if $simd::BF16_DOT {
                    type $layout = Bf16Pairs;
                    $body
                } else {
                    type $layout = Widened<half::bf16>;
                    $body
                }
            }
        }
    }};
}
pub(crate) use with_layout;
