//! Who gets a share of a step: a token for each decoding sequence, and the rest for prefill.
//!
//! Prefill goes in order of arrival, except that short prompts may use half of a step that a
//! long one would fill.

use std::ops::Range;

use weir_compute::{BLOCK_TOKENS, Batch};

use super::allowance::Room;
use super::prefixes::Interest;
use super::{Scheduler, SequenceId};

/// How many waiting requests a step looks at, so that its cost does not grow with the queue.
const LOOKAHEAD: usize = 64;
const MOST_OVERTAKES: usize = 16;
/// A request's choices may hold this many slots for each that is still free: three quarters of
/// an idle engine, and three quarters of the rest for the next such request.
const SLOTS_PER_FREE_SLOT: usize = 3;

/// One step, and what planning it did.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) batch: Batch,
    /// Whose token each sampled row of the batch is.
    pub(crate) sampled: Vec<SequenceId>,
    /// Sequences that start or resume, with the tokens that they found in the prefix cache.
    pub(crate) admitted: Vec<(SequenceId, usize)>,
    /// Sequences sent back to the queue.
    pub(crate) preempted: Vec<SequenceId>,
    pub(crate) prefills: Vec<Prefill>,
    /// The context lengths of the decoding sequences, summed.
    pub(crate) context_tokens: usize,
    pub(super) work: f64,
}

/// A chunk of a sequence's prefill.
#[derive(Debug, PartialEq)]
pub(crate) struct Prefill {
    pub(crate) id: SequenceId,
    pub(crate) positions: Range<usize>,
    /// How many of them it had before a preemption.
    pub(crate) recomputed: usize,
}

impl Plan {
    fn clear(&mut self) {
        self.batch.clear();
        self.sampled.clear();
        self.admitted.clear();
        self.preempted.clear();
        self.prefills.clear();
        (self.context_tokens, self.work) = (0, 0.0);
    }
}

/// Why a waiting sequence does not start.
enum Obstacle {
    /// Its own, so later requests may go ahead of it.
    Own,
    /// There is no slot, or no room in the cache.
    Full,
}

impl Scheduler {
    /// Plans the next step, which is empty only when no sequence can advance.
    pub(crate) fn plan(&mut self, plan: &mut Plan) {
        plan.clear();
        let decoding = self.running.iter().filter(|(_, it)| !it.in_prefill && !it.paused);
        let decoding: Vec<_> = decoding.map(|(&id, _)| id).collect();
        decoding.iter().for_each(|&id| self.reserve_slot(id, plan));
        decoding.iter().for_each(|&id| self.schedule(id, 1, plan));
        self.plan_prefill(plan);

        self.in_step = !plan.batch.token_ids.is_empty();
        self.blocked = !self.in_step && plan.preempted.is_empty();
        if self.in_step {
            self.tokens_in_batch = plan.batch.token_ids.len();
        }
    }

    /// Finds a KV slot for the sequence's newest token, preempting until there is one or the
    /// sequence has gone itself.
    fn reserve_slot(&mut self, id: SequenceId, plan: &mut Plan) {
        while let Some(sequence) = self.running.get_mut(&id)
            && sequence.blocks.len() * BLOCK_TOKENS < sequence.tokens.len()
        {
            match self.pool.allocate() {
                Some(block) => sequence.blocks.push(block),
                None => {
                    let victim = self.victim().unwrap_or(id);
                    self.preempt(victim);
                    plan.preempted.push(victim);
                }
            }
        }
    }

    /// The last choice of the request with the most running, and among equals the youngest.
    fn victim(&self) -> Option<SequenceId> {
        let ids: Vec<_> = self.running.keys().copied().collect();
        let requests = ids.chunk_by(|a, b| a.request == b.request);
        requests.max_by_key(|choices| choices.len())?.last().copied()
    }

    fn plan_prefill(&mut self, plan: &mut Plan) {
        let mut room = self.allowance.room(self.budget.step_tokens - plan.batch.token_ids.len());
        let started = self.running.iter().filter(|(_, sequence)| sequence.in_prefill);
        let mut started: Vec<_> = started.map(|(&id, _)| id).rev().collect();
        let mut overtaken = false;
        self.surplus = (0, 0);
        while !room.is_empty() {
            let id = match started.pop().map_or_else(|| self.admit_oldest(plan), Ok) {
                Ok(id) => id,
                Err(Obstacle::Full) => return self.overtake_blocked(&mut room, plan),
                Err(Obstacle::Own) => {
                    self.surplus = self.ahead();
                    break;
                }
            };
            let (left, weight) = self.prefill_of(id);
            if left > room.fits(weight) && !std::mem::replace(&mut overtaken, true) {
                let mut half = room.split();
                self.plan_shortest(left / 2, &mut started, &mut half, plan);
                room.join(half);
            }
            self.schedule_chunk(id, &mut room, plan);
        }
    }

    /// Lets short prompts past one that waits for room in the cache, but only so many: each takes
    /// some of that room.
    fn overtake_blocked(&mut self, room: &mut Room, plan: &mut Plan) {
        let Some(oldest) = self.head_from(0) else { return };
        if self.running.len() < self.budget.sequences
            && self.waiting[&oldest].overtaken < MOST_OVERTAKES
        {
            let before = plan.admitted.len();
            self.plan_shortest(self.prefill_of(oldest).0 / 2, &mut Vec::new(), room, plan);
            self.waiting
                .entry(oldest)
                .and_modify(|it| it.overtaken += plan.admitted.len() - before);
        }
    }

    /// Gives `room` to prefills of at most `longest` tokens, shortest first.
    fn plan_shortest(
        &mut self,
        longest: usize,
        started: &mut Vec<SequenceId>,
        room: &mut Room,
        plan: &mut Plan,
    ) {
        let candidates = started.iter().copied().chain(self.heads_of_queue());
        let mut short: Vec<_> = candidates.map(|id| (self.prefill_of(id).0, id)).collect();
        short.retain(|&(left, _)| left <= longest);
        short.sort_unstable();
        for (_, id) in short {
            if !room.is_empty() && (started.contains(&id) || self.admit(id, plan).is_ok()) {
                started.retain(|&other| other != id);
                self.schedule_chunk(id, room, plan);
            }
        }
    }

    /// The first waiting sequence of each of the oldest requests.
    fn heads_of_queue(&self) -> impl Iterator<Item = SequenceId> {
        std::iter::successors(self.head_from(0), |id| self.head_from(id.request + 1))
            .take(LOOKAHEAD)
    }

    fn head_from(&self, request: u64) -> Option<SequenceId> {
        self.waiting.range(SequenceId { request, choice: 0 }..).next().map(|(&id, _)| id)
    }

    /// The tokens left of a sequence's prefill, and the weight of the next.
    fn prefill_of(&self, id: SequenceId) -> (usize, f64) {
        let (length, done) = match self.running.get(&id) {
            Some(sequence) => (sequence.tokens.len(), sequence.computed),
            None => {
                let sequence = &self.waiting[&id];
                (sequence.tokens.len(), self.pool.prefixes.cached(&sequence.path) * BLOCK_TOKENS)
            }
        };
        (length - done, self.allowance.weight(done))
    }

    fn admit_oldest(&mut self, plan: &mut Plan) -> Result<SequenceId, Obstacle> {
        let mut from = 0;
        for _ in 0..LOOKAHEAD {
            let id = self.head_from(from).ok_or(Obstacle::Own)?;
            match self.admit(id, plan) {
                Err(Obstacle::Own) => from = id.request + 1,
                outcome => return outcome.map(|()| id),
            }
        }
        Err(Obstacle::Full)
    }

    fn admit(&mut self, id: SequenceId, plan: &mut Plan) -> Result<(), Obstacle> {
        let free = self.budget.sequences - self.running.len();
        // After a preemption the cache is full, and whoever came in would be the next to go.
        if free == 0 || !plan.preempted.is_empty() {
            return Err(Obstacle::Full);
        }
        let choices = SequenceId { choice: 0, ..id }..=SequenceId { choice: usize::MAX, ..id };
        let held = self.running.range(choices).count();
        let most = (SLOTS_PER_FREE_SLOT * free).min(self.budget.sequences - 1).max(1);
        if held >= most || self.pool.prefixes.is_being_extended(&self.waiting[&id].path) {
            return Err(Obstacle::Own);
        }
        let cached = self.start(id).ok_or(if held > 0 { Obstacle::Own } else { Obstacle::Full })?;
        plan.admitted.push((id, cached));
        Ok(())
    }

    fn schedule_chunk(&mut self, id: SequenceId, room: &mut Room, plan: &mut Plan) {
        let (left, weight) = self.prefill_of(id);
        let tokens = left.min(room.fits(weight));
        room.spend(tokens, weight);
        self.schedule(id, tokens, plan);
    }

    /// Puts a sequence's next tokens in the batch, if it is still running.
    fn schedule(&mut self, id: SequenceId, tokens: usize, plan: &mut Plan) {
        let Some(sequence) = self.running.get_mut(&id) else { return };
        let (start, end) = (sequence.computed, sequence.computed + tokens);
        let sampled = end == sequence.tokens.len();
        plan.batch.push(&sequence.tokens[start..end], start, &sequence.blocks, sampled);
        plan.sampled.extend(sampled.then_some(id));
        plan.work += tokens as f64 * self.allowance.weight(start);
        sequence.computed = end;
        if self.budget.prefix_caching {
            // Each layer stores the whole step's KV before any row attends, so these blocks
            // can already serve a sequence admitted later in this same step.
            let full = sequence.tokens[..end].as_chunks().0.iter().enumerate();
            for (index, &tokens) in full.skip(start / BLOCK_TOKENS) {
                self.pool.cache(&sequence.blocks[..=index], tokens);
            }
        }
        if !sequence.in_prefill {
            plan.context_tokens += end;
            return;
        }
        self.unshared_prefill -= tokens;
        let recomputed = sequence.computed_before.min(end).saturating_sub(start);
        plan.prefills.push(Prefill { id, positions: start..end, recomputed });
        if sampled {
            sequence.in_prefill = false;
            self.pool.prefixes.withdraw(&std::mem::take(&mut sequence.path), Interest::Computing);
        }
    }
}
