//! Causal attention over the paged cache.
//!
//! A context is cut into segments at fixed positions. A query attends to each by itself, and the
//! partial results are merged in order. So threads can share one long context, and the result is
//! the same whether they do or not.

pub(crate) mod layout;
mod partial;
mod plan;
mod tile;

use std::f32::consts::LOG2_E;
use std::sync::{Mutex, PoisonError};

use weir_compute::{Batch, Error, Heads, Limits};

use self::layout::{Layout, with_layout};
use self::partial::Line;
use self::plan::{Plan, Queries, TASK_QUERIES, Task};
use self::tile::{SEGMENT_BLOCKS, SEGMENT_TOKENS, TILE_QUERIES, Tile};
use crate::cache::{KvLayer, value_vectors};
use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{LANES, Simd, prefetch};

#[derive(Default)]
pub(crate) struct Attention {
    plan: Plan,
    /// One for each thread, so never contended.
    scratch: Vec<Mutex<Scratch>>,
    /// What the segments of split contexts leave to be merged.
    partials: Option<Region>,
    head_dim: usize,
}

#[repr(align(128))]
struct Scratch {
    queries: Region,
    tile: [Region; 2],
    /// A task's partials: over the segments so far, and over the latest.
    partials: [Region; 2],
}

impl Attention {
    /// Allocates what the largest step needs.
    pub(crate) fn reserve(
        &mut self,
        threads: usize,
        limits: Limits,
        heads: Heads,
    ) -> Result<(), Error> {
        if heads.head_dim <= self.head_dim {
            return Ok(());
        }
        let partials = |count: usize| {
            Region::sparse(count.saturating_mul(partial::lines(heads) * size_of::<Line>()))
        };
        let scratch = |_| {
            Ok(Mutex::new(Scratch {
                queries: Region::sparse(TASK_QUERIES * value_vectors(heads) * size_of::<Line>())?,
                tile: [Region::sparse(tile::SCRATCH_BYTES)?, Region::sparse(tile::SCRATCH_BYTES)?],
                partials: [partials(TASK_QUERIES)?, partials(TASK_QUERIES)?],
            }))
        };
        self.scratch = (0..threads).map(scratch).collect::<Result<_, Error>>()?;
        self.partials = Some(partials(Plan::most_partials(threads, limits.max_context))?);
        self.head_dim = heads.head_dim;
        Ok(())
    }

    /// The rows of `batch`'s sequences must not overlap.
    pub(crate) fn run<S: Simd>(
        &mut self,
        simd: S,
        pool: &mut Pool,
        batch: &Batch,
        qkv: &[f32],
        cache: &KvLayer,
        out: &mut [f32],
    ) {
        self.plan.make(batch, cache.heads, pool.threads());
        let Self { plan, scratch, partials, .. } = self;
        let partials = Disjoint::new(partials.as_mut().map_or(&mut [][..], Region::as_mut_slice));
        let step = Step { simd, batch, qkv, cache, out: Disjoint::new(out) };
        let lines = partial::lines(cache.heads);
        let tokens_read: usize =
            batch.sequences.iter().map(|span| span.rows.len() * span.context).sum();

        pool.run(plan.tasks.len(), tokens_read * 2 * cache.heads.query_width(), &|thread, index| {
            let scratch = &mut *scratch[thread].lock().unwrap_or_else(PoisonError::into_inner);
            with_layout!(cache.dtype, S, L => match plan.tasks[index] {
                Task::Whole(queries) => step.attend_whole::<L>(&plan.queries[queries], scratch),
                Task::Segment { queries, segment, place } => {
                    let queries = &plan.queries[queries];
                    // SAFETY: the plan gives each segment its own places.
                    let out = unsafe { partials.part(place * lines..(place + queries.numbers.len()) * lines) };
                    let factors = step.factors::<L>(queries, &mut scratch.queries);
                    step.attend::<L>(queries, factors, segment, &mut scratch.tile, out);
                }
            })
        });
        // Each partial has a few operations left, against thousands so far.
        pool.run(plan.split.len(), tokens_read, &|_, index| {
            let (queries, place) = plan.split[index];
            let queries = &plan.queries[queries];
            let size = queries.numbers.len() * lines;
            // SAFETY: the plan gives each of the split queries its own places.
            let all =
                unsafe { partials.part(place * lines..place * lines + queries.segments * size) };
            let (merged, later) = all.split_at_mut(size);
            for (segment, next) in (1..).zip(later.chunks(size)) {
                step.merge(queries, merged, segment, next);
            }
            step.finish(queries, merged);
        });
    }
}

struct Step<'a, S> {
    simd: S,
    batch: &'a Batch,
    qkv: &'a [f32],
    cache: &'a KvLayer,
    out: Disjoint<'a, f32>,
}

impl<S: Simd> Step<'_, S> {
    /// Each query's row, its head, and how many tokens it sees.
    #[inline(always)]
    fn locate(&self, queries: &Queries) -> impl Iterator<Item = (usize, usize, usize)> {
        let (span, heads) = (&self.batch.sequences[queries.sequence], self.cache.heads);
        let group = heads.query_heads / heads.kv_heads;
        let (first_row, first_head) = (queries.numbers.start / group, queries.kv_head * group);
        let row = move |row: usize| {
            let context = span.context + row + 1 - span.rows.end;
            (first_head..first_head + group).map(move |head| (row, head, context))
        };
        (first_row..span.rows.end)
            .flat_map(row)
            .skip(queries.numbers.start % group)
            .take(queries.numbers.len())
    }

    fn attend_whole<L: Layout>(&self, queries: &Queries, scratch: &mut Scratch) {
        let factors = self.factors::<L>(queries, &mut scratch.queries);
        let [merged, next] = scratch.partials.each_mut().map(Region::as_mut_slice);
        self.attend::<L>(queries, factors, 0, &mut scratch.tile, merged);
        for segment in 1..queries.segments {
            self.attend::<L>(queries, factors, segment, &mut scratch.tile, next);
            self.merge(queries, merged, segment, next);
        }
        self.finish(queries, merged);
    }

    /// Scaled so that a score is the base-two logarithm of its weight.
    fn factors<'a, L: Layout>(&self, queries: &Queries, room: &'a mut Region) -> &'a [L::Factor] {
        let (simd, heads) = (self.simd, self.cache.heads);
        let scale = LOG2_E / (heads.head_dim as f32).sqrt();
        let count = queries.numbers.len() * value_vectors(heads) * LANES / L::TERMS;
        let factors = &mut room.as_mut_slice()[..count];
        simd.enable(
            #[inline(always)]
            || {
                let mut outs = factors.chunks_exact_mut(LANES / L::TERMS);
                for (row, head, _) in self.locate(queries) {
                    // The last vector may run into the next head, whose factors nothing reads.
                    let query = &self.qkv[row * heads.qkv_width() + head * heads.head_dim..];
                    let result = self
                        .out
                        .as_ptr()
                        .wrapping_add(row * heads.query_width() + head * heads.head_dim);
                    for (first, out) in (0..heads.head_dim).step_by(LANES).zip(&mut outs) {
                        prefetch(result.wrapping_add(first));
                        let terms = load_padded(simd, &query[first..]);
                        L::factors(simd, &simd.store(simd.mul(terms, simd.splat(scale))), out);
                    }
                }
            },
        );
        factors
    }

    fn attend<L: Layout>(
        &self,
        queries: &Queries,
        factors: &[L::Factor],
        segment: usize,
        scratch: &mut [Region; 2],
        out: &mut [Line],
    ) {
        let (cache, kv_head) = (self.cache, queries.kv_head);
        let blocks = self.batch.blocks_of(&self.batch.sequences[queries.sequence]);
        let blocks = &blocks[segment * SEGMENT_BLOCKS..];
        let mut seen = [0; TASK_QUERIES];
        for (seen, (.., context)) in seen.iter_mut().zip(self.locate(queries)) {
            *seen = context.saturating_sub(segment * SEGMENT_TOKENS).min(SEGMENT_TOKENS);
        }
        let tiles = seen[..queries.numbers.len()].chunks(TILE_QUERIES);
        let tiles =
            tiles.zip(factors.chunks(TILE_QUERIES * (factors.len() / queries.numbers.len())));
        for ((seen, queries), out) in
            tiles.zip(out.chunks_mut(TILE_QUERIES * partial::lines(cache.heads)))
        {
            Tile::<L> { cache, kv_head, blocks, queries, seen }.attend(self.simd, scratch, out);
        }
    }

    fn merge(&self, queries: &Queries, merged: &mut [Line], segment: usize, next: &[Line]) {
        let lines = partial::lines(self.cache.heads);
        self.simd.enable(
            #[inline(always)]
            || {
                let pairs = merged.chunks_mut(lines).zip(next.chunks(lines));
                for ((merged, next), (.., context)) in pairs.zip(self.locate(queries)) {
                    if context > segment * SEGMENT_TOKENS {
                        partial::merge(self.simd, merged, next);
                    }
                }
            },
        );
    }

    fn finish(&self, queries: &Queries, merged: &[Line]) {
        let heads = self.cache.heads;
        self.simd.enable(
            #[inline(always)]
            || {
                for (merged, (row, head, _)) in
                    merged.chunks(partial::lines(heads)).zip(self.locate(queries))
                {
                    let start = row * heads.query_width() + head * heads.head_dim;
                    // SAFETY: the plan has each head of each row finished once.
                    partial::finish(self.simd, merged, unsafe {
                        self.out.part(start..start + heads.head_dim)
                    });
                }
            },
        );
    }
}

#[inline(always)]
fn load_padded<S: Simd>(simd: S, values: &[f32]) -> S::Floats {
    if let Some(whole) = values.first_chunk() {
        return simd.load(whole);
    }
    let mut padded = [0.0; LANES];
    padded[..values.len()].copy_from_slice(values);
    simd.load(&padded)
}
