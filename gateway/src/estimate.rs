//! A request's size in tokens, without a tokenizer: learned from the `usage` of answers.

use weir_metrics::OutputEstimate;

use crate::request::{Prompt, Summary};
use weir_queue::Demand;

/// The gauge drives the scaler, and `max_tokens` and `n` are whatever a client says.
const MOST_DECODE_TOKENS: usize = 131_072;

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
    output: OutputEstimate,
}

impl Default for Estimator {
    /// Four bytes to a token, held as lightly as one short prompt.
    fn default() -> Self {
        Self { text_bytes: 64.0, text_tokens: 16.0, output: OutputEstimate::default() }
    }
}

impl Estimator {
    const DECAY: f64 = 0.98;

    pub(crate) fn demand(&self, request: &Summary, bytes: u64) -> Demand {
        let bytes_per_token = (self.text_bytes / self.text_tokens).clamp(1.0, 16.0);
        let prefill_tokens = match request.prompt {
            Prompt::TextBytes(bytes) => (bytes as f64 / bytes_per_token).ceil() as u64,
            Prompt::Tokens(tokens) => tokens as u64,
        };
        let each = match request.max_tokens {
            Some(max_tokens) => self.output.expected(max_tokens, request.ignore_eos),
            None => self.output.expected(usize::MAX, false),
        };
        Demand {
            // Never zero: a held request must show in the gauge that wakes its Model.
            prefill_tokens: prefill_tokens.max(1),
            decode_tokens: each.saturating_mul(request.choices).min(MOST_DECODE_TOKENS) as u64,
            sequences: request.choices.max(1) as u64,
            bytes,
            conversation: request.conversation,
        }
    }

    /// Learns from an answer that ran to its end.
    pub(crate) fn learn(&mut self, request: &Summary, usage: Usage) {
        if let (Prompt::TextBytes(bytes), Some(tokens @ 1..)) =
            (request.prompt, usage.prompt_tokens)
        {
            self.text_bytes = self.text_bytes * Self::DECAY + bytes as f64;
            self.text_tokens = self.text_tokens * Self::DECAY + tokens as f64;
        }
        let generated = usage.completion_tokens.or((usage.events > 0).then_some(usage.events));
        if let Some(each) = generated.and_then(|total| total.checked_div(request.choices)) {
            self.output.record(each);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: Summary = Summary {
        prompt: Prompt::TextBytes(6000),
        max_tokens: Some(4096),
        ignore_eos: false,
        choices: 2,
        conversation: None,
    };

    fn usage(pieces: &[&str], is_stream: bool) -> Usage {
        let mut usage = Usage::default();
        pieces.iter().for_each(|piece| usage.scan(piece.as_bytes(), is_stream));
        usage
    }

    fn tokens(estimator: &Estimator, request: Summary) -> (u64, u64) {
        let demand = estimator.demand(&request, 0);
        (demand.prefill_tokens, demand.decode_tokens)
    }

    #[test]
    fn one_answer_corrects_bytes_per_token_and_the_output_length() {
        let mut estimator = Estimator::default();
        assert_eq!(tokens(&estimator, REQUEST), (1500, 512));
        let answer = r#"{"usage":{"prompt_tokens": 3000,"completion_tokens":80}}"#;
        estimator.learn(&REQUEST, usage(&[answer], false));
        let (prefill, decode) = tokens(&estimator, REQUEST);
        assert!((2950..=3000).contains(&prefill), "{prefill}");
        assert_eq!(decode, 80);
    }

    #[test]
    fn a_stream_without_usage_is_measured_by_its_events() {
        let mut estimator = Estimator::default();
        let pieces = ["data: {}\n\ndata: {}\n\n", "data: {}\n\n", "data: {}\n\ndata: [DONE]\n\n"];
        estimator.learn(&REQUEST, usage(&pieces, true));
        assert_eq!(tokens(&estimator, REQUEST), (1500, 4));
    }

    #[test]
    fn neither_a_split_number_nor_generated_text_is_taken_for_usage() {
        let pieces = [r#"{"text":"\"completion_tokens\": 9 ","usage":{"prompt_tokens":12"#, "34}}"];
        assert_eq!(usage(&pieces, false), Usage::default());
    }

    #[test]
    fn one_request_cannot_claim_an_endless_queue() {
        let greedy = Summary {
            max_tokens: Some(usize::MAX),
            ignore_eos: true,
            choices: usize::MAX,
            ..REQUEST
        };
        assert_eq!(tokens(&Estimator::default(), greedy).1, 131_072);
    }
}
