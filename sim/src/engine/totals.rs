//! What an engine holds and what it has done, exactly.

use super::Sequence;
use super::stretch::SteadySteps;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gauges {
    /// When these were taken, in steps that had no prompt tokens.
    pub decode_steps: u64,
    pub prefill_in_queue: u64,
    pub decode_in_queue: u64,
    pub prefill_in_batch: u64,
    pub running: u64,
    /// Those of `running` that have had a token.
    pub decoding: u64,
    pub waiting: u64,
    pub context: u64,
    pub kv_used: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub steps: u64,
    /// Those with any prompt tokens.
    pub prefill_steps: u64,
    /// Those that gave nobody a token.
    pub silent_steps: u64,
    pub busy_seconds: f64,
    pub prefill_seconds: f64,
    /// Prompt tokens, as steps compute them.
    pub computed: u64,
    /// Prompts in steps, summed over steps.
    pub prefill_sequences: u64,
    pub generated: u64,
    pub context: u64,
    /// Tokens that follow another of their sequence, and the time between.
    pub decoded: u64,
    pub inter_token_seconds: f64,
    pub arrived: Prompts,
    /// Requests that have had their first token.
    pub begun: Prompts,
    pub finished: Prompts,
    pub finished_output: u64,
    /// Sums over requests: from arrival to first token; and for those that have ended, from
    /// first step to first token, and from there to the end.
    pub first_token_seconds: f64,
    pub finished_prefill_seconds: f64,
    pub finished_decode_seconds: f64,
    pub aborted: u64,
}

/// The requests that have passed some point.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prompts {
    pub requests: u64,
    pub tokens: u64,
    pub cached: u64,
}

impl Prompts {
    pub(super) fn add(&mut self, tokens: u64, cached: u64) {
        self.requests += 1;
        self.tokens += tokens;
        self.cached += cached;
    }
}

impl Totals {
    pub(super) fn add_finished(&mut self, done: &Sequence, now: f64) {
        self.finished.add(done.job.request.prompt_tokens.into(), done.cached);
        self.finished_output += u64::from(done.job.request.output_tokens);
        self.finished_prefill_seconds += done.first_token_at - done.started_at;
        self.finished_decode_seconds += now - done.first_token_at;
    }

    /// Counts the first `steps` of a stretch.
    pub(super) fn add_steps(&mut self, stretch: &SteadySteps, steps: u64) {
        let (batch, seconds) = (&stretch.batch, stretch.seconds(steps));
        self.steps += steps;
        self.busy_seconds += seconds;
        self.generated += steps * batch.sequences;
        self.decoded += steps * batch.sequences;
        self.context += stretch.context_read(steps);
        self.inter_token_seconds += seconds * batch.sequences as f64;
        if batch.prefill > 0 {
            self.prefill_steps += steps;
            self.prefill_seconds += seconds;
            self.computed += steps * batch.prefill;
            self.prefill_sequences += steps * batch.prompts;
        }
    }
}
