//! Weir's own engine, which exports each number as it is. The names are those of all Weir's
//! processes, from the catalogue that `dashboards/schema.json` is written from.

use weir_metrics::catalogue::{self, Kind, Spec, Unit, engine};
use weir_metrics::exposition::MetricType;
use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::interval::{Interval, Read, counter_set};
use crate::launch::values;
use crate::names::{Dialect, Known, Presence, Retired};
use crate::{Definition, Launch, Replica, Scrape};

pub(crate) const DEFINITION: Definition = Definition {
    name: "weir",
    dialect,
    request_gauges: &[engine::REQUESTS_RUNNING.name, engine::REQUESTS_WAITING.name],
    first_token_histogram: Some(engine::TIME_TO_FIRST_TOKEN.name),
    sizes: None,
    launch: Launch {
        drains_itself: true,
        has_weir_images: true,
        cpu_image: "weir-engine",
        gpu_image: "weir-engine-cuda",
        cpu_args: &["--device", "cpu"],
        // `auto` would fall back to the CPU in silence.
        gpu_args: &["--device", "cuda"],
        refusal,
        ..Launch::USUAL
    },
    admits: true,
};

fn refusal(replica: &Replica<'_>) -> Option<&'static str> {
    let off_the_gpu = values(replica.args, "--device").iter().any(|device| *device != "cuda");
    match replica.gpus {
        2.. => Some("Weir's engine uses one GPU per replica; for more, set engine.type: VLLM"),
        1 if off_the_gpu => Some(
            "a replica that holds a GPU must use it: remove --device from engine.args, or gpus",
        ),
        _ => None,
    }
}

fn dialect() -> Dialect {
    let processes = [
        (catalogue::engine::ALL, Presence::Always),
        (catalogue::sidecar::ALL, Presence::Elsewhere("Weir's sidecar")),
        (catalogue::gateway::ALL, Presence::Elsewhere("Weir's gateway")),
        (catalogue::operator::ALL, Presence::Elsewhere("Weir's operator")),
    ];
    let specs = || {
        processes.iter().flat_map(|(specs, presence)| specs.iter().map(|spec| (spec, *presence)))
    };
    let renames =
        |spec: &'static Spec| spec.former_names.iter().map(|old| Retired::renamed(old, spec.name));
    Dialect {
        title: "Weir",
        prefix: "vllm:",
        metrics: specs().map(|(spec, presence)| known(spec, presence)).collect(),
        retired: specs().flat_map(|(spec, _)| renames(spec)).collect(),
        ..Dialect::default()
    }
}

fn known(spec: &Spec, presence: Presence) -> Known {
    Known {
        name: spec.name.to_owned(),
        kind: match spec.kind {
            Kind::Gauge => MetricType::Gauge,
            Kind::Counter => MetricType::Counter,
            Kind::Histogram => MetricType::Histogram,
        },
        labels: Some(spec.labels.to_vec()),
        presence,
        is_ratio: spec.unit == Unit::Ratio,
        needed_for_scaling: spec.needed_for_scaling,
    }
}

counter_set! { |scrape|
    prompt: scrape.total(engine::PROMPT_TOKENS.name),
    cached: scrape.total(engine::PROMPT_TOKENS_CACHED.name),
    generated: scrape.total(engine::GENERATION_TOKENS.name),
    finished: scrape.total(engine::REQUESTS_FINISHED.name),
    aborted: scrape.total_where(engine::REQUESTS_FINISHED.name, "finished_reason", "abort"),
    corrupted: scrape.total(engine::REQUESTS_CORRUPTED.name),
    steps: scrape.total(engine::STEPS.name),
    busy_seconds: scrape.total(engine::BUSY_SECONDS.name),
    context_tokens: scrape.total(engine::CONTEXT_TOKENS.name),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader;

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Counters { steps, busy_seconds, context_tokens, .. } = interval.gain;
        let gain = &interval.gain;
        let has = |name| scrape.total(name).is_some();
        let counts_requests = has(engine::REQUESTS_FINISHED.name);
        let has_cost = has(engine::STEPS.name)
            && has(engine::BUSY_SECONDS.name)
            && has(engine::CONTEXT_TOKENS.name);

        // The total leads, so that a phase under an unknown name is not lost.
        let in_queue = scrape.total(engine::TOKENS_IN_QUEUE.name).unwrap_or(0.0);
        let decode = scrape.total_where(engine::TOKENS_IN_QUEUE_BY_PHASE.name, "phase", "decode");
        let decode = decode.unwrap_or(0.0).min(in_queue);
        Reading {
            prefill_tokens_in_queue: in_queue - decode,
            decode_tokens_in_queue: decode,
            tokens_in_batch: scrape.total(engine::TOKENS_IN_BATCH.name).unwrap_or(0.0),
            requests_running: scrape.total(engine::REQUESTS_RUNNING.name).unwrap_or(0.0),
            requests_waiting: scrape.total(engine::REQUESTS_WAITING.name).unwrap_or(0.0),
            token_capacity: scrape.total(engine::TOKEN_CAPACITY.name),
            kv_cache_usage: scrape.fraction(engine::KV_CACHE_USAGE.name),
            batch_token_budget: scrape.total(engine::BATCH_TOKEN_BUDGET.name),
            max_sequences: scrape.total(engine::MAX_SEQUENCES.name),
            model_load_seconds: scrape.total(engine::MODEL_LOAD_TIME.name),
            served: TokenCounters {
                prompt_tokens: gain.prompt - gain.cached,
                cached_prompt_tokens: Some(gain.cached),
                generated_tokens: gain.generated,
                requests_finished: counts_requests.then_some(gain.finished),
                requests_aborted: counts_requests.then_some(gain.aborted),
                requests_corrupted: has(engine::REQUESTS_CORRUPTED.name).then_some(gain.corrupted),
            },
            cost: has_cost.then_some(CostCounters { steps, busy_seconds, context_tokens }),
            estimated: false,
        }
    }
}
