//! The dashboard's content, in the order that an incident is worked: is the fleet keeping
//! up, what do clients see, is a replica full, is anything broken, and who sends the load.

use weir_metrics::catalogue::{Spec, engine, gateway, operator, sidecar};

use crate::panel::Axis::{Milliseconds, Number, Ratio, Seconds};
use crate::panel::{
    Axis, Chart, Panel, Query, Section, percentiles, quantile, query, rate, series,
};

pub(crate) fn sections() -> Vec<Section> {
    vec![
        Section { title: "Queue and scaling", panels: scaling() },
        Section { title: "Latency and traffic", panels: traffic() },
        Section { title: "Capacity and batching", panels: capacity() },
        Section { title: "Health", panels: health() },
        Section { title: "Who uses the fleet", panels: usage() },
    ]
}

// Both operator replicas export a Model's series around a change of leader, so those are
// combined with `max`, never `sum`.
fn scaling() -> Vec<Panel> {
    let queue = max_by("location", series(operator::TOKENS_IN_QUEUE));
    let ready = series(operator::REPLICAS).replace('}', r#", state="ready"}"#);
    let target = format!("max({}) * max({ready})", series(operator::TARGET_TOKENS_IN_QUEUE));
    let changes = format!("increase({}[$__rate_interval])", series(operator::SCALE_EVENTS));
    vec![
        lines(
            "Tokens in queue against target",
            "The fleet's queue, in all and by where it waits. The target is that of one replica times the ready ones.",
            Number,
            [query("total", format!("sum({})", queue.promql)), query("target", target), queue],
        ),
        lines(
            "Replicas",
            "Desired above ready for longer than a cold start means that pods cannot be placed or are failing.",
            Number,
            [
                max("desired", operator::DESIRED_REPLICAS),
                max_by("state", series(operator::REPLICAS)),
            ],
        ),
        lines(
            "Why it scaled",
            "Changes of size by reason. `weir status` gives each decision's numbers.",
            Number,
            [max_by("reason", format!("round({changes})"))],
        ),
    ]
}

fn traffic() -> Vec<Panel> {
    vec![
        lines(
            "Time to first token",
            "The gateway's figure is what clients see: it includes the time that a request was held.",
            Seconds,
            [
                quantile("gateway p95", 0.95, gateway::TIME_TO_FIRST_TOKEN),
                quantile("gateway p50", 0.5, gateway::TIME_TO_FIRST_TOKEN),
                quantile("engine p95", 0.95, engine::TIME_TO_FIRST_TOKEN),
            ],
        ),
        lines(
            "Attainment against objective",
            "The share of requests that met the objective, over about six hours. Below the target, the condition ObjectiveMet says whether more replicas could help. Empty without an objective.",
            Ratio,
            [max("attainment", operator::ATTAINMENT), max("target", operator::TARGET_ATTAINMENT)],
        ),
        lines(
            "Time between tokens",
            "Rises with the size of a step. Lower --max-num-batched-tokens to trade throughput for it.",
            Seconds,
            percentiles(engine::INTER_TOKEN_LATENCY),
        ),
        lines(
            "Tokens per second",
            "Work served. Flat while the queue grows means that the replicas are full.",
            Number,
            [
                per_second("prompt", engine::PROMPT_TOKENS),
                per_second("from the prefix cache", engine::PROMPT_TOKENS_CACHED),
                per_second("generated", engine::GENERATION_TOKENS),
            ],
        ),
        lines(
            "Requests",
            "Where the open requests are.",
            Number,
            [
                sum("held by gateways", gateway::REQUESTS_WAITING),
                sum("waiting in engines", engine::REQUESTS_WAITING),
                sum("running", engine::REQUESTS_RUNNING),
            ],
        ),
        lines(
            "Requests ended per second",
            "As the gateway saw them. Retries follow a replica that failed before its first byte.",
            Number,
            [sum_by("outcome", rate(gateway::REQUESTS)), per_second("retries", gateway::RETRIES)],
        ),
        lines(
            "Prefill time per token",
            "The price of a prompt token. A rise with no change of traffic points to the hardware.",
            Milliseconds,
            percentiles(engine::TIME_PER_PREFILL_TOKEN),
        ),
    ]
}

fn capacity() -> Vec<Panel> {
    vec![
        lines(
            "Tokens in queue by replica",
            "One replica far above the others has traffic that does not come through the gateway.",
            Number,
            [sum_by("pod", series(engine::TOKENS_IN_QUEUE))],
        ),
        lines(
            "Tokens in batch against budget",
            "At the budget, prompts wait for compute. Below it with a queue, KV or sequences ran out.",
            Number,
            [sum("in batch", engine::TOKENS_IN_BATCH), sum("budget", engine::BATCH_TOKEN_BUDGET)],
        ),
        lines(
            "KV cache against capacity",
            "Tokens held by running requests. Preemption starts when one replica's cache is full.",
            Number,
            [
                query(
                    "in use",
                    format!(
                        "sum({} * {})",
                        series(engine::KV_CACHE_USAGE),
                        series(engine::TOKEN_CAPACITY)
                    ),
                ),
                sum("capacity", engine::TOKEN_CAPACITY),
            ],
        ),
        heatmap(
            "Sequences per step",
            "Mostly 1 under load means that replicas are paid for and not filled.",
            engine::BATCH_NEXT_SIZE,
        ),
        heatmap(
            "Tokens per step",
            "Small steps are decoding; those at the budget are prefilling.",
            engine::BATCH_NEXT_TOKENS,
        ),
        heatmap(
            "Input length",
            "A shift here explains a change of cost at the same request rate.",
            engine::REQUEST_INPUT_LENGTH,
        ),
        lines(
            "Evictions per second",
            "Evicted tokens are computed twice. If this lasts, enlarge the cache or lower --max-num-seqs.",
            Number,
            [
                per_second("tokens", engine::TOKENS_EVICTED),
                per_second("requests", engine::REQUESTS_EVICTED),
            ],
        ),
        lines(
            "Engine queue by phase",
            "Prompt tokens waiting, and the tokens that those requests are expected to generate.",
            Number,
            [sum_by("phase", series(engine::TOKENS_IN_QUEUE_BY_PHASE))],
        ),
        lines(
            "Busy time by replica",
            "One stream keeps a replica busy, so this shows idleness, not how full it is.",
            Ratio,
            [sum_by("pod", rate(engine::BUSY_SECONDS))],
        ),
    ]
}

fn health() -> Vec<Panel> {
    vec![
        lines(
            "Cold start and load time",
            "The gap between the two is scheduling, image pull and download.",
            Seconds,
            [
                max("pod creation to Ready", operator::COLD_START),
                max("loading the weights", engine::MODEL_LOAD_TIME),
            ],
        ),
        lines(
            "Corrupted requests per second",
            "NaN in the logits. On one replica, suspect its GPU; on all, the checkpoint or its dtype.",
            Number,
            [sum_by("pod", rate(engine::REQUESTS_CORRUPTED))],
        ),
        lines(
            "Ejected replicas",
            "They fail requests that their peers serve. The Model's Degraded condition names one.",
            Number,
            [max("ejected", gateway::REPLICAS_EJECTED)],
        ),
        lines(
            "Metric contract faults",
            "A fault in what scaling needs stops the fleet from shrinking. The Model's conditions name the metric.",
            Number,
            [max_by("breaks", series(sidecar::CONTRACT_FAULTS))],
        ),
    ]
}

fn usage() -> Vec<Panel> {
    let by_key = |counter| format!("sum by (key, tier) ({})", rate(counter));
    let legend = "{{key}} ({{tier}})";
    let requests = by_key(gateway::KEY_REQUESTS);
    vec![
        lines(
            "Tokens per second by key",
            "Prompt and output tokens, by the name of the API key and by tier.",
            Number,
            [query(legend, by_key(gateway::KEY_TOKENS))],
        ),
        lines(
            "Requests per second by key",
            "Keys without a name, and all requests where there are no keys, count as unnamed.",
            Number,
            [query(legend, requests.clone())],
        ),
        lines(
            "Mean wait in the gateway by key",
            "A key that waits while the others do not asks for more than its share, or is flex.",
            Seconds,
            [query(legend, format!("{} / {requests}", by_key(gateway::KEY_WAIT)))],
        ),
    ]
}

fn lines(
    title: &'static str,
    description: &'static str,
    axis: Axis,
    queries: impl Into<Vec<Query>>,
) -> Panel {
    Panel { title, description, axis, chart: Chart::Lines(queries.into()) }
}

fn heatmap(title: &'static str, description: &'static str, histogram: Spec) -> Panel {
    Panel { title, description, axis: Number, chart: Chart::Heatmap(histogram) }
}

fn sum(legend: &str, gauge: Spec) -> Query {
    query(legend, format!("sum({})", series(gauge)))
}

fn max(legend: &str, gauge: Spec) -> Query {
    query(legend, format!("max({})", series(gauge)))
}

fn per_second(legend: &str, counter: Spec) -> Query {
    query(legend, format!("sum({})", rate(counter)))
}

fn sum_by(label: &str, promql: String) -> Query {
    query(&["{{", label, "}}"].concat(), format!("sum by ({label}) ({promql})"))
}

fn max_by(label: &str, promql: String) -> Query {
    query(&["{{", label, "}}"].concat(), format!("max by ({label}) ({promql})"))
}
