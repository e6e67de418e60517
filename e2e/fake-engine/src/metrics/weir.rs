//! Weir's engine: exact counters for each step, and gauges that are read at the scrape.

use std::time::Duration;

use prometheus::{Counter, Gauge, Histogram};
use weir_metrics::Registry;
use weir_metrics::catalogue::{Spec, engine as catalogue};

use super::{Ended, Metrics};
use crate::Profile;
use crate::batcher::{Batcher, Step};
use crate::replica::Output;

pub(super) struct Weir {
    registry: Registry,
    kv_capacity: f64,
    tokens_in_queue: Gauge,
    prefill_in_queue: Gauge,
    decode_in_queue: Gauge,
    running: Gauge,
    waiting: Gauge,
    kv_usage: Gauge,
    prompt_tokens: Counter,
    steps: Counter,
    busy_seconds: Counter,
    context_tokens: Counter,
    tokens_in_batch: Gauge,
    generated_tokens: Counter,
    corrupted: Counter,
    completed: Counter,
    aborted: Counter,
    failed: Counter,
    first_token: Histogram,
}

impl Weir {
    pub(super) fn new(model: &str, profile: &Profile, load_time: Duration) -> Self {
        let registry = Registry::default();
        let gauge = |spec: &Spec| registry.gauge(spec).with_label_values(&[model, "0"]);
        let counter = |spec: &Spec| registry.counter(spec).with_label_values(&[model, "0"]);
        let by_phase = registry.gauge(&catalogue::TOKENS_IN_QUEUE_BY_PHASE);
        let finished = registry.counter(&catalogue::REQUESTS_FINISHED);
        let first_token = registry.histogram(&catalogue::TIME_TO_FIRST_TOKEN);
        gauge(&catalogue::MODEL_LOAD_TIME).set(load_time.as_secs_f64());
        gauge(&catalogue::TOKEN_CAPACITY).set(profile.kv_cache_tokens as f64);
        gauge(&catalogue::BATCH_TOKEN_BUDGET).set(profile.max_num_batched_tokens as f64);
        gauge(&catalogue::MAX_SEQUENCES).set(profile.max_num_seqs as f64);
        counter(&catalogue::PROMPT_TOKENS_CACHED);
        Self {
            kv_capacity: profile.kv_cache_tokens as f64,
            tokens_in_queue: gauge(&catalogue::TOKENS_IN_QUEUE),
            prefill_in_queue: by_phase.with_label_values(&[model, "0", "prefill"]),
            decode_in_queue: by_phase.with_label_values(&[model, "0", "decode"]),
            running: gauge(&catalogue::REQUESTS_RUNNING),
            waiting: gauge(&catalogue::REQUESTS_WAITING),
            kv_usage: gauge(&catalogue::KV_CACHE_USAGE),
            prompt_tokens: counter(&catalogue::PROMPT_TOKENS),
            steps: counter(&catalogue::STEPS),
            busy_seconds: counter(&catalogue::BUSY_SECONDS),
            context_tokens: counter(&catalogue::CONTEXT_TOKENS),
            tokens_in_batch: gauge(&catalogue::TOKENS_IN_BATCH),
            generated_tokens: counter(&catalogue::GENERATION_TOKENS),
            corrupted: counter(&catalogue::REQUESTS_CORRUPTED),
            completed: finished.with_label_values(&[model, "0", "length"]),
            aborted: finished.with_label_values(&[model, "0", "abort"]),
            failed: finished.with_label_values(&[model, "0", "error"]),
            first_token: first_token.with_label_values(&[model, "0"]),
            registry,
        }
    }
}

impl Metrics for Weir {
    fn planned(&mut self, step: &Step, _: &Batcher) {
        self.tokens_in_batch.set(step.tokens() as f64);
    }

    fn ended(&mut self, ended: &Ended<'_>) {
        let Ended { step, took, .. } = ended;
        self.steps.inc();
        self.busy_seconds.inc_by(took.as_secs_f64());
        self.prompt_tokens.inc_by(step.prefill_tokens as f64);
        self.context_tokens.inc_by(step.context_tokens as f64);
        for sampled in ended.sampled {
            if sampled.generated == 1 {
                self.first_token.observe(sampled.waited.as_secs_f64());
            }
            match sampled.output {
                Output::Token => self.generated_tokens.inc(),
                Output::LastToken => {
                    self.generated_tokens.inc();
                    self.completed.inc();
                }
                Output::Corrupted => {
                    self.corrupted.inc();
                    self.failed.inc();
                }
            }
        }
    }

    fn aborted(&mut self) {
        self.aborted.inc();
    }

    fn render(&mut self, batcher: &Batcher, _: Duration) -> String {
        self.tokens_in_queue.set(batcher.tokens_in_queue() as f64);
        self.prefill_in_queue.set(batcher.prefill_in_queue as f64);
        self.decode_in_queue.set(batcher.decode_in_queue as f64);
        self.running.set(batcher.running.len() as f64);
        self.waiting.set(batcher.waiting.len() as f64);
        self.kv_usage.set(batcher.kv_reserved as f64 / self.kv_capacity);
        self.registry.render()
    }
}
