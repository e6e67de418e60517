//! Estimates tokens for an engine that counts requests: how many wait, times the recent mean
//! length of those that it has served.

use weir_metrics::Reading;

use crate::AssumedLengths;
use crate::interval::{Interval, ratio};

/// As in the estimate of Weir's own engine.
const REQUESTS_REMEMBERED: f64 = 100.0;
/// About as many requests, at a usual length.
const TOKENS_REMEMBERED: f64 = 100_000.0;
/// Some seconds of decoding.
pub(crate) const STEPS_REMEMBERED: f64 = 500.0;

/// The recent mean of something that an engine reports only as a sum and a count.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecentMean {
    count: f64,
    mean: f64,
}

impl RecentMean {
    /// `memory` is how many observations it takes to forget most of the past.
    pub(crate) fn add(&mut self, sum: f64, count: f64, memory: f64) {
        if let Some(latest) = ratio(sum, count) {
            self.count = (self.count + count).min(memory);
            self.mean += (count / self.count).min(1.0) * (latest - self.mean);
        }
    }

    pub(crate) fn get(&self) -> Option<f64> {
        (self.count > 0.0).then_some(self.mean)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Averages {
    prompt: RecentMean,
    output: RecentMean,
    hit_share: RecentMean,
    step_tokens: RecentMean,
    /// The context of a decoding sequence, when one last ran.
    context: Option<f64>,
}

impl Averages {
    /// `tokens` includes cache hits.
    pub(crate) fn add_prompts(&mut self, tokens: f64, requests: f64) {
        self.prompt.add(tokens, requests, REQUESTS_REMEMBERED);
    }

    pub(crate) fn add_outputs(&mut self, tokens: f64, requests: f64) {
        self.output.add(tokens, requests, REQUESTS_REMEMBERED);
    }

    pub(crate) fn add_hits(&mut self, cached_tokens: f64, prompt_tokens: f64) {
        let memory = self.prompt.get().map_or(TOKENS_REMEMBERED, |mean| mean * REQUESTS_REMEMBERED);
        self.hit_share.add(cached_tokens.min(prompt_tokens), prompt_tokens, memory.max(1.0));
    }

    pub(crate) fn prompt(&self, assumed: AssumedLengths) -> f64 {
        self.prompt.get().unwrap_or(assumed.prompt.into())
    }

    pub(crate) fn output(&self, assumed: AssumedLengths) -> f64 {
        self.output.get().unwrap_or(assumed.output.into())
    }

    pub(crate) fn hit_share(&self) -> f64 {
        self.hit_share.get().unwrap_or(0.0)
    }

    /// The context that each decoded token read, from the `tokens` that `running` sequences hold.
    pub(crate) fn context(&mut self, tokens: Option<f64>, running: f64) -> f64 {
        let now = tokens.and_then(|tokens| ratio(tokens, running));
        let mean = now.zip(self.context).map(|(now, before)| now.midpoint(before));
        self.context = now.or(self.context);
        mean.or(self.context).or(self.prompt.get()).unwrap_or(0.0)
    }

    /// Adds the token gauges and sizes to a reading of requests and of the interval's work.
    pub(crate) fn complete<C>(
        &mut self,
        reading: Reading,
        generates: bool,
        interval: &Interval<'_, C>,
    ) -> Reading {
        let Reading { requests_running: running, requests_waiting: waiting, served, .. } = reading;
        let steps = reading.cost.map_or(0.0, |cost| cost.steps);
        let tokens = served.prompt_tokens.max(0.0) + served.generated_tokens;
        self.step_tokens.add(tokens, steps, STEPS_REMEMBERED);
        let step_tokens = self.step_tokens.get().filter(|_| running > 0.0).unwrap_or(0.0);
        let prompt = self.prompt(interval.assumed) * (1.0 - self.hit_share());
        let output = if generates { self.output(interval.assumed) } else { 0.0 };
        Reading {
            prefill_tokens_in_queue: (waiting * prompt).round(),
            decode_tokens_in_queue: (waiting * output).round(),
            // Each running request adds at least one token to a step.
            tokens_in_batch: step_tokens.round().max(running),
            token_capacity: reading.token_capacity.or(interval.sizes.token_capacity),
            batch_token_budget: interval.sizes.batch_token_budget,
            max_sequences: interval.sizes.max_sequences,
            estimated: true,
            ..reading
        }
    }
}
