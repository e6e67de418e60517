//! Weir's engine exports each number as it is.

use weir_metrics::catalogue::{Spec, engine};
use weir_metrics::exposition::Exposition;
use weir_metrics::{CostCounters, Reading, TokenCounters};

use super::{fraction, total};

pub(super) fn read(scrape: &Exposition<'_>) -> Reading {
    let optional = |spec: Spec| total(scrape, spec.name);
    let required = |spec: Spec| optional(spec).unwrap_or_default();

    // The total leads, so that a phase under an unknown name is not lost.
    let in_queue = required(engine::TOKENS_IN_QUEUE);
    let phases = scrape.samples(engine::TOKENS_IN_QUEUE_BY_PHASE.name);
    let decode = phases.filter(|sample| sample.label("phase") == Some("decode"));
    let decode = decode.fold(0.0, |sum, sample| sum + sample.value).min(in_queue);
    let cost = || {
        Some(CostCounters {
            steps: optional(engine::STEPS)?,
            busy_seconds: optional(engine::BUSY_SECONDS)?,
            context_tokens: optional(engine::CONTEXT_TOKENS)?,
        })
    };
    Reading {
        prefill_tokens_in_queue: in_queue - decode,
        decode_tokens_in_queue: decode,
        tokens_in_batch: required(engine::TOKENS_IN_BATCH),
        requests_running: required(engine::REQUESTS_RUNNING),
        requests_waiting: required(engine::REQUESTS_WAITING),
        token_capacity: optional(engine::TOKEN_CAPACITY),
        kv_cache_usage: fraction(scrape, engine::KV_CACHE_USAGE.name),
        batch_token_budget: optional(engine::BATCH_TOKEN_BUDGET),
        max_sequences: optional(engine::MAX_SEQUENCES),
        model_load_seconds: optional(engine::MODEL_LOAD_TIME),
        served: TokenCounters {
            prompt_tokens: required(engine::PROMPT_TOKENS),
            generated_tokens: required(engine::GENERATION_TOKENS),
            requests_finished: optional(engine::REQUESTS_FINISHED),
            requests_aborted: None,
            requests_corrupted: optional(engine::REQUESTS_CORRUPTED),
        },
        cost: cost(),
        estimated: false,
    }
}
