//! Continuous batching: which tokens run in the next step. It counts tokens and blocks, and
//! touches no tensor, clock or socket.

mod allowance;
mod blocks;
mod planning;
mod prefixes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_compute::BLOCK_TOKENS;

use self::allowance::Allowance;
use self::blocks::BlockPool;
pub(crate) use self::planning::{Plan, Prefill};
use self::prefixes::{Interest, Path};
use crate::metrics::Gauges;

/// One choice of one request. Ids grow with arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SequenceId {
    pub(crate) request: u64,
    pub(crate) choice: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) step_tokens: usize,
    /// At most `step_tokens`, so that every decoding sequence has a token in every step.
    pub(crate) sequences: usize,
    pub(crate) blocks: usize,
    /// How many blocks that nobody holds the prefix cache may grow to.
    pub(crate) idle_blocks: usize,
    pub(crate) prefix_caching: bool,
    /// What attending to one earlier token costs, as a share of a pass through the weights.
    pub(crate) attention_share: f64,
}

#[derive(Default)]
struct Sequence {
    /// Shared by a request's choices until each generates its first token.
    tokens: Arc<Vec<u32>>,
    /// Its place in the prefix tree, while it waits or is in prefill.
    path: Path,
    /// Tokens whose KV is in `blocks`, or will be when the running step ends.
    computed: usize,
    /// The most that `computed` was before a preemption.
    computed_before: usize,
    blocks: Vec<u32>,
    /// Short prompts that started while it waited for room in the cache.
    overtaken: usize,
    in_prefill: bool,
    /// It keeps its slot and its blocks, and sits out steps.
    paused: bool,
    /// Tokens that it is still expected to generate.
    output_left: usize,
}

impl Sequence {
    /// While it waits, the tokens that no other sequence can compute for it.
    fn unshared(&self) -> usize {
        self.tokens.len() - self.path.len() * BLOCK_TOKENS
    }

    fn prefill_left(&self) -> usize {
        if self.in_prefill { self.tokens.len() - self.computed } else { 0 }
    }
}

pub(crate) struct Scheduler {
    budget: Budget,
    allowance: Allowance,
    pool: BlockPool,
    running: BTreeMap<SequenceId, Sequence>,
    waiting: BTreeMap<SequenceId, Sequence>,
    /// All the prefill in queue that the prefix tree does not count.
    unshared_prefill: usize,
    decode_in_queue: usize,
    /// Of the latest step, until there is nothing left to do.
    tokens_in_batch: usize,
    /// The waiting sequences and their tokens, if at the last plan there was room and only their
    /// own requests' other choices held them back.
    surplus: (usize, usize),
    in_step: bool,
    /// The last plan was empty, and nothing has changed since.
    blocked: bool,
}

impl Scheduler {
    pub(crate) fn new(budget: Budget) -> Self {
        Self {
            budget,
            allowance: Allowance::new(budget.attention_share),
            pool: BlockPool::new(budget.blocks, budget.idle_blocks),
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            unshared_prefill: 0,
            decode_in_queue: 0,
            tokens_in_batch: 0,
            surplus: (0, 0),
            in_step: false,
            blocked: false,
        }
    }

    /// A prefix that several sequences wait for counts once, and a cached one not at all.
    pub(crate) fn gauges(&self) -> Gauges {
        Gauges {
            running: self.running.len(),
            waiting: self.waiting.len(),
            prefill_in_queue: self.unshared_prefill + self.pool.prefixes.missing_tokens(),
            decode_in_queue: self.decode_in_queue,
            tokens_in_batch: self.tokens_in_batch,
            kv_usage: self.pool.held() as f64 / self.budget.blocks as f64,
        }
    }

    /// The sequences and the tokens that a new request would wait behind.
    pub(crate) fn ahead(&self) -> (usize, usize) {
        let (gauges, (sequences, tokens)) = (self.gauges(), self.surplus);
        (gauges.waiting.saturating_sub(sequences), gauges.tokens_in_queue().saturating_sub(tokens))
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.blocked && !self.gauges().is_idle()
    }

    /// Queues sequences that continue one prompt. Neither is empty, and the prompt and all that
    /// a sequence generates must fit the cache.
    pub(crate) fn add(
        &mut self,
        ids: impl Iterator<Item = SequenceId>,
        prompt: &Arc<Vec<u32>>,
        output_left: usize,
    ) {
        let path = self.path(prompt);
        for id in ids {
            let (tokens, path) = (Arc::clone(prompt), Arc::clone(&path));
            self.enqueue(id, Sequence { tokens, path, output_left, ..Sequence::default() });
        }
    }

    pub(crate) fn end_step(&mut self, plan: &Plan, took: Duration) {
        if !plan.prefills.is_empty() {
            self.allowance.observe(plan.work, took);
        }
        self.in_step = false;
        self.note_change();
    }

    /// Continues a sequence with the token sampled for it.
    pub(crate) fn append(&mut self, id: SequenceId, token: u32) {
        if let Some(sequence) = self.running.get_mut(&id) {
            Arc::make_mut(&mut sequence.tokens).push(token);
            sequence.output_left = sequence.output_left.saturating_sub(1);
        }
    }

    /// In place of [`Self::append`], when the token could not be sampled. The sequence's last
    /// row is computed again once it is resumed.
    pub(crate) fn pause(&mut self, id: SequenceId) {
        if let Some(sequence) = self.running.get_mut(&id) {
            sequence.computed -= 1;
            sequence.paused = true;
        }
    }

    pub(crate) fn resume(&mut self, id: SequenceId) {
        if let Some(sequence) = self.running.get_mut(&id) {
            sequence.paused = false;
            self.blocked = false;
        }
    }

    /// Drops a sequence. This is safe during a step: its blocks go to nobody before the next.
    pub(crate) fn remove(&mut self, id: SequenceId) {
        self.stop(id).or_else(|| self.dequeue(id));
        self.note_change();
    }

    /// Keeps a NaN in a sequence's KV from reaching later ones. Any block that continues its
    /// prefix may have caught it, so nothing that is cached or running is trusted.
    pub(crate) fn clear_cache(&mut self) {
        self.pool.clear_cache();
        for sequence in self.running.values_mut() {
            self.pool.prefixes.withdraw(&std::mem::take(&mut sequence.path), Interest::Computing);
        }
    }

    fn note_change(&mut self) {
        self.blocked = false;
        if !self.in_step && self.gauges().is_idle() {
            (self.tokens_in_batch, self.surplus) = (0, (0, 0));
        }
    }

    fn path(&mut self, tokens: &[u32]) -> Path {
        if self.budget.prefix_caching { self.pool.prefixes.path(tokens) } else { Path::default() }
    }

    fn enqueue(&mut self, id: SequenceId, sequence: Sequence) {
        self.pool.prefixes.register(&sequence.path, Interest::Waiting);
        self.unshared_prefill += sequence.unshared();
        self.decode_in_queue += sequence.output_left;
        self.waiting.insert(id, sequence);
        self.blocked = false;
    }

    fn dequeue(&mut self, id: SequenceId) -> Option<Sequence> {
        let sequence = self.waiting.remove(&id)?;
        self.pool.prefixes.withdraw(&sequence.path, Interest::Waiting);
        self.unshared_prefill -= sequence.unshared();
        self.decode_in_queue -= sequence.output_left;
        Some(sequence)
    }

    /// Starts a waiting sequence if the cache has room for its whole prefill; reserving less
    /// would start prefills that cannot finish. Returns the tokens found in the cache.
    fn start(&mut self, id: SequenceId) -> Option<usize> {
        let Sequence { tokens, path, .. } = self.waiting.get(&id)?;
        let cached = self.pool.prefixes.cached_blocks(path);
        let computed = cached.len() * BLOCK_TOKENS;
        let blocks = self.pool.claim(cached, tokens.len().div_ceil(BLOCK_TOKENS))?;
        self.pool.prefixes.register(path, Interest::Computing);
        let sequence = Sequence { computed, blocks, in_prefill: true, ..self.dequeue(id)? };
        self.unshared_prefill += sequence.prefill_left();
        self.running.insert(id, sequence);
        Some(computed)
    }

    fn stop(&mut self, id: SequenceId) -> Option<Sequence> {
        let sequence = self.running.remove(&id)?;
        self.pool.release(&sequence.blocks);
        self.pool.prefixes.withdraw(&sequence.path, Interest::Computing);
        self.unshared_prefill -= sequence.prefill_left();
        Some(sequence)
    }

    /// Sends a running sequence back to the queue.
    fn preempt(&mut self, id: SequenceId) {
        let Some(stopped) = self.stop(id) else { return };
        let sequence = Sequence {
            path: self.path(&stopped.tokens),
            tokens: stopped.tokens,
            computed_before: stopped.computed_before.max(stopped.computed),
            output_left: stopped.output_left,
            ..Sequence::default()
        };
        self.enqueue(id, sequence);
    }
}
