//! One replica: continuous batching with chunked prefill, counted in tokens.

mod prefix_cache;
mod stretch;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use slab::Slab;
use weir_queue::Ticket;

use crate::profile::Batch;
use crate::{Profile, Request, Sender};
use prefix_cache::PrefixCache;
use stretch::SteadySteps;
pub(crate) use totals::{Gauges, Totals};

/// A stretch takes up to this share more or less than its profile says. Assumed, not measured.
const STEP_NOISE: f64 = 0.05;

/// One attempt at a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job<'a> {
    /// Its place in the trace.
    pub index: usize,
    pub request: Request,
    pub sender: Sender,
    /// The whole blocks of its prompt.
    pub prefix: &'a [u64],
    pub expected_output: u32,
    /// Its place at the gateway, if it came through one.
    pub ticket: Option<Ticket>,
}

/// What an engine tells the world as a step ends.
pub(crate) trait Listener {
    fn first_token(&mut self, job: &Job, now: f64);
    fn finished(&mut self, job: &Job, now: f64);
}

/// How engines' schedulers differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scheduling {
    /// A request takes KV for its whole output as it starts, and so is never preempted.
    pub reserves_output: bool,
    /// A step that computes a prompt decodes nothing.
    pub prefills_apart: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sequence<'a> {
    job: Job<'a>,
    /// Output tokens from before its last preemption.
    generated: u64,
    /// Tokens to compute that no step has taken.
    unscheduled: u64,
    /// Prompt tokens that were found in the cache when it first started.
    cached: u64,
    arrived_at: f64,
    started_at: f64,
    first_token_at: f64,
}

impl Sequence<'_> {
    /// The tokens that it has, until it decodes.
    fn length(&self) -> u64 {
        u64::from(self.job.request.prompt_tokens) + self.generated
    }
}

#[derive(Debug)]
pub(crate) struct Engine<'a> {
    profile: Profile,
    scheduling: Scheduling,
    sequences: Slab<Sequence<'a>>,
    /// Those that do not decode yet, in order. The first `admitted` of them hold KV.
    queue: VecDeque<usize>,
    admitted: usize,
    /// The others, each with the value of `decode_steps` at which it ends. The next to end is last.
    decoding: Vec<(u64, usize)>,
    decode_steps: u64,
    cache: PrefixCache,
    /// Sums over the sequences.
    unscheduled: u64,
    expected_output: u64,
    context: u64,
    kv_used: u64,
    stretch: Option<SteadySteps>,
    totals: Totals,
    noise: SmallRng,
}

impl<'a> Engine<'a> {
    pub(crate) fn new(profile: Profile, scheduling: Scheduling, seed: u64) -> Self {
        Self {
            profile,
            scheduling,
            sequences: Slab::new(),
            queue: VecDeque::new(),
            admitted: 0,
            decoding: Vec::new(),
            decode_steps: 0,
            cache: PrefixCache::default(),
            unscheduled: 0,
            expected_output: 0,
            context: 0,
            kv_used: 0,
            stretch: None,
            totals: Totals::default(),
            noise: SmallRng::seed_from_u64(seed),
        }
    }

    pub(crate) fn requests(&self) -> usize {
        self.queue.len() + self.decoding.len()
    }

    pub(crate) fn tokens_in_queue(&self) -> u64 {
        self.unscheduled + self.expected_output
    }

    fn running(&self) -> usize {
        self.admitted + self.decoding.len()
    }

    /// Takes a job, and returns when the engine next needs attention.
    pub(crate) fn submit(&mut self, job: Job<'a>, now: f64) -> f64 {
        self.totals.arrived.add(job.request.prompt_tokens.into(), 0);
        let sequence = Sequence {
            job,
            generated: 0,
            unscheduled: 0,
            cached: 0,
            arrived_at: now,
            started_at: now,
            first_token_at: now,
        };
        let key = self.sequences.insert(sequence);
        self.enqueue(self.queue.len(), key);
        let Some(stretch) = &mut self.stretch else { return now };
        stretch.steps = stretch.steps_done(now) + 1;
        stretch.end().max(now)
    }

    /// Drops a job that has had no token, and returns whether it was here.
    pub(crate) fn abort(&mut self, index: usize) -> bool {
        let place = self.queue.iter().position(|&key| self.sequences[key].job.index == index);
        self.totals.aborted += u64::from(place.is_some());
        let key = place.and_then(|place| self.dequeue(place));
        key.map(|key| self.sequences.remove(key)).is_some()
    }

    /// Schedules the next stretch, and returns when it ends.
    pub(crate) fn begin(&mut self, now: f64) -> f64 {
        while self.steps_until_full() == 0 {
            self.preempt();
        }
        let mut batch = self.schedule_prompts(now);
        if batch.prefill == 0 || !self.scheduling.prefills_apart {
            (batch.sequences, batch.context) = (self.decoding.len() as u64, self.context);
        }
        let steps = match self.decoding.last() {
            _ if batch.prefill > 0 => 1,
            Some((last_step, _)) => (last_step - self.decode_steps).min(self.steps_until_full()),
            None => return f64::INFINITY,
        };
        let noise = match self.profile.is_formula() {
            true => 1.0,
            false => 1.0 + self.noise.random_range(-STEP_NOISE..STEP_NOISE),
        };
        let stretch = SteadySteps {
            start: now,
            steps,
            batch,
            first_step_seconds: noise * self.profile.seconds_of(&batch),
            growth_seconds: noise * self.profile.context_token_seconds * batch.sequences as f64,
        };
        self.stretch = Some(stretch);
        stretch.end()
    }

    /// Ends the stretch that is running, if there is one.
    pub(crate) fn complete(&mut self, now: f64, listener: &mut impl Listener) {
        let Some(stretch) = self.stretch.take() else { return };
        self.totals.add_steps(&stretch, stretch.steps);
        self.grow(stretch.steps * stretch.batch.sequences);
        self.decode_steps += stretch.steps * u64::from(stretch.batch.sequences > 0);
        let mut sampled = stretch.batch.sequences;
        while self.admitted > 0
            && let Some(key) = self.queue.pop_front_if(|key| self.sequences[*key].unscheduled == 0)
        {
            self.admitted -= 1;
            self.start_decoding(key, now, listener);
            sampled += 1;
        }
        self.totals.silent_steps += u64::from(sampled == 0);
        while let Some((_, key)) = self.decoding.pop_if(|next| next.0 <= self.decode_steps) {
            let length = self.sequences[key].job.request.tokens();
            self.context -= length;
            self.free(key, length);
            let done = self.sequences.remove(key);
            self.totals.add_finished(&done, now);
            listener.finished(&done.job, now);
        }
    }

    /// The step that ends a prompt gives a token too.
    fn start_decoding(&mut self, key: usize, now: f64, listener: &mut impl Listener) {
        self.grow(1);
        self.totals.generated += 1;
        let sequence = &mut self.sequences[key];
        self.context += sequence.length();
        if sequence.generated == 0 {
            sequence.first_token_at = now;
            self.totals.begun.add(sequence.length(), sequence.cached);
            self.totals.first_token_seconds += now - sequence.arrived_at;
            listener.first_token(&sequence.job, now);
        }
        let left = u64::from(sequence.job.request.output_tokens) - sequence.generated - 1;
        let last_step = self.decode_steps + left;
        let place = self.decoding.partition_point(|other| other.0 > last_step);
        self.decoding.insert(place, (last_step, key));
    }

    /// Gives the step's spare tokens to prompts, in order, and admits those that fit.
    fn schedule_prompts(&mut self, now: f64) -> Batch {
        let sharing = if self.scheduling.prefills_apart { 0 } else { self.decoding.len() as u64 };
        let budget = u64::from(self.profile.batch_tokens).saturating_sub(sharing);
        let mut batch = Batch::default();
        for place in 0..self.queue.len() {
            if batch.prefill == budget || place == self.admitted && !self.admit(now) {
                break;
            }
            let sequence = &mut self.sequences[self.queue[place]];
            let chunk = sequence.unscheduled.min(budget - batch.prefill);
            let start = sequence.length() - sequence.unscheduled;
            batch.prefill_positions += chunk as f64 * (start as f64 + chunk as f64 / 2.0);
            batch.prefill += chunk;
            batch.prompts += 1;
            sequence.unscheduled -= chunk;
        }
        self.unscheduled -= batch.prefill;
        batch
    }

    /// Starts the first waiting sequence, if it fits. One that is larger than the cache runs
    /// alone, so that no trace can jam the fleet.
    fn admit(&mut self, now: f64) -> bool {
        let (key, running) = (self.queue[self.admitted], self.running() as u64);
        let next = &self.sequences[key];
        let (tokens, prefix) = (self.kv_held(next, next.length()), next.job.prefix);
        let growth = if self.scheduling.reserves_output { 0 } else { running + 1 };
        let needed = tokens - self.cache.shared_tokens(prefix) + growth;
        let fits = self.kv_used + needed <= self.profile.kv_cache_tokens
            && running < self.profile.max_sequences.into();
        if !fits && running > 0 {
            return false;
        }
        self.cache.shrink_to(self.profile.kv_cache_tokens.saturating_sub(self.kv_used));
        let unscheduled = self.uncached(next);
        self.kv_used += tokens - self.cache.hold(prefix);
        self.unscheduled = self.unscheduled - next.unscheduled + unscheduled;
        self.expected_output -= u64::from(next.job.expected_output);
        let next = &mut self.sequences[key];
        next.unscheduled = unscheduled;
        if next.generated == 0 {
            (next.cached, next.started_at) = (next.length() - unscheduled, now);
        }
        self.admitted += 1;
        true
    }

    /// The steps that the free KV lasts for.
    fn steps_until_full(&self) -> u64 {
        let free = self.profile.kv_cache_tokens.saturating_sub(self.kv_used);
        let may_run_out = !self.scheduling.reserves_output && self.running() > 1;
        may_run_out
            .then(|| free.checked_div(self.decoding.len() as u64))
            .flatten()
            .unwrap_or(u64::MAX)
    }

    /// Sends the sequence that started last back to wait. It will be computed again.
    fn preempt(&mut self) {
        let prefilling = self.admitted.checked_sub(1).and_then(|last| self.dequeue(last));
        let victim = prefilling.or_else(|| {
            let started_at = |place: &usize| self.sequences[self.decoding[*place].1].started_at;
            let last =
                (0..self.decoding.len()).max_by(|a, b| started_at(a).total_cmp(&started_at(b)))?;
            let (last_step, key) = self.decoding.remove(last);
            let (victim, left) = (&mut self.sequences[key], last_step - self.decode_steps);
            victim.generated = u64::from(victim.job.request.output_tokens) - left;
            let length = victim.length();
            self.context -= length;
            self.free(key, length);
            Some(key)
        });
        if let Some(key) = victim {
            self.enqueue(self.admitted, key);
        }
    }

    fn enqueue(&mut self, place: usize, key: usize) {
        let unscheduled = self.uncached(&self.sequences[key]);
        self.sequences[key].unscheduled = unscheduled;
        self.unscheduled += unscheduled;
        self.expected_output += u64::from(self.sequences[key].job.expected_output);
        self.queue.insert(place, key);
    }

    fn dequeue(&mut self, place: usize) -> Option<usize> {
        let key = self.queue.remove(place)?;
        let sequence = &self.sequences[key];
        self.unscheduled -= sequence.unscheduled;
        if place < self.admitted {
            self.admitted -= 1;
            self.free(key, sequence.length());
        } else {
            self.expected_output -= u64::from(sequence.job.expected_output);
        }
        Some(key)
    }

    /// The last token is always computed, for its logits.
    fn uncached(&self, sequence: &Sequence) -> u64 {
        (sequence.length() - self.cache.cached_tokens(sequence.job.prefix)).max(1)
    }

    fn kv_held(&self, sequence: &Sequence, length: u64) -> u64 {
        if self.scheduling.reserves_output { sequence.job.request.tokens() } else { length }
    }

    fn grow(&mut self, tokens: u64) {
        self.context += tokens;
        self.kv_used += if self.scheduling.reserves_output { 0 } else { tokens };
    }

    fn free(&mut self, key: usize, length: u64) {
        let sequence = &self.sequences[key];
        self.kv_used -= self.kv_held(sequence, length) - self.cache.release(sequence.job.prefix);
    }

    /// The steps of the running stretch that are over.
    fn progress(&self, now: f64) -> (SteadySteps, u64) {
        let stretch = self.stretch.unwrap_or_default();
        (stretch, stretch.steps_done(now))
    }

    pub(crate) fn totals(&self, now: f64) -> Totals {
        let ((stretch, steps), mut totals) = (self.progress(now), self.totals);
        totals.add_steps(&stretch, steps);
        totals
    }

    pub(crate) fn gauges(&self, now: f64) -> Gauges {
        let (stretch, steps) = self.progress(now);
        let grown = steps * stretch.batch.sequences;
        Gauges {
            decode_steps: self.totals.steps - self.totals.prefill_steps + steps,
            prefill_in_queue: self.unscheduled,
            decode_in_queue: self.expected_output,
            prefill_in_batch: stretch.batch.prefill,
            decoding: self.decoding.len() as u64,
            running: self.running() as u64,
            waiting: (self.queue.len() - self.admitted) as u64,
            context: self.context + grown,
            kv_used: self.kv_used + if self.scheduling.reserves_output { 0 } else { grown },
        }
    }
}
