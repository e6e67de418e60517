//! The replica that the fake stands for. The defaults are an 8B model on one H100.

use std::time::Duration;

use crate::batcher::Step;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Dialect {
    Weir,
    Vllm,
    Sglang,
}

#[derive(Clone, Copy, Debug, clap::Parser)]
pub struct Profile {
    /// The engine whose metrics it exports, with their timing
    #[arg(long, value_enum, default_value_t = Dialect::Weir)]
    pub(crate) dialect: Dialect,
    /// The fixed cost of a step, in milliseconds
    #[arg(long, default_value_t = 6.5)]
    step_ms: f64,
    /// The cost of a prompt token, in microseconds
    #[arg(long, default_value_t = 25.0)]
    prefill_token_us: f64,
    /// The cost of each decoding sequence in a step, in microseconds
    #[arg(long, default_value_t = 6.0)]
    decode_sequence_us: f64,
    /// The cost of each token in a decoding sequence's context, in microseconds
    #[arg(long, default_value_t = 0.05)]
    context_token_us: f64,
    /// The most sequences that run at once
    #[arg(long, default_value_t = 256)]
    pub(crate) max_num_seqs: usize,
    /// The token budget of one step
    #[arg(long, default_value_t = 2048)]
    pub(crate) max_num_batched_tokens: usize,
    /// Tokens that the KV cache holds; a request reserves its prompt and its output
    #[arg(long, default_value_t = 450_000)]
    pub(crate) kv_cache_tokens: usize,
    /// The longest prompt and output together
    #[arg(long, default_value_t = 131_072)]
    pub(crate) max_model_len: usize,
}

impl Profile {
    pub(crate) fn duration_of(&self, step: &Step) -> Duration {
        let microseconds = self.step_ms * 1e3
            + self.prefill_token_us * step.prefill_tokens as f64
            + self.decode_sequence_us * step.decoding_sequences as f64
            + self.context_token_us * step.context_tokens as f64;
        Duration::from_micros(microseconds as u64)
    }
}
