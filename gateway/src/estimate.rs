//! A request's size in tokens, without a tokenizer: learned from the `usage` of answers.

use weir_metrics::OutputEstimate;
use weir_queue::{Demand, Tier};

use crate::media::MediaCosts;
use crate::request::{Prompt, Summary};
use crate::route::Route;
use crate::usage::Usage;

/// The gauge drives the scaler, and `max_tokens` and `n` are whatever a client says.
const MOST_DECODE_TOKENS: usize = 131_072;
/// Likewise. OpenAI's API takes no more inputs than this.
const MOST_SEQUENCES: usize = 2048;

/// One Model's recent traffic.
#[derive(Debug)]
pub(crate) struct Estimator {
    /// Decaying sums, so that long prompts, which fill a queue, count for more.
    text_bytes: f64,
    text_tokens: f64,
    media: MediaCosts,
    /// Batch work often has answers of another length.
    outputs: [OutputEstimate; Tier::ALL.len()],
}

impl Default for Estimator {
    /// Four bytes to a token, held as lightly as one short prompt.
    fn default() -> Self {
        Self {
            text_bytes: 64.0,
            text_tokens: 16.0,
            media: MediaCosts::default(),
            outputs: Default::default(),
        }
    }
}

impl Estimator {
    const DECAY: f64 = 0.98;

    pub(crate) fn demand(&self, request: &Summary, bytes: u64) -> Demand {
        let prefill_tokens = self.text_tokens(request) + self.media.tokens(&request.media);
        let output = &self.outputs[request.tier as usize];
        let each = match request.max_tokens {
            Some(max_tokens) => output.expected(max_tokens, request.ignore_eos),
            None => output.expected(usize::MAX, false),
        };
        Demand {
            streamed: request.streamed,
            // Never zero: a held request must show in the gauge that wakes its Model.
            prefill_tokens: (prefill_tokens.ceil() as u64).max(1),
            decode_tokens: each.saturating_mul(request.answers()).min(MOST_DECODE_TOKENS) as u64,
            sequences: request.answers().max(request.prompts).min(MOST_SEQUENCES) as u64,
            bytes,
            conversation: request.conversation,
            tier: request.tier,
            only_tokenizes: request.route == Route::Tokenizer,
            ..Demand::default()
        }
    }

    /// Learns from an answer that ran to its end.
    pub(crate) fn learn(&mut self, request: &Summary, usage: Usage) {
        if let (Prompt::TextBytes(bytes), Some(tokens @ 1..)) = (request.prompt, usage.prompt()) {
            if request.media.is_empty() {
                self.text_bytes = self.text_bytes * Self::DECAY + bytes as f64;
                self.text_tokens = self.text_tokens * Self::DECAY + tokens as f64;
            } else {
                self.media.learn(&request.media, tokens as f64, self.text_tokens(request));
            }
        }
        if let Some(each) = request.tokens_per_answer(usage) {
            self.outputs[request.tier as usize].record(each);
        }
    }

    fn text_tokens(&self, request: &Summary) -> f64 {
        let bytes_per_token = (self.text_bytes / self.text_tokens).clamp(1.0, 16.0);
        match request.prompt {
            Prompt::TextBytes(bytes) => bytes as f64 / bytes_per_token,
            Prompt::Tokens(tokens) => tokens as f64,
        }
    }
}

#[cfg(test)]
mod tests;
