//! Attention of a few queries over one segment: scores, softmax, then the weighted sum of values.
//!
//! Each query sums in token order, and only over the tokens that it sees, so its result is the
//! same whichever queries share its tile.

use weir_compute::BLOCK_TOKENS;

use super::layout::{Layout, Vector};
use super::partial::{self, LARGEST, Line, SUMS, TOTALS, across};
use crate::cache::{KvLayer, value_vectors};
use crate::math::exp2;
use crate::memory::Region;
use crate::simd::{Simd, prefetch};

pub(super) const TILE_QUERIES: usize = 6;
pub(super) const SEGMENT_BLOCKS: usize = 16;
pub(super) const SEGMENT_TOKENS: usize = SEGMENT_BLOCKS * BLOCK_TOKENS;

/// A segment's scores for one query.
type Scores = [Line; SEGMENT_BLOCKS];
/// Its weights, in as many of the factors as they need.
type Weights<L> = [<L as Layout>::Factor; SEGMENT_TOKENS];

pub(super) const SCRATCH_BYTES: usize = TILE_QUERIES * size_of::<Scores>();

pub(super) struct Tile<'a, L: Layout> {
    pub(super) cache: &'a KvLayer,
    pub(super) kv_head: usize,
    /// The sequence's blocks, from the segment's first on.
    pub(super) blocks: &'a [u32],
    /// For each query, a factor for each of a key's vectors, padded as a token's values are.
    pub(super) queries: &'a [L::Factor],
    /// How many of the segment's tokens each query sees, in rising order.
    pub(super) seen: &'a [usize],
}

impl<L: Layout> Tile<'_, L> {
    /// Writes each query's partial to `out`. That of a query which sees nothing is meaningless.
    pub(super) fn attend<S: Simd>(&self, simd: S, scratch: &mut [Region; 2], out: &mut [Line]) {
        macro_rules! by_queries {
            ($($queries:literal x $vectors:literal),*) => {
                match self.seen.len() {
                    $($queries => self.kernel::<S, $queries, $vectors>(simd, scratch, out),)*
                    queries => unreachable!("a tile of {queries} queries"),
                }
            };
        }
        if S::WIDE {
            by_queries!(1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4)
        } else {
            by_queries!(1 x 4, 2 x 2, 3 x 2, 4 x 1, 5 x 1, 6 x 1)
        }
    }

    /// Works on `Q` queries by `V` vectors at a time.
    fn kernel<S: Simd, const Q: usize, const V: usize>(
        &self,
        simd: S,
        [scores, weights]: &mut [Region; 2],
        out: &mut [Line],
    ) {
        let scores = &mut scores.as_mut_slice::<[Scores; Q]>()[0];
        let weights = &mut weights.as_mut_slice::<[Weights<L>; Q]>()[0];
        simd.enable(
            #[inline(always)]
            || self.score::<S, Q, V>(simd, scores),
        );
        weigh::<S, L>(simd, scores, self.seen, weights, out, partial::lines(self.cache.heads));
        simd.enable(
            #[inline(always)]
            || self.sum_values::<S, Q, V>(simd, weights, out),
        );
        self.sum_last_values(simd, weights, out);
    }

    /// Past the sequence's end, its last block stands in.
    #[inline(always)]
    fn page(&self, index: usize) -> (&[Vector<L>], &[Vector<L>]) {
        self.cache.page::<L>(self.blocks[index.min(self.blocks.len() - 1)], self.kv_head)
    }

    /// Blocks lie anywhere, so the processor cannot guess what comes next. Each key that is read
    /// fetches a value of its block, and each value a key of the next segment, which keeps memory
    /// evenly busy.
    #[inline(always)]
    fn score<S: Simd, const Q: usize, const V: usize>(&self, simd: S, scores: &mut [Scores; Q]) {
        let steps = self.cache.heads.head_dim / L::TERMS;
        let mut queries = [&[][..]; Q];
        for (index, query) in queries.iter_mut().enumerate() {
            *query = &self.queries[index * (self.queries.len() / Q)..][..steps];
        }
        for first in (0..self.seen[Q - 1].div_ceil(BLOCK_TOKENS)).step_by(V) {
            let mut keys = [&[][..]; V];
            for (index, keys) in keys.iter_mut().enumerate() {
                *keys = &self.page(first + index).0[..steps];
            }
            let mut sums = [[simd.splat(0.0); Q]; V];
            for step in 0..steps {
                for (sums, keys) in sums.iter_mut().zip(keys) {
                    prefetch(keys.as_ptr().wrapping_add(steps + step));
                    for (sum, query) in sums.iter_mut().zip(queries) {
                        *sum = L::mul_add(simd, &keys[step], query[step], *sum);
                    }
                }
            }
            for (index, sums) in sums.into_iter().enumerate() {
                for (scores, sum) in scores.iter_mut().zip(sums) {
                    scores[(first + index) % SEGMENT_BLOCKS] = simd.store(sum);
                }
            }
        }
    }

    #[inline(always)]
    fn sum_values<S: Simd, const Q: usize, const V: usize>(
        &self,
        simd: S,
        weights: &[Weights<L>; Q],
        out: &mut [Line],
    ) {
        let (vectors, lines) = (value_vectors(self.cache.heads), partial::lines(self.cache.heads));
        let (block_steps, shared_steps) = (BLOCK_TOKENS / L::TERMS, self.seen[0] / L::TERMS);
        for first in (0..vectors).step_by(V) {
            let mut sums = [[simd.splat(0.0); Q]; V];
            for block in 0..(shared_steps / block_steps).min(SEGMENT_BLOCKS) {
                let (values, upcoming) = (self.page(block).1, self.page(block + SEGMENT_BLOCKS).0);
                let mut runs = [&[][..]; V];
                for (vector, run) in runs.iter_mut().enumerate() {
                    *run =
                        &values[(first + vector).min(vectors - 1) * block_steps..][..block_steps];
                }
                for step in 0..block_steps {
                    for (vector, (sums, run)) in sums.iter_mut().zip(runs).enumerate() {
                        prefetch(
                            upcoming.as_ptr().wrapping_add((first + vector) * block_steps + step),
                        );
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            let weight = weights[block * block_steps + step];
                            *sum = L::mul_add(simd, &run[step], weight, *sum);
                        }
                    }
                }
            }
            for (vector, sums) in sums.into_iter().enumerate() {
                for (query, sum) in sums.into_iter().enumerate() {
                    out[query * lines + SUMS + (first + vector).min(vectors - 1)] = simd.store(sum);
                }
            }
        }
    }

    /// Adds the tokens after the last block that every query sees whole. Giving one a weight of
    /// zero for the queries that do not see it would not do: zero times NaN is NaN.
    fn sum_last_values<S: Simd>(&self, simd: S, weights: &[Weights<L>], out: &mut [Line]) {
        let block_steps = BLOCK_TOKENS / L::TERMS;
        let partials = out.chunks_mut(partial::lines(self.cache.heads));
        simd.enable(
            #[inline(always)]
            || {
                for ((&seen, weights), partial) in self.seen.iter().zip(weights).zip(partials) {
                    for block in self.seen[0] / BLOCK_TOKENS..seen.div_ceil(BLOCK_TOKENS) {
                        let tokens = (seen - block * BLOCK_TOKENS).min(BLOCK_TOKENS);
                        let (whole, weights) = (tokens / L::TERMS, &weights[block * block_steps..]);
                        for (line, run) in
                            partial[SUMS..].iter_mut().zip(self.page(block).1.chunks(block_steps))
                        {
                            let mut sum = simd.load(line);
                            for (values, &weight) in run[..whole].iter().zip(weights) {
                                sum = L::mul_add(simd, values, weight, sum);
                            }
                            if whole * L::TERMS < tokens {
                                sum = L::mul_add(
                                    simd,
                                    &L::first_terms(&run[whole]),
                                    weights[whole],
                                    sum,
                                );
                            }
                            *line = simd.store(sum);
                        }
                    }
                }
            },
        );
    }
}

/// Turns each query's scores into unnormalised softmax weights, and begins its partial.
fn weigh<S: Simd, L: Layout>(
    simd: S,
    scores: &mut [Scores],
    seen: &[usize],
    weights: &mut [Weights<L>],
    out: &mut [Line],
    lines: usize,
) {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    simd.enable(
        #[inline(always)]
        || {
            for (query, scores) in scores.iter_mut().enumerate() {
                let scores = &mut scores[..seen[query].div_ceil(BLOCK_TOKENS)];
                if let (Some(last), unseen_from @ 1..) =
                    (scores.last_mut(), seen[query] % BLOCK_TOKENS)
                {
                    for (lane, score) in last.iter_mut().enumerate() {
                        *score = if lane < unseen_from { *score } else { f32::NEG_INFINITY };
                    }
                }
                let mut largest = simd.splat(f32::NEG_INFINITY);
                for block in &*scores {
                    largest = simd.max(simd.load(block), largest);
                }
                out[query * lines + LARGEST][0] = across(simd.store(largest), larger);
            }
            for (query, (scores, weights)) in scores.iter().zip(weights).enumerate() {
                let scores = &scores[..seen[query].div_ceil(BLOCK_TOKENS)];
                let largest = out[query * lines + LARGEST][0];
                let mut totals = simd.splat(0.0);
                for (block, weights) in
                    scores.iter().zip(weights.chunks_exact_mut(BLOCK_TOKENS / L::TERMS))
                {
                    let mut block = *block;
                    for score in &mut block {
                        *score = exp2::<S>(*score - largest);
                    }
                    totals = simd.mul_add(simd.load(&block), simd.splat(1.0), totals);
                    L::factors(simd, &block, weights);
                }
                out[query * lines + TOTALS] = simd.store(totals);
            }
        },
    )
}
