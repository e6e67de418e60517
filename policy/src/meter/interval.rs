//! What one replica did between two readings.

use weir_metrics::Reading;

use crate::tuning::USUAL_BATCH_TOKENS;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Interval {
    pub seconds: f64,
    pub busy_seconds: f64,
    pub steps: f64,
    /// Prompt tokens that were computed, and those that were found in the cache.
    pub prompt: f64,
    pub cached: f64,
    pub generated: f64,
    /// Tokens of context that decoding read.
    pub context: f64,
    /// The steps that the same work would have taken had each been full.
    pub full_steps: f64,
    /// Those that the prompts alone would have taken.
    pub prompt_steps: f64,
    /// Requests that began to run, less those that were cut short; that ran to their end; and
    /// that were given up, at whichever point.
    pub started: f64,
    pub finished: f64,
    pub aborted: f64,
}

impl Interval {
    /// Nothing if a counter went back, as all do when a container restarts. `sequence_limit`
    /// stands in where the engine does not state its own.
    pub(super) fn between(
        old: &Reading,
        new: &Reading,
        seconds: f64,
        sequence_limit: Option<f64>,
    ) -> Option<Self> {
        let gain = |counter: fn(&Reading) -> Option<f64>| {
            counter(new).zip(counter(old)).map_or(0.0, |(new, old)| new - old)
        };
        let prompt = new.served.prompt_tokens - old.served.prompt_tokens;
        let generated = new.served.generated_tokens - old.served.generated_tokens;
        let cached = gain(|reading| reading.served.cached_prompt_tokens);
        let ended = gain(|reading| reading.served.requests_finished);
        let aborted = gain(|reading| reading.served.requests_aborted);
        let kv_usage =
            old.kv_cache_usage.unwrap_or(0.0).midpoint(new.kv_cache_usage.unwrap_or(0.0));
        let (busy_seconds, steps, context) = match (old.cost, new.cost) {
            (Some(old), Some(new)) => (
                new.busy_seconds - old.busy_seconds,
                new.steps - old.steps,
                new.context_tokens - old.context_tokens,
            ),
            // Every running sequence gets one token a step, and reads its part of the cache.
            _ => {
                let busy = |reading: &Reading| reading.requests_running.min(1.0);
                let steps =
                    generated / old.requests_running.midpoint(new.requests_running).max(1.0);
                let cached = kv_usage * new.token_capacity.unwrap_or(0.0);
                (seconds * busy(old).midpoint(busy(new)), steps, steps * cached)
            }
        };
        let gains = [prompt, generated, cached, ended, aborted, busy_seconds, steps, context];
        if gains.iter().any(|&gain| gain < 0.0) {
            return None;
        }
        // A step is full when it runs out of tokens, of sequences or of cache.
        let budget = new.batch_token_budget.unwrap_or(USUAL_BATCH_TOKENS).max(1.0);
        let sequences = new.max_sequences.or(sequence_limit).unwrap_or(f64::INFINITY).max(1.0);
        let full_steps =
            ((prompt + generated) / budget).max(generated / sequences).max(steps * kv_usage);
        let full_steps = full_steps.min(steps);
        let finished = (ended - aborted).max(0.0);
        Some(Self {
            seconds,
            busy_seconds,
            steps,
            prompt,
            cached,
            generated,
            context,
            full_steps,
            prompt_steps: (prompt / budget).min(full_steps),
            started: finished + new.requests_running - old.requests_running,
            finished,
            aborted,
        })
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.prompt + self.generated > 0.0
    }
}

/// Adds up what the step model is fitted to.
impl std::ops::AddAssign for Interval {
    fn add_assign(&mut self, other: Self) {
        self.busy_seconds += other.busy_seconds;
        self.steps += other.steps;
        self.prompt += other.prompt;
        self.generated += other.generated;
        self.context += other.context;
    }
}
