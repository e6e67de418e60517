//! What a replica can do, and at what cost.

mod measured;

pub use measured::UnknownProfile;

use crate::Request;

/// A step waits for its weights, and has the arithmetic of this many tokens to spare meanwhile.
const NEARLY_FREE_TOKENS: u64 = 128;
const NEARLY_FREE_PRICE: f64 = 0.1;
/// A prompt token costs double this far into its prompt, since it attends to all before it. Fitted
/// to a chunk of 2,048 that takes 83 ms at the start, 99 ms after 4k and 146 ms after 16k.
const DOUBLE_PRICE_POSITION: f64 = 17_500.0;
/// Streams, and the milliseconds of a mixture of experts' step. Each stream wakes more experts.
const EXPERT_STEPS: [(f64, f64); 5] =
    [(4.0, 6.3), (8.0, 9.1), (16.0, 12.7), (32.0, 17.6), (64.0, 24.8)];

/// A step lasts `step_seconds`, plus a price for each token that it computes or reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Profile {
    pub step_seconds: f64,
    pub prefill_token_seconds: f64,
    pub decode_token_seconds: f64,
    /// For each token of context that a decoding sequence reads.
    pub context_token_seconds: f64,
    pub kv_cache_tokens: u64,
    pub max_sequences: u32,
    pub batch_tokens: u32,
    pub behavior: Behavior,
}

/// How far a replica departs from its profile's formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Behavior {
    /// Not at all. A request reserves KV for its prompt and its output, and nothing is cached.
    Formula,
    /// As a dense model on a GPU does: small steps are cheap and long prompts dear, steps and cold
    /// starts vary, prefixes are cached, and KV is taken as a request grows.
    Dense,
    /// The same, but that a step's time is concave in its streams.
    MixtureOfExperts,
}

/// An 8B model in BF16 on one H100, derived from published figures and not measured.
impl Default for Profile {
    fn default() -> Self {
        Self {
            step_seconds: 6.5e-3,
            prefill_token_seconds: 25e-6,
            decode_token_seconds: 6e-6,
            context_token_seconds: 0.05e-6,
            kv_cache_tokens: 450_000,
            max_sequences: 256,
            batch_tokens: 2048,
            behavior: Behavior::Formula,
        }
    }
}

/// What one step computes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Batch {
    pub prefill: u64,
    pub prompts: u64,
    /// The sum of the prefill tokens' positions in their prompts.
    pub prefill_positions: f64,
    pub sequences: u64,
    pub context: u64,
}

impl Profile {
    /// What a prompt token takes in a step that is full of them.
    pub(crate) fn prompt_token_seconds(&self) -> f64 {
        self.prefill_token_seconds + self.step_seconds / f64::from(self.batch_tokens)
    }

    pub(crate) fn is_formula(&self) -> bool {
        self.behavior == Behavior::Formula
    }

    pub(crate) fn seconds_of(&self, batch: &Batch) -> f64 {
        let context = self.context_token_seconds * batch.context as f64;
        let (prefill, sequences) = (batch.prefill as f64, batch.sequences as f64);
        if self.is_formula() {
            return self.linear_step(sequences) + self.prefill_token_seconds * prefill + context;
        }
        let attention = batch.prefill_positions / DOUBLE_PRICE_POSITION;
        let (decode, prefill) = if self.behavior == Behavior::MixtureOfExperts {
            // A prompt wakes the experts too, but its tokens are paid for at their own price.
            let tokens = sequences + prefill;
            let idle_experts = self.expert_step(tokens) - self.linear_step(tokens);
            (self.linear_step(sequences) + idle_experts, prefill)
        } else {
            let free_sequences = batch.sequences.min(NEARLY_FREE_TOKENS);
            let free_prefill = batch.prefill.min(NEARLY_FREE_TOKENS - free_sequences);
            let saved = |tokens: u64| tokens as f64 * (1.0 - NEARLY_FREE_PRICE);
            (self.linear_step(sequences - saved(free_sequences)), prefill - saved(free_prefill))
        };
        decode + self.prefill_token_seconds * (prefill + attention) + context
    }

    fn linear_step(&self, sequences: f64) -> f64 {
        self.step_seconds + self.decode_token_seconds * sequences
    }

    /// The measured curve, scaled to meet the formula where it ends.
    fn expert_step(&self, tokens: f64) -> f64 {
        let (most_tokens, most_millis) = EXPERT_STEPS[EXPERT_STEPS.len() - 1];
        let Some(&[(from, low), (to, high)]) = EXPERT_STEPS.windows(2).find(|s| tokens <= s[1].0)
        else {
            return self.linear_step(tokens);
        };
        let millis = low + (high - low) * (tokens - from) / (to - from);
        self.linear_step(most_tokens) * millis / most_millis
    }

    /// The replica-seconds that these requests take by the formula, when every step is full.
    pub(crate) fn least_seconds(&self, requests: impl Iterator<Item = Request>) -> f64 {
        let work = Work::of(requests);
        self.fewest_steps(&work) * self.step_seconds
            + work.prompt * self.prefill_token_seconds
            + work.decoded * self.decode_token_seconds
            + work.context * self.context_token_seconds
    }

    pub(crate) fn fewest_steps(&self, work: &Work) -> f64 {
        let cached = if self.is_formula() { work.reserved } else { work.context };
        (work.decoded / f64::from(self.max_sequences))
            .max(cached / self.kv_cache_tokens as f64)
            .max((work.prompt + work.decoded) / f64::from(self.batch_tokens))
    }
}

/// The tokens of some requests.
#[derive(Default)]
pub(crate) struct Work {
    pub prompt: f64,
    pub decoded: f64,
    /// Sums over the decoded tokens: of the context that each reads, and of its request's length.
    pub context: f64,
    pub reserved: f64,
}

impl Work {
    pub(crate) fn of(requests: impl Iterator<Item = Request>) -> Self {
        let mut work = Self::default();
        for request in requests {
            let steps = f64::from(request.output_tokens - 1);
            let length = f64::from(request.prompt_tokens);
            work.prompt += length;
            work.decoded += steps;
            work.context += steps * (length + (steps + 1.0) / 2.0);
            work.reserved += steps * request.tokens() as f64;
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(profile: &str, batch: Batch) -> f64 {
        1e3 * profile.parse::<Profile>().unwrap().seconds_of(&batch)
    }

    #[test]
    fn a_chunk_costs_more_the_further_into_its_prompt_it_is() {
        for (start, measured) in [(0.0, 83.0), (4096.0, 99.0), (16_384.0, 146.0)] {
            let prefill_positions = 2048.0 * (start + 1024.0);
            let chunk = Batch { prefill: 2048, prefill_positions, ..Batch::default() };
            let simulated = millis("llama-8b-rtx-pro-6000", chunk);
            assert!((simulated / measured - 1.0).abs() < 0.1, "{simulated} for {measured}");
        }
    }

    #[test]
    fn the_first_tokens_of_a_step_are_nearly_free() {
        let [none, first, second] = [0, 128, 256]
            .map(|prefill| millis("llama-8b-h100", Batch { prefill, ..Batch::default() }));
        assert!((second - first) > 9.0 * (first - none));
    }

    #[test]
    fn a_mixture_of_experts_takes_twice_as_long_for_four_times_the_streams() {
        let [few, more, many] = [4, 16, 64].map(|sequences| {
            millis("gpt-oss-120b-2xh100", Batch { sequences, ..Batch::default() })
        });
        assert!((more / few - 2.0).abs() < 0.1 && (many / more - 2.0).abs() < 0.1);
    }
}
