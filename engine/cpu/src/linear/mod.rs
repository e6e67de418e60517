//! Packed weights, and products with them.

mod format;
mod int8;
mod product;

use std::ops::Range;

use weir_compute::{Dtype, Error, Weight};

use self::format::{Bf16Dot, Format, GROUP, PLANES, STRIP, Widened};
use self::int8::Int8;
pub(crate) use self::product::Operands;
use crate::memory::{Arena, CACHE_LINE, Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{Simd, prefetch, widen_bf16, widen_f16};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Precision {
    Float(Dtype),
    Int8,
}

/// Evaluates `$body` with the type `$format` standing for how `S` multiplies a [`Precision`].
macro_rules! with_format {
    ($precision:expr, $simd:ident, $format:ident => $body:expr) => {
        match $precision {
            Precision::Float(Dtype::F32) => {
                type $format = Widened<f32>;
                $body
            }
            Precision::Float(Dtype::F16) => {
                type $format = Widened<half::f16>;
                $body
            }
            Precision::Float(Dtype::Bf16) => {
                if $simd::BF16_DOT {
                    type $format = Bf16Dot;
                    $body
                } else {
                    type $format = Widened<half::bf16>;
                    $body
                }
            }
            Precision::Int8 => {
                type $format = Int8;
                $body
            }
        }
    };
}

/// Weights packed for the kernels, padded with zeros to whole strips and groups.
pub struct Matrix {
    packed: Region,
    precision: Precision,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

impl Matrix {
    /// Packs `parts`, stacked by rows. They are equally wide, and not empty.
    pub(crate) fn pack<S: Simd>(
        simd: S,
        pool: &mut Pool,
        arena: &mut Arena,
        precision: Precision,
        parts: &[Weight],
    ) -> Result<Self, Error> {
        let outputs: usize = parts.iter().map(|part| part.rows).sum();
        let inputs = parts[0].columns;
        let (strips, groups) = (outputs.div_ceil(STRIP), inputs.div_ceil(GROUP));
        with_format!(precision, S, F => {
            let mut packed = arena.take(PLANES * strips * groups * size_of::<<F as Format>::Share>())?;
            let shares = Disjoint::new(packed.as_mut_slice());
            pool.run(strips, outputs * inputs, &|_, strip| {
                let planes = std::array::from_fn(|plane| {
                    // SAFETY: each strip is one task's, and its planes do not overlap.
                    unsafe { shares.part(shares_of(plane, strip, strips, groups)) }
                });
                simd.enable(#[inline(always)] || pack_strip::<F>(parts, strip * STRIP, planes));
            });
            Ok(Self { packed, precision, outputs, inputs })
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.packed.len()
    }

    /// The scratch space that a product with `rows` rows may need.
    pub(crate) fn scratch_bytes(&self, rows: usize) -> usize {
        rows * self.inputs.next_multiple_of(GROUP) * size_of::<f32>()
    }

    /// Copies out the weights of one output, which is how a token is embedded.
    pub(crate) fn read_row<S: Simd>(&self, _: S, output: usize, row: &mut [f32]) {
        with_format!(self.precision, S, F => {
            let planes = self.strip::<F>(output / STRIP);
            for (group, values) in row.chunks_mut(GROUP).enumerate() {
                let unpacked = F::unpack(planes.map(|plane| &plane[group]), output % STRIP);
                values.copy_from_slice(&unpacked[..values.len()]);
            }
        })
    }

    /// A strip's groups, in each plane.
    fn strip<F: Format>(&self, strip: usize) -> Strip<'_, F> {
        let (strips, groups) = (self.outputs.div_ceil(STRIP), self.inputs.div_ceil(GROUP));
        std::array::from_fn(|plane| {
            &self.packed.as_slice()[shares_of(plane, strip, strips, groups)]
        })
    }

    pub(crate) fn multiply<S: Simd>(&self, simd: S, pool: &mut Pool, operands: Operands) {
        with_format!(self.precision, S, F => product::multiply::<S, F>(simd, pool, self, operands))
    }
}

type Strip<'a, F> = [&'a [<F as Format>::Share]; PLANES];

fn shares_of(plane: usize, strip: usize, strips: usize, groups: usize) -> Range<usize> {
    let start = (plane * strips + strip) * groups;
    start..start + groups
}

#[inline(always)]
fn pack_strip<F: Format>(
    parts: &[Weight],
    first_output: usize,
    mut planes: [&mut [F::Share]; PLANES],
) {
    let rows: [_; STRIP] = std::array::from_fn(|output| stacked_row(parts, first_output + output));
    // A row writes to every cache line of a group, so a group is finished before the next.
    for group in 0..planes[0].len() {
        for (output, &(dtype, row)) in rows.iter().flatten().enumerate() {
            let size = GROUP * dtype.bytes();
            let rest = &row[group * size..];
            // The processor does not fetch ahead in this many rows by itself.
            for line in (0..size).step_by(CACHE_LINE) {
                prefetch(rest.as_ptr().wrapping_add(2 * size + line));
            }
            let values = decode(dtype, &rest[..size.min(rest.len())]);
            F::pack(&values, output, planes.each_mut().map(|plane| &mut plane[group]));
        }
    }
}

fn stacked_row<'a>(parts: &'a [Weight], mut row: usize) -> Option<(Dtype, &'a [u8])> {
    for part in parts {
        if row < part.rows {
            let size = part.columns * part.dtype.bytes();
            return Some((part.dtype, &part.bytes[row * size..][..size]));
        }
        row -= part.rows;
    }
    None
}

/// Up to a group of a checkpoint's values, padded with zeros.
#[inline(always)]
fn decode(dtype: Dtype, bytes: &[u8]) -> [f32; GROUP] {
    let mut values = [0.0; GROUP];
    match dtype {
        Dtype::F32 => {
            for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                *value = f32::from_le_bytes(bytes);
            }
        }
        Dtype::F16 => {
            for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                *value = widen_f16(u16::from_le_bytes(bytes));
            }
        }
        Dtype::Bf16 => {
            for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                *value = widen_bf16(u16::from_le_bytes(bytes));
            }
        }
    }
    values
}
