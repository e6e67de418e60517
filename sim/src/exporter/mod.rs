//! What each engine shows of its state, and how late. It is written from the engines' sources, and
//! shares nothing with the adapters that read it.

mod series;

use serde_json::{Value, json};
use weir_engines::Engine as EngineType;

use crate::Scenario;
use crate::engine::{Engine, Gauges, Scheduling};
use crate::profile::Profile;
use series::Series;

/// SGLang sets its gauges at every prefill, and at one decode step in so many.
const SGLANG_LOG_STEPS: u64 = 40;
/// It publishes its idle time between steps, once a second has passed.
const SGLANG_FLUSH_SECONDS: f64 = 1.02;

pub(crate) fn scheduling(scenario: &Scenario) -> Scheduling {
    let (engine, is_formula) = (scenario.engine, scenario.profile.is_formula());
    Scheduling {
        reserves_output: is_formula || matches!(engine, EngineType::Tgi | EngineType::LlamaCpp),
        prefills_apart: !is_formula && engine == EngineType::Sglang,
    }
}

pub(crate) struct Exporter {
    engine: EngineType,
    profile: Profile,
    embeddings: bool,
    /// As the running steps began.
    scheduled: Gauges,
    /// As vLLM or SGLang last set them.
    published: Gauges,
    idle: IdleClock,
}

#[derive(Default)]
struct IdleClock {
    is_busy: bool,
    since: f64,
    seconds: f64,
    /// The time of the last flush, and the idle seconds until then.
    flushed: (f64, f64),
}

impl IdleClock {
    fn advance(&mut self, now: f64) {
        let until = |time: f64| self.seconds + if self.is_busy { 0.0 } else { time - self.since };
        let flush = (now / SGLANG_FLUSH_SECONDS).floor() * SGLANG_FLUSH_SECONDS;
        let flushed = if flush > self.since { (flush, until(flush)) } else { self.flushed };
        *self = Self { since: now, seconds: until(now), flushed, ..*self };
    }
}

impl Exporter {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            engine: scenario.engine,
            profile: scenario.profile,
            embeddings: scenario.serves_embeddings(),
            scheduled: Gauges::default(),
            published: Gauges::default(),
            idle: IdleClock::default(),
        }
    }

    /// What the engine's JSON route tells of its limits.
    pub(crate) fn sizes(&self) -> Value {
        let Profile { kv_cache_tokens, max_sequences, batch_tokens, .. } = self.profile;
        match self.engine {
            EngineType::Sglang => json!({
                "chunked_prefill_size": batch_tokens,
                "internal_states": [{"effective_max_running_requests_per_dp": max_sequences}],
            }),
            EngineType::Tei => json!({"max_batch_tokens": batch_tokens}),
            EngineType::LlamaCpp => {
                let slot = json!({"n_ctx": kv_cache_tokens / u64::from(max_sequences)});
                vec![slot; max_sequences.min(u16::MAX.into()) as usize].into()
            }
            EngineType::Weir | EngineType::Vllm | EngineType::Tgi => Value::Null,
        }
    }

    pub(crate) fn steps_began(&mut self, engine: &Engine, now: f64) {
        if matches!(self.engine, EngineType::Vllm | EngineType::Sglang) {
            self.scheduled = engine.gauges(now);
        }
        if self.engine == EngineType::Sglang {
            self.idle.advance(now);
            self.idle.is_busy = engine.requests() > 0;
            self.published.running *= u64::from(self.idle.is_busy);
        }
    }

    pub(crate) fn steps_ended(&mut self, engine: &Engine, now: f64) {
        if self.scheduled.running > 0 {
            self.publish(engine.gauges(now), self.scheduled.prefill_in_batch > 0);
        }
    }

    /// Requests that came during a step have not reached the scheduler yet.
    fn publish(&mut self, now: Gauges, after_prefill: bool) {
        let now = Gauges { waiting: self.scheduled.waiting, ..now };
        let passed = |steps| now.decode_steps / steps > self.scheduled.decode_steps / steps;
        self.published = match self.engine {
            EngineType::Vllm if after_prefill || passed(1) => now,
            EngineType::Sglang if after_prefill => {
                Gauges { running: self.scheduled.decoding, context: self.published.context, ..now }
            }
            EngineType::Sglang if passed(SGLANG_LOG_STEPS) => now,
            _ => self.published,
        };
    }

    pub(crate) fn scrape(&mut self, engine: &Engine, now: f64) -> Series<'_> {
        let mut gauges = engine.gauges(now);
        if matches!(self.engine, EngineType::Vllm | EngineType::Sglang) {
            self.publish(gauges, false);
            self.idle.advance(now);
            gauges = self.published;
        }
        Series { exporter: self, gauges, totals: engine.totals(now) }
    }
}
