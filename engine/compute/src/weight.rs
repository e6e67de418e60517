//! One tensor of a checkpoint, as a backend receives it.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use rayon::prelude::*;

/// The values that one thread converts at a time, which stay in its cache.
const PIECE_VALUES: usize = 1 << 16;

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    F16,
    Bf16,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    fn encode(self, value: f32, out: &mut Vec<u8>) {
        match self {
            Self::F32 => out.extend(value.to_le_bytes()),
            Self::F16 => out.extend(f16::from_f32(value).to_le_bytes()),
            Self::Bf16 => out.extend(bf16::from_f32(value).to_le_bytes()),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
        })
    }
}

/// A row-major matrix of little-endian values; a vector is one row. The bytes may be
/// borrowed from a mapped file, and are not aligned.
#[derive(Clone, Debug)]
pub struct Weight<'a> {
    pub dtype: Dtype,
    pub rows: usize,
    pub columns: usize,
    pub bytes: Cow<'a, [u8]>,
}

impl Weight<'_> {
    /// Rounds `values` to `dtype`, as rows of `columns`.
    pub fn from_f32(values: &[f32], columns: usize, dtype: Dtype) -> Weight<'static> {
        let mut bytes = Vec::with_capacity(values.len() * dtype.bytes());
        values.iter().for_each(|&value| dtype.encode(value, &mut bytes));
        Weight { dtype, rows: values.len() / columns, columns, bytes: bytes.into() }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let halves = || self.bytes.as_chunks().0.iter().copied();
        match self.dtype {
            Dtype::F32 => self.bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect(),
            Dtype::F16 => halves().map(|bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::Bf16 => halves().map(|bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
        }
    }

    /// The values in `dtype`. If they are stored in another, all threads convert them.
    pub fn bytes_as(&self, dtype: Dtype) -> Cow<'_, [u8]> {
        if dtype == self.dtype {
            return Cow::Borrowed(&self.bytes);
        }
        let mut converted = vec![0; self.bytes.len() / self.dtype.bytes() * dtype.bytes()];
        let pieces = self.bytes.par_chunks(PIECE_VALUES * self.dtype.bytes());
        converted.par_chunks_mut(PIECE_VALUES * dtype.bytes()).zip(pieces).for_each(
            |(to, from)| {
                let rows = from.len() / self.dtype.bytes();
                let piece = Weight { dtype: self.dtype, rows, columns: 1, bytes: from.into() };
                to.copy_from_slice(&Weight::from_f32(&piece.to_f32(), 1, dtype).bytes);
            },
        );
        converted.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_of_several_pieces_is_converted_in_order() {
        let values: Vec<f32> =
            (0..2 * PIECE_VALUES + 5).map(|index| (index % 251) as f32).collect();
        let [wide, narrow] = [Dtype::F32, Dtype::Bf16].map(|it| Weight::from_f32(&values, 1, it));
        assert!(wide.bytes_as(Dtype::Bf16) == narrow.bytes);
        assert!(narrow.bytes_as(Dtype::F32) == wide.bytes);
    }
}
