//! Estimates tokens for an engine that counts requests: how many wait, times the recent mean
//! length of those that it has served.

use std::collections::BTreeMap;

use serde_json::Value;
use weir_metrics::exposition::Exposition;
use weir_metrics::{Reading, TokenCounters};

use super::recent_mean::RecentMean;
use super::{AssumedLengths, fraction, total};

/// As in the estimate of Weir's own engine.
const REQUESTS_REMEMBERED: f64 = 100.0;
/// Long enough to smooth llama.cpp, which counts a request's tokens only as it ends.
const STEPS_REMEMBERED: f64 = 500.0;

/// Where one engine keeps each number. An empty name stands for one that it lacks.
pub(super) struct Table {
    pub running: &'static str,
    pub waiting: &'static str,
    /// If several series repeat one engine's gauges, the label that tells engines apart.
    pub engine_label: Option<&'static str>,
    pub prompt_tokens: &'static str,
    pub generated_tokens: &'static str,
    pub finished: &'static str,
    pub corrupted: &'static str,
    /// Histograms of tokens per request.
    pub prompt_lengths: &'static str,
    pub output_lengths: &'static str,
    /// A count of steps, and the counters that add up to the tokens in them.
    pub steps: &'static str,
    pub step_tokens: &'static [&'static str],
    /// A histogram of requests per step, for an engine with no gauge of running requests.
    pub step_requests: &'static str,
    pub capacity: fn(&View<'_>) -> Option<f64>,
    pub usage: fn(&View<'_>) -> Option<f64>,
    pub sizes: Option<SizesRoute>,
}

/// A JSON route that tells what the metrics leave out.
pub(super) struct SizesRoute {
    pub path: &'static str,
    pub read: fn(&Value) -> Option<Sizes>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub token_capacity: Option<f64>,
    pub batch_token_budget: Option<f64>,
    pub max_sequences: Option<f64>,
}

/// A scrape, seen as one engine.
pub(super) struct View<'a> {
    pub scrape: &'a Exposition<'a>,
    engine_label: Option<&'static str>,
}

impl View<'_> {
    /// A gauge that counts, added up over data-parallel engines but not over their copies.
    pub(super) fn gauge(&self, name: &str) -> Option<f64> {
        let sum = total(self.scrape, name)?;
        let Some(label) = self.engine_label else { return Some(sum) };
        let mut engines = BTreeMap::new();
        for sample in self.scrape.samples(name) {
            let largest = engines.entry(sample.label(label)).or_insert(0.0);
            *largest = sample.value.max(*largest);
        }
        Some(engines.values().sum())
    }

    pub(super) fn fraction(&self, name: &str) -> Option<f64> {
        fraction(self.scrape, name)
    }

    fn counter(&self, name: &str) -> Option<f64> {
        total(self.scrape, name)
    }

    /// Feeds a histogram to a mean, and returns how many observations are new.
    fn observe(&self, histogram: &str, mean: &mut RecentMean) -> f64 {
        let part = |suffix| self.counter(&format!("{histogram}_{suffix}"));
        part("sum").zip(part("count")).map_or(0.0, |(sum, count)| mean.update(sum, count))
    }
}

pub(super) struct Estimator {
    table: &'static Table,
    assumed: AssumedLengths,
    sizes: Sizes,
    /// Older SGLang shows its capacity only while it is busy.
    last_capacity: Option<f64>,
    prompt_length: RecentMean,
    output_length: RecentMean,
    step_tokens: RecentMean,
    step_requests: RecentMean,
}

impl Estimator {
    pub(super) fn new(table: &'static Table, assumed: AssumedLengths) -> Self {
        let generates = !table.generated_tokens.is_empty();
        Self {
            table,
            assumed: AssumedLengths {
                output: if generates { assumed.output } else { 0 },
                ..assumed
            },
            sizes: Sizes::default(),
            last_capacity: None,
            prompt_length: RecentMean::new(REQUESTS_REMEMBERED),
            output_length: RecentMean::new(REQUESTS_REMEMBERED),
            step_tokens: RecentMean::new(STEPS_REMEMBERED),
            step_requests: RecentMean::new(1.0),
        }
    }

    pub(super) fn request_gauges(&self) -> [&'static str; 2] {
        [self.table.running, self.table.waiting]
    }

    pub(super) fn sizes_path(&self) -> Option<&'static str> {
        self.table.sizes.as_ref().map(|route| route.path)
    }

    pub(super) fn learn_sizes(&mut self, body: &[u8]) {
        let answer = serde_json::from_slice(body).ok();
        let sizes =
            self.table.sizes.as_ref().zip(answer).and_then(|(route, answer)| (route.read)(&answer));
        self.sizes = sizes.unwrap_or_default();
    }

    /// The contract has passed, so a needed series is absent only before the engine's first use.
    pub(super) fn read(&mut self, scrape: &Exposition<'_>) -> Reading {
        let table = self.table;
        let view = View { scrape, engine_label: table.engine_label };
        view.observe(table.prompt_lengths, &mut self.prompt_length);
        view.observe(table.output_lengths, &mut self.output_length);
        let prompt_length = self.prompt_length.get().unwrap_or(self.assumed.prompt.into());
        let output_length = self.output_length.get().unwrap_or(self.assumed.output.into());
        self.last_capacity =
            (table.capacity)(&view).filter(|tokens| tokens.is_normal()).or(self.last_capacity);

        let waiting = view.gauge(table.waiting).unwrap_or_default();
        let running = self.running(&view);
        let finished = view.counter(table.finished);
        let served = |counter, length: f64| {
            view.counter(counter).unwrap_or(finished.unwrap_or_default() * length)
        };
        Reading {
            prefill_tokens_in_queue: (waiting * prompt_length).round(),
            decode_tokens_in_queue: (waiting * output_length).round(),
            tokens_in_batch: self.tokens_in_batch(&view, running),
            requests_running: running,
            requests_waiting: waiting,
            token_capacity: self.last_capacity.or(self.sizes.token_capacity),
            kv_cache_usage: (table.usage)(&view).filter(|usage| (0.0..=1.0).contains(usage)),
            batch_token_budget: self.sizes.batch_token_budget,
            max_sequences: self.sizes.max_sequences,
            model_load_seconds: None,
            served: TokenCounters {
                prompt_tokens: served(table.prompt_tokens, prompt_length),
                generated_tokens: served(table.generated_tokens, output_length),
                requests_finished: finished,
                requests_aborted: None,
                requests_corrupted: view.counter(table.corrupted),
            },
            cost: None,
            estimated: true,
        }
    }

    fn running(&mut self, view: &View<'_>) -> f64 {
        let has_stepped = view.observe(self.table.step_requests, &mut self.step_requests) > 0.0;
        let per_step = self.step_requests.get().filter(|_| has_stepped).map(f64::ceil);
        view.gauge(self.table.running).or(per_step).unwrap_or_default()
    }

    /// Each running request adds at least one token to a step.
    fn tokens_in_batch(&mut self, view: &View<'_>, running: f64) -> f64 {
        let tokens: Option<f64> =
            self.table.step_tokens.iter().map(|name| view.counter(name)).sum();
        if let Some((tokens, steps)) = tokens.zip(view.counter(self.table.steps)) {
            self.step_tokens.update(tokens, steps);
        }
        let mean = self.step_tokens.get().filter(|_| running > 0.0);
        mean.unwrap_or_default().round().max(running)
    }
}
