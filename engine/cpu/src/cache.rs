//! One layer's keys and values.
//!
//! Each block holds a page for each KV head. A page starts with the keys, transposed so that a
//! vector's lanes are the sixteen tokens. It goes on with the values, whose lanes are sixteen
//! dimensions, a token after another. Attention reads both in place, and never sums across a
//! vector.

use weir_compute::{BLOCK_TOKENS, Dtype, Error, Heads};

use crate::attention::layout::{Layout, Vector, with_layout};
use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{LANES, Simd};

const _: () = assert!(BLOCK_TOKENS == LANES, "a vector holds one block's tokens");

pub struct KvLayer {
    pages: Region,
    pub(crate) blocks: usize,
    pub(crate) heads: Heads,
    pub(crate) dtype: Dtype,
}

/// The vectors in one token's values for one head; the last may be partly unused.
pub(crate) fn value_vectors(heads: Heads) -> usize {
    heads.head_dim.div_ceil(LANES)
}

/// With one term a lane.
fn page_vectors(heads: Heads) -> usize {
    heads.head_dim + BLOCK_TOKENS * value_vectors(heads)
}

impl KvLayer {
    pub(crate) fn bytes_per_token(heads: Heads, dtype: Dtype) -> usize {
        heads.kv_heads * page_vectors(heads) * dtype.bytes()
    }

    pub(crate) fn new(blocks: usize, heads: Heads, dtype: Dtype) -> Result<Self, Error> {
        let bytes = blocks.saturating_mul(BLOCK_TOKENS * Self::bytes_per_token(heads, dtype));
        Ok(Self { pages: Region::sparse(bytes)?, blocks, heads, dtype })
    }

    /// The keys and the values of one head in one block.
    #[inline(always)]
    pub(crate) fn page<L: Layout>(&self, block: u32, head: usize) -> (&[Vector<L>], &[Vector<L>]) {
        let len = page_vectors(self.heads) / L::TERMS;
        let start = (block as usize * self.heads.kv_heads + head) * len;
        self.pages.as_slice()[start..][..len].split_at(self.heads.head_dim / L::TERMS)
    }

    /// Writes the keys and values in each row of `qkv` to its slot.
    pub(crate) fn store<S: Simd>(&mut self, simd: S, pool: &mut Pool, qkv: &[f32], slots: &[u32]) {
        with_layout!(self.dtype, S, L => self.store_as::<S, L>(simd, pool, qkv, slots))
    }

    fn store_as<S: Simd, L: Layout>(
        &mut self,
        simd: S,
        pool: &mut Pool,
        qkv: &[f32],
        slots: &[u32],
    ) {
        let heads = self.heads;
        let len = page_vectors(heads) / L::TERMS;
        let pages = Disjoint::new(self.pages.as_mut_slice::<Vector<L>>());
        pool.run(heads.kv_heads, qkv.len(), &|_, head| {
            for (row, &slot) in qkv.chunks(heads.qkv_width()).zip(slots) {
                let (block, token) = (slot as usize / BLOCK_TOKENS, slot as usize % BLOCK_TOKENS);
                let start = (block * heads.kv_heads + head) * len;
                // SAFETY: the page belongs to this task's head.
                let page = unsafe { pages.part(start..start + len) };
                let key = &row[heads.query_width() + head * heads.head_dim..];
                simd.enable(
                    #[inline(always)]
                    || store_token::<L>(heads, key, token, page),
                );
            }
        });
    }
}

/// `row` starts at the head's key.
#[inline(always)]
fn store_token<L: Layout>(heads: Heads, row: &[f32], token: usize, page: &mut [Vector<L>]) {
    let (keys, values) = page.split_at_mut(heads.head_dim / L::TERMS);
    for (keys, terms) in keys.iter_mut().zip(row.chunks_exact(L::TERMS)) {
        for (term, &key) in terms.iter().enumerate() {
            L::set(&mut keys[token % LANES], term, key);
        }
    }
    let runs = values.chunks_exact_mut(BLOCK_TOKENS / L::TERMS);
    for (run, values) in runs.zip(row[heads.kv_width()..][..heads.head_dim].chunks(LANES)) {
        for (lane, &value) in run[token / L::TERMS].iter_mut().zip(values) {
            L::set(lane, token % L::TERMS, value);
        }
    }
}
