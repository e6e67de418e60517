//! Cutting a step's attention into tasks for threads.

use std::ops::Range;

use weir_compute::{Batch, Heads};

use super::tile::{SEGMENT_TOKENS, TILE_QUERIES};

/// A task takes all its tiles through one segment before the next, so they read it from the
/// processor's cache.
pub(super) const TASK_QUERIES: usize = 8 * TILE_QUERIES;
/// No task should be more than this part of one thread's share of the work.
const TASKS_PER_THREAD: usize = 4;

/// Queries of one sequence that read the same KV head: the heads of one token when decoding,
/// and of several in a prompt.
#[derive(Clone)]
pub(super) struct Queries {
    pub(super) sequence: usize,
    pub(super) kv_head: usize,
    /// Numbered `row * group + head`, for the `group` heads that share the KV head.
    pub(super) numbers: Range<usize>,
    /// Those that the last of them sees.
    pub(super) segments: usize,
}

pub(super) enum Task {
    /// The whole context of `Plan::queries[_]`.
    Whole(usize),
    /// One segment of it, whose partials are left from this place on.
    Segment { queries: usize, segment: usize, place: usize },
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) queries: Vec<Queries>,
    pub(super) tasks: Vec<Task>,
    /// The queries that are split by segment, each with the place of its first partial.
    pub(super) split: Vec<(usize, usize)>,
}

impl Plan {
    /// The most partials that a step leaves to be merged.
    pub(super) fn most_partials(threads: usize, max_context: usize) -> usize {
        (TASKS_PER_THREAD * threads * TASK_QUERIES)
            .saturating_mul(max_context.div_ceil(SEGMENT_TOKENS))
    }

    pub(super) fn make(&mut self, batch: &Batch, heads: Heads, threads: usize) {
        let group = heads.query_heads / heads.kv_heads;
        self.queries.clear();
        for (sequence, span) in batch.sequences.iter().enumerate() {
            let (start, end) = (span.rows.start * group, span.rows.end * group);
            for kv_head in 0..heads.kv_heads {
                self.queries.extend((start..end).step_by(TASK_QUERIES).map(|first| {
                    let numbers = first..end.min(first + TASK_QUERIES);
                    let context = span.context - (end - numbers.end) / group;
                    Queries {
                        sequence,
                        kv_head,
                        numbers,
                        segments: context.div_ceil(SEGMENT_TOKENS),
                    }
                }));
            }
        }
        // A tile costs about the same however few queries it has, as it waits for memory.
        let work =
            |queries: &Queries| queries.numbers.len().div_ceil(TILE_QUERIES) * queries.segments;
        let total: usize = self.queries.iter().map(work).sum();
        self.tasks.clear();
        self.split.clear();
        let mut place = 0;
        for (index, queries) in self.queries.iter().enumerate() {
            if threads == 1
                || queries.segments == 1
                || work(queries) * TASKS_PER_THREAD * threads <= total
            {
                self.tasks.push(Task::Whole(index));
                continue;
            }
            self.split.push((index, place));
            for segment in 0..queries.segments {
                self.tasks.push(Task::Segment { queries: index, segment, place });
                place += queries.numbers.len();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_context_is_split_among_threads_and_many_are_not() {
        let heads = Heads { query_heads: 4, kv_heads: 1, head_dim: 16 };
        for (sequences, threads, tasks) in [(1, 8, 16), (1, 1, 1), (32, 8, 32)] {
            let (mut batch, mut plan) = (Batch::default(), Plan::default());
            (0..sequences).for_each(|_| batch.push(&[0], 4095, &[0; 256], true));
            plan.make(&batch, heads, threads);
            assert_eq!(plan.tasks.len(), tasks);
        }
    }
}
