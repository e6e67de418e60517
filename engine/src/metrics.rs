//! The engine's series. Every one exists from the first scrape.
//!
//! Counters and histograms are written as things happen. Gauges are copied from the queue at
//! each scrape, so none can outlive what it counted.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus::{Counter, Gauge, Histogram};
use weir_compute::BLOCK_TOKENS;
use weir_metrics::Registry;
use weir_metrics::catalogue::{Spec, engine as spec};

const ENGINE: &str = "0";

/// What is fixed once the model has loaded.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub(crate) load_time: Duration,
    /// Tokens that the KV cache holds; for an embedding model, those of one step.
    pub(crate) tokens: usize,
    /// A bound on the prefix cache's tokens that no request holds.
    pub(crate) idle_tokens: Option<usize>,
    pub(crate) step_tokens: usize,
    pub(crate) sequences: usize,
    pub(crate) context: usize,
    pub(crate) prefix_caching: bool,
    /// What attending to one earlier token costs, as a share of a pass through the weights.
    pub(crate) attention_share: f64,
    /// The device computes a step while the loop goes on.
    pub(crate) launch_returns_early: bool,
}

/// The queue at one moment. `running` and `waiting` count sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gauges {
    pub(crate) running: usize,
    pub(crate) waiting: usize,
    pub(crate) prefill_in_queue: usize,
    pub(crate) decode_in_queue: usize,
    pub(crate) tokens_in_batch: usize,
    pub(crate) kv_usage: f64,
}

impl Gauges {
    pub(crate) fn tokens_in_queue(&self) -> usize {
        self.prefill_in_queue + self.decode_in_queue
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running + self.waiting == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Stop,
    Length,
    Abort,
    Error,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Stop, Self::Length, Self::Abort, Self::Error];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Abort => "abort",
            Self::Error => "error",
        }
    }
}

/// One request's history, observed when it ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestRecord {
    pub(crate) arrived: Instant,
    pub(crate) first_step: Option<Instant>,
    pub(crate) first_token: Option<Instant>,
    pub(crate) prompt_tokens: usize,
    pub(crate) generated_tokens: usize,
    pub(crate) longest_choice: usize,
    /// The prefill tokens computed for it, and their share of the time of their steps.
    pub(crate) computed_tokens: usize,
    pub(crate) computing: Duration,
}

impl RequestRecord {
    pub(crate) fn new(arrived: Instant, prompt_tokens: usize) -> Self {
        Self {
            arrived,
            first_step: None,
            first_token: None,
            prompt_tokens,
            generated_tokens: 0,
            longest_choice: 0,
            computed_tokens: 0,
            computing: Duration::ZERO,
        }
    }

    pub(crate) fn charge_prefill(&mut self, tokens: usize, step_tokens: usize, step: Duration) {
        self.computed_tokens += tokens;
        self.computing += step.mul_f64(tokens as f64 / step_tokens as f64);
    }
}

type GaugeReader = (Gauge, fn(&Gauges) -> f64);

pub(crate) struct Metrics {
    registry: Registry,
    /// Locked for a whole scrape, so that two at once cannot mix their gauges.
    gauges: Mutex<[GaugeReader; 7]>,
    finished: [Counter; 4],
    pub(crate) refused_as_busy: Counter,
    pub(crate) refused_as_full: Counter,
    pub(crate) prompt_tokens: Counter,
    pub(crate) generated_tokens: Counter,
    pub(crate) corrupted_requests: Counter,
    pub(crate) evicted_requests: Counter,
    pub(crate) evicted_tokens: Counter,
    pub(crate) preemptions: Counter,
    pub(crate) cache_queries: Counter,
    pub(crate) cache_hits: Counter,
    pub(crate) cached_prompt_tokens: Counter,
    steps: Counter,
    busy_seconds: Counter,
    context_tokens: Counter,
    step_sequences: Histogram,
    step_tokens: [Histogram; 2],
    pub(crate) input_length: Histogram,
    pub(crate) params_max_tokens: Histogram,
    pub(crate) params_n: Histogram,
    pub(crate) inter_token_latency: Histogram,
    time_to_first_token: Histogram,
    time_per_prefill_token: Histogram,
    time_per_output_token: Histogram,
    latency: Histogram,
    queue_time: Histogram,
    inference_time: Histogram,
    prefill_time: Histogram,
    decode_time: Histogram,
    request_prompt_tokens: Histogram,
    request_generated_tokens: Histogram,
    request_longest_choice: Histogram,
}

impl Metrics {
    pub(crate) fn new(model: &str, capacity: Capacity) -> Self {
        let registry = Registry::default();
        let labels = [model, ENGINE];
        let counter = |spec| registry.counter(spec).with_label_values(&labels);
        let histogram = |spec| registry.histogram(spec).with_label_values(&labels);
        let lengths = |spec| {
            registry.histogram_up_to(spec, capacity.context as f64).with_label_values(&labels)
        };
        let finished = registry.counter(&spec::REQUESTS_FINISHED);
        let refused = registry.counter(&spec::ADMISSION_REJECTIONS);
        publish_capacity(&registry, model, capacity);
        Self {
            gauges: Mutex::new(gauge_readers(&registry, model)),
            finished: Outcome::ALL
                .map(|why| finished.with_label_values(&[model, ENGINE, why.as_str()])),
            refused_as_busy: refused.with_label_values(&[model, "busy"]),
            refused_as_full: refused.with_label_values(&[model, "queue_full"]),
            prompt_tokens: counter(&spec::PROMPT_TOKENS),
            generated_tokens: counter(&spec::GENERATION_TOKENS),
            corrupted_requests: counter(&spec::REQUESTS_CORRUPTED),
            evicted_requests: counter(&spec::REQUESTS_EVICTED),
            evicted_tokens: counter(&spec::TOKENS_EVICTED),
            preemptions: counter(&spec::PREEMPTIONS),
            cache_queries: counter(&spec::PREFIX_CACHE_QUERIES),
            cache_hits: counter(&spec::PREFIX_CACHE_HITS),
            cached_prompt_tokens: counter(&spec::PROMPT_TOKENS_CACHED),
            steps: counter(&spec::STEPS),
            busy_seconds: counter(&spec::BUSY_SECONDS),
            context_tokens: counter(&spec::CONTEXT_TOKENS),
            step_sequences: histogram(&spec::BATCH_NEXT_SIZE),
            step_tokens: [&spec::BATCH_NEXT_TOKENS, &spec::ITERATION_TOKENS].map(histogram),
            input_length: lengths(&spec::REQUEST_INPUT_LENGTH),
            params_max_tokens: lengths(&spec::REQUEST_PARAMS_MAX_TOKENS),
            params_n: histogram(&spec::REQUEST_PARAMS_N),
            inter_token_latency: histogram(&spec::INTER_TOKEN_LATENCY),
            time_to_first_token: histogram(&spec::TIME_TO_FIRST_TOKEN),
            time_per_prefill_token: histogram(&spec::TIME_PER_PREFILL_TOKEN),
            time_per_output_token: histogram(&spec::REQUEST_TIME_PER_OUTPUT_TOKEN),
            latency: histogram(&spec::REQUEST_LATENCY),
            queue_time: histogram(&spec::REQUEST_QUEUE_TIME),
            inference_time: histogram(&spec::REQUEST_INFERENCE_TIME),
            prefill_time: histogram(&spec::REQUEST_PREFILL_TIME),
            decode_time: histogram(&spec::REQUEST_DECODE_TIME),
            request_prompt_tokens: lengths(&spec::REQUEST_PROMPT_TOKENS),
            request_generated_tokens: lengths(&spec::REQUEST_GENERATION_TOKENS),
            request_longest_choice: lengths(&spec::REQUEST_MAX_GENERATION_TOKENS),
            registry,
        }
    }

    pub(crate) fn render(&self, now: &Gauges) -> String {
        let gauges = self.gauges.lock().unwrap_or_else(PoisonError::into_inner);
        gauges.iter().for_each(|(gauge, read)| gauge.set(read(now)));
        self.registry.render()
    }

    pub(crate) fn step(
        &self,
        sequences: usize,
        tokens: usize,
        context_tokens: usize,
        took: Duration,
    ) {
        self.steps.inc();
        self.busy_seconds.inc_by(took.as_secs_f64());
        self.context_tokens.inc_by(context_tokens as f64);
        self.step_sequences.observe(sequences as f64);
        self.step_tokens.iter().for_each(|histogram| histogram.observe(tokens as f64));
    }

    /// Observes a request's first output.
    pub(crate) fn first_token(&self, record: &RequestRecord, now: Instant) {
        let prefill = (now - record.first_step.unwrap_or(now)).as_secs_f64();
        self.time_to_first_token.observe((now - record.arrived).as_secs_f64());
        self.prefill_time.observe(prefill);
        let milliseconds = record.computing.as_secs_f64() * 1e3;
        self.time_per_prefill_token.observe(milliseconds / record.computed_tokens.max(1) as f64);
    }

    /// Observes a request's end. One that was aborted counts too: its wait and its tokens were real.
    pub(crate) fn finish(&self, record: &RequestRecord, outcome: Outcome, now: Instant) {
        let since = |start: Instant| (now - start).as_secs_f64();
        self.finished[outcome as usize].inc();
        self.latency.observe(since(record.arrived));
        self.queue_time.observe((record.first_step.unwrap_or(now) - record.arrived).as_secs_f64());
        self.request_prompt_tokens.observe(record.prompt_tokens as f64);
        self.request_generated_tokens.observe(record.generated_tokens as f64);
        self.request_longest_choice.observe(record.longest_choice as f64);
        if let Some(first_step) = record.first_step {
            self.inference_time.observe(since(first_step));
        }
        if let Some(decode) = record.first_token.map(since) {
            self.decode_time.observe(decode);
            if record.longest_choice > 1 {
                self.time_per_output_token.observe(decode / (record.longest_choice - 1) as f64);
            }
        }
    }
}

fn gauge_readers(registry: &Registry, model: &str) -> [GaugeReader; 7] {
    let gauge = |spec| registry.gauge(spec).with_label_values(&[model, ENGINE]);
    let by_phase = registry.gauge(&spec::TOKENS_IN_QUEUE_BY_PHASE);
    let phase = |phase| by_phase.with_label_values(&[model, ENGINE, phase]);
    [
        (gauge(&spec::REQUESTS_RUNNING), |now| now.running as f64),
        (gauge(&spec::REQUESTS_WAITING), |now| now.waiting as f64),
        (gauge(&spec::TOKENS_IN_QUEUE), |now| now.tokens_in_queue() as f64),
        (phase("prefill"), |now| now.prefill_in_queue as f64),
        (phase("decode"), |now| now.decode_in_queue as f64),
        (gauge(&spec::TOKENS_IN_BATCH), |now| now.tokens_in_batch as f64),
        (gauge(&spec::KV_CACHE_USAGE), |now| now.kv_usage),
    ]
}

fn publish_capacity(registry: &Registry, model: &str, capacity: Capacity) {
    let set =
        |spec: &Spec, value| registry.gauge(spec).with_label_values(&[model, ENGINE]).set(value);
    set(&spec::MODEL_LOAD_TIME, capacity.load_time.as_secs_f64());
    set(&spec::TOKEN_CAPACITY, capacity.tokens as f64);
    set(&spec::BATCH_TOKEN_BUDGET, capacity.step_tokens as f64);
    set(&spec::MAX_SEQUENCES, capacity.sequences as f64);
    let [block_size, blocks, tokens] =
        [BLOCK_TOKENS, capacity.tokens / BLOCK_TOKENS, capacity.tokens].map(|n| n.to_string());
    // Spelt as Python prints it, which is what readers of vLLM's label compare with.
    let caching = if capacity.prefix_caching { "True" } else { "False" };
    let labels = [ENGINE, &block_size, &blocks, &tokens, caching];
    registry.gauge(&spec::CACHE_CONFIG).with_label_values(&labels).set(1.0);
}
