//! A request's size in tokens, without a tokenizer: learned from the `usage` of answers.

use weir_metrics::OutputEstimate;
use weir_queue::Demand;

use crate::media::MediaCosts;
use crate::request::{Prompt, Summary};

/// The gauge drives the scaler, and `max_tokens` and `n` are whatever a client says.
const MOST_DECODE_TOKENS: usize = 131_072;
/// Likewise. OpenAI's API takes no more inputs than this.
const MOST_SEQUENCES: usize = 2048;

/// What an answer said of its own size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    prompt_tokens: Option<usize>,
    completion_tokens: Option<usize>,
    /// Stands in for `completion_tokens` when a stream was not asked for its usage.
    events: usize,
}

impl Usage {
    /// `usage` is at or near the end of an answer, for every engine.
    const TAIL_BYTES: usize = 1024;

    /// Reads one piece of an answer. A number that is split between pieces is missed, which
    /// only costs a sample. Generated text cannot pass for a key: its quotes are escaped.
    pub(crate) fn scan(&mut self, piece: &[u8], is_stream: bool) {
        if is_stream {
            self.events += piece.windows(3).filter(|end| end == b"}\n\n").count();
        }
        let tail = String::from_utf8_lossy(&piece[piece.len().saturating_sub(Self::TAIL_BYTES)..]);
        if tail.contains("_tokens\":") {
            self.prompt_tokens = number_after(&tail, "\"prompt_tokens\":").or(self.prompt_tokens);
            self.completion_tokens =
                number_after(&tail, "\"completion_tokens\":").or(self.completion_tokens);
        }
    }

    /// The mean over a request's choices and prompts.
    pub(crate) fn tokens_per_answer(&self, request: &Summary) -> Option<usize> {
        let generated = self.completion_tokens.or((self.events > 0).then_some(self.events));
        generated?.checked_div(answers(request))
    }
}

fn number_after(text: &str, key: &str) -> Option<usize> {
    let rest = text.rsplit_once(key)?.1.trim_start();
    rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse().ok()
}

/// One Model's recent traffic.
#[derive(Debug)]
pub(crate) struct Estimator {
    /// Decaying sums, so that long prompts, which fill a queue, count for more.
    text_bytes: f64,
    text_tokens: f64,
    media: MediaCosts,
    output: OutputEstimate,
}

impl Default for Estimator {
    /// Four bytes to a token, held as lightly as one short prompt.
    fn default() -> Self {
        Self {
            text_bytes: 64.0,
            text_tokens: 16.0,
            media: MediaCosts::default(),
            output: OutputEstimate::default(),
        }
    }
}

impl Estimator {
    const DECAY: f64 = 0.98;

    pub(crate) fn demand(&self, request: &Summary, bytes: u64) -> Demand {
        let prefill_tokens = self.text_tokens(request) + self.media.tokens(&request.media);
        let each = match request.max_tokens {
            Some(max_tokens) => self.output.expected(max_tokens, request.ignore_eos),
            None => self.output.expected(usize::MAX, false),
        };
        Demand {
            streamed: request.streamed,
            // Never zero: a held request must show in the gauge that wakes its Model.
            prefill_tokens: (prefill_tokens.ceil() as u64).max(1),
            decode_tokens: each.saturating_mul(answers(request)).min(MOST_DECODE_TOKENS) as u64,
            sequences: answers(request).max(request.prompts).min(MOST_SEQUENCES) as u64,
            bytes,
            conversation: request.conversation,
            ..Demand::default()
        }
    }

    /// Learns from an answer that ran to its end.
    pub(crate) fn learn(&mut self, request: &Summary, usage: Usage) {
        if let (Prompt::TextBytes(bytes), Some(tokens @ 1..)) =
            (request.prompt, usage.prompt_tokens)
        {
            if request.media.is_empty() {
                self.text_bytes = self.text_bytes * Self::DECAY + bytes as f64;
                self.text_tokens = self.text_tokens * Self::DECAY + tokens as f64;
            } else {
                self.media.learn(&request.media, tokens as f64, self.text_tokens(request));
            }
        }
        if let Some(each) = usage.tokens_per_answer(request) {
            self.output.record(each);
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

/// The sequences that a request generates.
fn answers(request: &Summary) -> usize {
    request.choices.saturating_mul(request.prompts)
}

#[cfg(test)]
mod tests;
