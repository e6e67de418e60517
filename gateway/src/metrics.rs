//! The gateway's series. Each exists from the moment its Model does, at zero, but for those of
//! keys, which begin with their first request.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramVec};
use weir_crds::ModelKey;
use weir_metrics::catalogue::gateway as catalogue;
use weir_metrics::{HeldLoad, Registry};
use weir_queue::Tier;

use crate::refusal::Refusal;

/// How a request that joined a Model's queue ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Served,
    /// The engine answered with a client error.
    Invalid,
    Cancelled,
    QueueFull,
    TimedOut,
    Failed,
}

impl Outcome {
    /// In the order of the variants.
    const LABELS: [&str; 6] =
        ["served", "invalid", "cancelled", "queue_full", "timed_out", "failed"];
}

const UNNAMED_KEY: &str = "unnamed";
const TOKEN_KINDS: [&str; 2] = ["prompt", "output"];

/// What one request adds to its key's counters.
#[derive(Clone, Copy)]
pub(crate) struct KeyUsage {
    pub(crate) tokens: [usize; TOKEN_KINDS.len()],
    pub(crate) wait: Duration,
}

#[derive(Clone)]
struct KeyCounters {
    requests: CounterVec,
    tokens: CounterVec,
    wait: CounterVec,
}

type KeyAndTier = (Option<Arc<str>>, Tier);

pub(crate) struct Metrics {
    registry: Registry,
    tokens_in_queue: GaugeVec,
    flex_tokens_in_queue: GaugeVec,
    ejected: GaugeVec,
    waiting: GaugeVec,
    in_flight: GaugeVec,
    requests: CounterVec,
    refusals: CounterVec,
    retries: CounterVec,
    time_to_first_token: HistogramVec,
    keys: KeyCounters,
}

pub(crate) struct ModelMetrics {
    tokens_in_queue: Gauge,
    flex_tokens_in_queue: Gauge,
    ejected: Gauge,
    waiting: Gauge,
    in_flight: Gauge,
    outcomes: [Counter; Outcome::LABELS.len()],
    pub(crate) retries: Counter,
    time_to_first_token: Histogram,
    model: ModelKey,
    keys: KeyCounters,
    /// Those that have series. `None` once the Model is gone, when no more may be made.
    keys_seen: Mutex<Option<HashSet<KeyAndTier>>>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::default();
        let refusals = registry.counter(&catalogue::REFUSALS);
        for code in Refusal::EARLY_CODES {
            refusals.with_label_values(&[code]);
        }
        Self {
            tokens_in_queue: registry.gauge(&catalogue::TOKENS_IN_QUEUE),
            flex_tokens_in_queue: registry.gauge(&catalogue::FLEX_TOKENS_IN_QUEUE),
            ejected: registry.gauge(&catalogue::REPLICAS_EJECTED),
            waiting: registry.gauge(&catalogue::REQUESTS_WAITING),
            in_flight: registry.gauge(&catalogue::REQUESTS_IN_FLIGHT),
            requests: registry.counter(&catalogue::REQUESTS),
            refusals,
            retries: registry.counter(&catalogue::RETRIES),
            time_to_first_token: registry.histogram(&catalogue::TIME_TO_FIRST_TOKEN),
            keys: KeyCounters {
                requests: registry.counter(&catalogue::KEY_REQUESTS),
                tokens: registry.counter(&catalogue::KEY_TOKENS),
                wait: registry.counter(&catalogue::KEY_WAIT),
            },
            registry,
        }
    }

    pub(crate) fn count(&self, refusal: &Refusal) {
        self.refusals.with_label_values(&[refusal.status_and_code().1]).inc();
    }

    pub(crate) fn add_model(&self, key: &ModelKey) -> ModelMetrics {
        let labels @ [namespace, name] = [key.namespace.as_str(), &key.name];
        ModelMetrics {
            tokens_in_queue: self.tokens_in_queue.with_label_values(&labels),
            flex_tokens_in_queue: self.flex_tokens_in_queue.with_label_values(&labels),
            ejected: self.ejected.with_label_values(&labels),
            waiting: self.waiting.with_label_values(&labels),
            in_flight: self.in_flight.with_label_values(&labels),
            outcomes: Outcome::LABELS
                .map(|outcome| self.requests.with_label_values(&[namespace, name, outcome])),
            retries: self.retries.with_label_values(&labels),
            time_to_first_token: self.time_to_first_token.with_label_values(&labels),
            model: key.clone(),
            keys: self.keys.clone(),
            keys_seen: Mutex::new(Some(HashSet::new())),
        }
    }

    pub(crate) fn remove_model(&self, key: &ModelKey, metrics: &ModelMetrics) {
        let seen = metrics.keys_seen.lock().unwrap_or_else(PoisonError::into_inner).take();
        seen.iter().flatten().for_each(|caller| self.keys.remove(key, caller));
        let labels @ [namespace, name] = [key.namespace.as_str(), &key.name];
        for gauge in [
            &self.tokens_in_queue,
            &self.flex_tokens_in_queue,
            &self.ejected,
            &self.waiting,
            &self.in_flight,
        ] {
            let _ = gauge.remove_label_values(&labels);
        }
        for outcome in Outcome::LABELS {
            let _ = self.requests.remove_label_values(&[namespace, name, outcome]);
        }
        let _ = self.retries.remove_label_values(&labels);
        let _ = self.time_to_first_token.remove_label_values(&labels);
    }

    pub(crate) fn render(&self) -> String {
        self.registry.render()
    }
}

impl ModelMetrics {
    pub(crate) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].inc();
    }

    pub(crate) fn count_key(&self, name: Option<Arc<str>>, tier: Tier, usage: KeyUsage) {
        if let Some(seen) = &mut *self.keys_seen.lock().unwrap_or_else(PoisonError::into_inner) {
            let caller = (name, tier);
            self.keys.add(&self.model, &caller, usage);
            seen.insert(caller);
        }
    }

    pub(crate) fn time_first_token(&self, tier: Tier, took: Duration) {
        if tier != Tier::Flex {
            self.time_to_first_token.observe(took.as_secs_f64());
        }
    }

    pub(crate) fn show(&self, load: HeldLoad, ejected: usize) {
        let flex = load.flex.unwrap_or_default().waiting;
        self.flex_tokens_in_queue.set(flex.prefill_tokens + flex.decode_tokens);
        self.ejected.set(ejected as f64);
        self.tokens_in_queue.set(load.tokens_in_queue());
        self.waiting.set(load.requests_waiting);
        self.in_flight.set(load.requests_in_flight);
    }
}

impl KeyCounters {
    fn add(&self, model: &ModelKey, caller: &KeyAndTier, usage: KeyUsage) {
        let labels @ [namespace, name, key, tier] = key_labels(model, caller);
        self.requests.with_label_values(&labels).inc();
        self.wait.with_label_values(&labels).inc_by(usage.wait.as_secs_f64());
        for (kind, tokens) in TOKEN_KINDS.into_iter().zip(usage.tokens) {
            self.tokens
                .with_label_values(&[namespace, name, key, tier, kind])
                .inc_by(tokens as f64);
        }
    }

    fn remove(&self, model: &ModelKey, caller: &KeyAndTier) {
        let labels @ [namespace, name, key, tier] = key_labels(model, caller);
        let _ = self.requests.remove_label_values(&labels);
        let _ = self.wait.remove_label_values(&labels);
        for kind in TOKEN_KINDS {
            let _ = self.tokens.remove_label_values(&[namespace, name, key, tier, kind]);
        }
    }
}

fn key_labels<'a>(model: &'a ModelKey, (name, tier): &'a KeyAndTier) -> [&'a str; 4] {
    [&model.namespace, &model.name, name.as_deref().unwrap_or(UNNAMED_KEY), tier.name()]
}
