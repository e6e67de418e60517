//! One replica: continuous batching with chunked prefill, counted in tokens.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::{Profile, Request};

/// A request, with the output length that was expected of it on arrival.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub request: Request,
    pub expected_output: u32,
}

/// What an engine tells the world as a step ends.
pub(crate) trait Listener {
    fn first_token(&mut self, arrival: f64, now: f64);
    fn finished(&mut self, output_tokens: u32);
}

/// Steps in a row with the same sequences. Only their contexts grow, so the time they take has
/// a closed form, and a thousand decode steps cost the simulator as much as one.
#[derive(Clone, Copy, Debug, Default)]
struct Stretch {
    start: f64,
    steps: u64,
    /// Prompt tokens computed; a stretch that has any is one step long.
    prefill: u64,
    first_step_seconds: f64,
    growth_seconds: f64,
}

impl Stretch {
    fn seconds(&self, steps: u64) -> f64 {
        let steps = steps as f64;
        steps * (self.first_step_seconds + self.growth_seconds * (steps - 1.0) / 2.0)
    }

    /// The steps that are over by `now`, which is before the stretch ends.
    fn steps_done(&self, now: f64) -> u64 {
        if self.steps <= 1 {
            return 0;
        }
        let elapsed = now - self.start;
        let linear = self.first_step_seconds - self.growth_seconds / 2.0;
        let root = (linear * linear + 2.0 * self.growth_seconds * elapsed).sqrt();
        ((2.0 * elapsed / (linear + root)) as u64).min(self.steps - 1)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    steps: u64,
    busy_seconds: f64,
    prompt: u64,
    generated: u64,
    context: u64,
    finished: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Engine {
    profile: Profile,
    /// Jobs without a first token, in order. The first `admitted` of them hold KV.
    line: VecDeque<Job>,
    admitted: usize,
    /// Tokens of the first job's prompt that are computed.
    head_progress: u64,
    /// Prompt tokens in `line` that no step has taken.
    unscheduled: u64,
    /// Expected output of the jobs that hold no KV.
    expected_output: u64,
    /// Decoding sequences: the step at which each ends, its reservation and its output length.
    decoding: BinaryHeap<Reverse<(u64, u32, u32)>>,
    context: u64,
    reserved: u64,
    tokens_in_flight: u64,
    stretch: Option<Stretch>,
    totals: Totals,
}

impl Engine {
    pub(crate) fn new(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

    pub(crate) fn requests(&self) -> usize {
        self.line.len() + self.decoding.len()
    }

    pub(crate) fn tokens_in_flight(&self) -> u64 {
        self.tokens_in_flight
    }

    /// The size of the largest request that would begin within a step or two.
    pub(crate) fn room(&self) -> u64 {
        let full = self.requests() >= self.profile.max_sequences as usize
            || self.unscheduled >= u64::from(self.profile.batch_tokens);
        match self.requests() {
            // A request larger than the cache runs alone, so that no trace can jam the fleet.
            0 => u64::MAX,
            _ if full => 0,
            _ => self.profile.kv_cache_tokens.saturating_sub(self.tokens_in_flight),
        }
    }

    /// Takes a job, and returns when the engine next needs attention.
    pub(crate) fn submit(&mut self, job: Job, now: f64) -> f64 {
        self.unscheduled += u64::from(job.request.prompt_tokens);
        self.expected_output += u64::from(job.expected_output);
        self.tokens_in_flight += job.request.tokens();
        self.line.push_back(job);
        let Some(stretch) = &mut self.stretch else { return now };
        stretch.steps = stretch.steps_done(now) + 1;
        (stretch.start + stretch.seconds(stretch.steps)).max(now)
    }

    /// Schedules the next stretch, and returns when it ends.
    pub(crate) fn begin(&mut self, now: f64) -> f64 {
        let sequences = self.decoding.len() as u64;
        let prefill = self.schedule(u64::from(self.profile.batch_tokens).saturating_sub(sequences));
        let steps = match self.decoding.peek() {
            _ if prefill > 0 => 1,
            Some(Reverse((last_step, ..))) => last_step - self.totals.steps,
            None => return f64::INFINITY,
        };
        let profile = &self.profile;
        let stretch = Stretch {
            start: now,
            steps,
            prefill,
            first_step_seconds: profile.step_seconds
                + profile.prefill_token_seconds * prefill as f64
                + profile.decode_token_seconds * sequences as f64
                + profile.context_token_seconds * self.context as f64,
            growth_seconds: profile.context_token_seconds * sequences as f64,
        };
        self.stretch = Some(stretch);
        now + stretch.seconds(steps)
    }

    /// Admits jobs while the step has tokens to spare, and returns the prompt tokens it takes.
    fn schedule(&mut self, budget: u64) -> u64 {
        let prompt = |job: &Job| u64::from(job.request.prompt_tokens);
        // A step admits nothing behind a prompt that it leaves unfinished, so one at most is left.
        let mut available = match self.admitted {
            0 => 0,
            _ => prompt(&self.line[0]) - self.head_progress,
        };
        while let Some(job) = self.line.get(self.admitted) {
            let running = self.admitted + self.decoding.len();
            let fits = self.reserved + job.request.tokens() <= self.profile.kv_cache_tokens
                && running < self.profile.max_sequences as usize;
            if available >= budget || !fits && running > 0 {
                break;
            }
            available += prompt(job);
            self.reserved += job.request.tokens();
            self.expected_output -= u64::from(job.expected_output);
            self.admitted += 1;
        }
        let taken = available.min(budget);
        self.unscheduled -= taken;
        taken
    }

    /// Ends the stretch that is running, if there is one.
    pub(crate) fn complete(&mut self, now: f64, listener: &mut impl Listener) {
        let Some(stretch) = self.stretch.take() else { return };
        self.totals = self.totals_after(&stretch, stretch.steps);
        self.totals.prompt += stretch.prefill;
        self.context += stretch.steps * self.decoding.len() as u64;
        self.head_progress += stretch.prefill;
        while self.admitted > 0 && self.head_progress >= self.line[0].request.prompt_tokens.into() {
            let Some(Job { request, .. }) = self.line.pop_front() else { break };
            self.admitted -= 1;
            self.head_progress -= u64::from(request.prompt_tokens);
            self.totals.generated += 1;
            self.context += u64::from(request.prompt_tokens) + 1;
            let last_step = self.totals.steps + u64::from(request.output_tokens) - 1;
            self.decoding.push(Reverse((
                last_step,
                request.tokens() as u32,
                request.output_tokens,
            )));
            listener.first_token(request.arrival, now);
        }
        while let Some(&Reverse((last_step, tokens, output))) = self.decoding.peek()
            && last_step <= self.totals.steps
        {
            self.decoding.pop();
            self.context -= u64::from(tokens);
            self.reserved -= u64::from(tokens);
            self.tokens_in_flight -= u64::from(tokens);
            self.totals.finished += 1;
            listener.finished(output);
        }
    }

    fn totals_after(&self, stretch: &Stretch, steps: u64) -> Totals {
        let sequences = self.decoding.len() as u64;
        let growth = sequences * (steps * steps.saturating_sub(1) / 2);
        Totals {
            steps: self.totals.steps + steps,
            busy_seconds: self.totals.busy_seconds + stretch.seconds(steps),
            generated: self.totals.generated + steps * sequences,
            context: self.totals.context + steps * self.context + growth,
            ..self.totals
        }
    }

    /// What the engine's sidecar would report.
    pub(crate) fn reading(&self, now: f64) -> Reading {
        let stretch = self.stretch.unwrap_or_default();
        let totals = self.totals_after(&stretch, stretch.steps_done(now));
        let capacity = self.profile.kv_cache_tokens as f64;
        Reading {
            prefill_tokens_in_queue: self.unscheduled as f64,
            decode_tokens_in_queue: self.expected_output as f64,
            tokens_in_batch: stretch.prefill as f64 + self.decoding.len() as f64,
            requests_running: (self.admitted + self.decoding.len()) as f64,
            requests_waiting: (self.line.len() - self.admitted) as f64,
            token_capacity: Some(capacity),
            kv_cache_usage: Some((self.reserved as f64 / capacity).min(1.0)),
            batch_token_budget: Some(self.profile.batch_tokens.into()),
            max_sequences: Some(self.profile.max_sequences.into()),
            served: TokenCounters {
                prompt_tokens: totals.prompt as f64,
                generated_tokens: totals.generated as f64,
                requests_finished: Some(totals.finished as f64),
                requests_aborted: None,
                requests_corrupted: None,
            },
            cost: Some(CostCounters {
                steps: totals.steps as f64,
                busy_seconds: totals.busy_seconds,
                context_tokens: totals.context as f64,
            }),
            ..Reading::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Heard {
        first_tokens: Vec<f64>,
        finished: usize,
    }

    impl Listener for Heard {
        fn first_token(&mut self, _: f64, now: f64) {
            self.first_tokens.push(now);
        }
        fn finished(&mut self, _: u32) {
            self.finished += 1;
        }
    }

    fn job(prompt_tokens: u32, output_tokens: u32) -> Job {
        Job { request: Request { arrival: 0.0, prompt_tokens, output_tokens }, expected_output: 7 }
    }

    /// Runs from `now` until the engine is idle, and returns when that is.
    fn finish(engine: &mut Engine, mut now: f64, heard: &mut Heard) -> f64 {
        loop {
            engine.complete(now, heard);
            match engine.begin(now) {
                f64::INFINITY => return now,
                next => now = next,
            }
        }
    }

    #[test]
    fn the_closed_form_equals_the_sum_of_the_steps() {
        let (mut engine, mut heard) = (Engine::default(), Heard::default());
        engine.submit(job(3000, 500), 0.0);
        let end = finish(&mut engine, 0.0, &mut heard);

        let prefill = 2.0 * 6.5e-3 + 3000.0 * 25e-6;
        let decode: f64 = (1..500).map(|n| 6.5e-3 + 6e-6 + 0.05e-6 * f64::from(3000 + n)).sum();
        assert!((heard.first_tokens[0] - prefill).abs() < 1e-9);
        assert!((end - prefill - decode).abs() < 1e-9);
        assert_eq!(engine.reading(end).served.generated_tokens, 500.0);
    }

    #[test]
    fn an_arrival_joins_the_batch_when_the_running_step_ends() {
        let (mut engine, mut heard) = (Engine::default(), Heard::default());
        engine.submit(job(10, 1000), 0.0);
        let prefilled = engine.begin(0.0);
        engine.complete(prefilled, &mut heard);
        assert!(engine.begin(prefilled) > 6.0);

        let next = engine.submit(job(10, 1), 1.0);
        assert!((1.0..1.007).contains(&next), "{next}");
        finish(&mut engine, next, &mut heard);
        assert_eq!(heard.finished, 2);
    }

    #[test]
    fn a_request_that_does_not_fit_the_cache_waits_and_counts_as_queue() {
        let mut engine = Engine::new(Profile { kv_cache_tokens: 300, ..Profile::default() });
        engine.submit(job(100, 100), 0.0);
        engine.submit(job(400, 100), 0.0);
        let next = engine.begin(0.0);
        let reading = engine.reading(0.0);
        assert_eq!((reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue), (400.0, 7.0));

        let mut heard = Heard::default();
        finish(&mut engine, next, &mut heard);
        assert!(heard.first_tokens[1] > 100.0 * 6.5e-3);
    }
}
