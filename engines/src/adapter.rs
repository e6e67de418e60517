//! Makes a [`Reading`] of each scrape that has passed its engine's contract.

use std::num::NonZeroU32;

use serde_json::Value;
use weir_metrics::Reading;

use crate::tracker::Tracker;
use crate::{Engine, Scrape, llamacpp, sglang, tei, tgi, vllm, weir};

/// What a waiting request counts as, in tokens, until the engine reports the lengths of real
/// ones. llama.cpp never does.
#[derive(Clone, Copy, Debug)]
pub struct AssumedLengths {
    pub prompt: u32,
    pub output: u32,
}

impl Default for AssumedLengths {
    fn default() -> Self {
        Self { prompt: 256, output: 256 }
    }
}

/// What one step may hold, for each data-parallel engine, where the engine itself does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_sequences: Option<NonZeroU32>,
    pub batch_tokens: Option<NonZeroU32>,
}

/// A JSON route that tells what the metrics leave out.
pub(crate) struct SizesRoute {
    pub path: &'static str,
    pub read: fn(&Value) -> Option<Sizes>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sizes {
    pub token_capacity: Option<f64>,
    pub batch_token_budget: Option<f64>,
    pub max_sequences: Option<f64>,
    /// Data-parallel ones, each with those limits.
    pub engines: usize,
}

impl Sizes {
    fn or(self, limits: Limits) -> Self {
        let number = |limit: Option<NonZeroU32>| limit.map(|limit| limit.get().into());
        Self {
            batch_token_budget: self.batch_token_budget.or(number(limits.batch_tokens)),
            max_sequences: self.max_sequences.or(number(limits.max_sequences)),
            ..self
        }
    }
}

/// Follows one replica from scrape to scrape.
///
/// The counters in its readings move when the work is done, as nearly as the engine's metrics
/// allow, and go on across a restart. They fall only to undo a leap that the engine took back.
#[derive(Clone)]
pub struct Adapter {
    engine: Engine,
    assumed: AssumedLengths,
    limits: Limits,
    sizes: Sizes,
    tracker: AnyTracker,
}

#[derive(Clone)]
enum AnyTracker {
    Vllm(Box<Tracker<vllm::Reader>>),
    Sglang(Box<Tracker<sglang::Reader>>),
    Tgi(Box<Tracker<tgi::Reader>>),
    Tei(Box<Tracker<tei::Reader>>),
    LlamaCpp(Box<Tracker<llamacpp::Reader>>),
    Weir(Box<Tracker<weir::Reader>>),
}

impl Adapter {
    pub fn new(engine: Engine, assumed: AssumedLengths) -> Self {
        let tracker = match engine {
            Engine::Vllm => AnyTracker::Vllm(Box::default()),
            Engine::Sglang => AnyTracker::Sglang(Box::default()),
            Engine::Tgi => AnyTracker::Tgi(Box::default()),
            Engine::Tei => AnyTracker::Tei(Box::default()),
            Engine::LlamaCpp => AnyTracker::LlamaCpp(Box::default()),
            Engine::Weir => AnyTracker::Weir(Box::default()),
        };
        Self { engine, assumed, limits: Limits::default(), sizes: Sizes::default(), tracker }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, sizes: self.sizes.or(limits), ..self }
    }

    /// `now_seconds` is when the scrape was taken, on any steady clock.
    pub fn read(&mut self, scrape: &impl Scrape, now_seconds: f64) -> Reading {
        let (assumed, sizes) = (self.assumed, &self.sizes);
        match &mut self.tracker {
            AnyTracker::Vllm(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
            AnyTracker::Sglang(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
            AnyTracker::Tgi(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
            AnyTracker::Tei(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
            AnyTracker::LlamaCpp(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
            AnyTracker::Weir(tracker) => tracker.read(scrape, now_seconds, assumed, sizes),
        }
    }

    /// Whether both request gauges are there and zero, whatever else the scrape has broken.
    /// The rollout that fixes a contract must not wait out every drain.
    pub fn says_idle(&self, scrape: &impl Scrape) -> bool {
        let gauges = self.engine.definition().request_gauges;
        !gauges.is_empty() && gauges.iter().all(|name| scrape.total(name) == Some(0.0))
    }

    /// Where the engine tells the sizes that its metrics leave out.
    pub fn sizes_path(&self) -> Option<&'static str> {
        self.engine.definition().sizes.as_ref().map(|route| route.path)
    }

    /// Takes the answer from [`Self::sizes_path`]. One that cannot be read leaves them unknown.
    pub fn learn_sizes(&mut self, body: &[u8]) {
        let route = self.engine.definition().sizes.as_ref();
        let sizes = route.and_then(|route| (route.read)(&serde_json::from_slice(body).ok()?));
        self.sizes = sizes.unwrap_or_default().or(self.limits);
    }
}

/// A size in a JSON answer. Engines write -1 or `null` for none.
pub(crate) fn size(value: &Value) -> Option<f64> {
    value.as_f64().filter(|size| (1.0..1e15).contains(size))
}
