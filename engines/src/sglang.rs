//! SGLang. The table has its main families; it has many more, most of them tied to a feature.
//!
//! Its counters of requests and their tokens move when a request ends, and its gauges at each
//! prefill and every 40th decode step. Work is read from the series that move with every step.

use serde_json::Value;
use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::adapter::{Sizes, SizesRoute, size};
use crate::averages::Averages;
use crate::interval::{Interval, Read, counter_set, ratio, side_by_side};
use crate::launch::ServedNames;
use crate::names::{Dialect, Retired};
use crate::row::{Labels, Row, counters, expand, gauges, histograms};
use crate::{Definition, Launch, Scrape};

const RUNNING: &str = "sglang:num_running_reqs";
const WAITING: &str = "sglang:num_queue_reqs";
/// Tensor- and pipeline-parallel ranks repeat a series, and `priority` splits it beside its total.
const COPIES: &[&str] = &["tp_rank", "pp_rank", "moe_ep_rank", "priority"];
/// Below this share of a second, the scheduler has only answered probes.
const IDLE_SHARE: f64 = 0.01;

pub(crate) const DEFINITION: Definition = Definition {
    name: "sglang",
    dialect,
    request_gauges: &[RUNNING, WAITING],
    first_token_histogram: Some("sglang:time_to_first_token_seconds"),
    sizes: Some(SizesRoute { path: "/server_info", read: sizes }),
    launch: Launch {
        command: &["python3", "-m", "sglang.launch_server"],
        // Or each probe would generate a token, and the Model would never look idle.
        env: &[("SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION", "false")],
        uses_pytorch: true,
        metrics_flag: Some("--enable-metrics"),
        gpu_image: "docker.io/lmsysorg/sglang:v1.0.1",
        hub_flag: "--model-path",
        path_flag: "--model-path",
        served_names: ServedNames::First("--served-model-name"),
        parallel_flags: &[
            "--tp-size",
            "--tp",
            "--tensor-parallel-size",
            "--dp-size",
            "--dp",
            "--data-parallel-size",
            "--pp-size",
            "--pipeline-parallel-size",
        ],
        ..Launch::USUAL
    },
    admits: false,
};

const PREFIX: &str = "sglang:";
const SCHEDULER_LABELS: &str =
    "model_name engine_type tp_rank pp_rank moe_ep_rank dp_rank priority";
const PER_REQUEST: Labels = Labels::Only("model_name engine_type priority is_streaming");

const ROWS: &[Row] = &[
    gauges("num_running_reqs num_queue_reqs").needed_for_scaling(),
    gauges("token_usage cache_hit_rate").ratio(),
    gauges(
        "num_used_tokens max_total_num_tokens kv_available_tokens kv_evictable_tokens
         kv_used_tokens decode_sum_seq_lens gen_throughput context_len",
    ),
    gauges("startup_time_seconds").by("phase"),
    gauges(
        "new_token_ratio num_paused_reqs num_retracted_reqs mamba_usage mamba_used_tokens
         mamba_available_tokens hicache_host_total_tokens hicache_host_used_tokens",
    )
    .opt_in(),
    counters("prompt_tokens_total generation_tokens_total")
        .labelled(PER_REQUEST)
        .needed_for_scaling(),
    counters("num_requests_total num_aborted_requests_total").labelled(PER_REQUEST),
    counters("cached_tokens_total").by("cache_source"),
    counters("realtime_tokens_total cuda_graph_passes_total").by("mode"),
    counters("scheduler_idle_seconds_total"),
    counters("scheduler_stage_seconds_total").by("category forward_overlap"),
    counters("evicted_tokens_total").labelled(Labels::Any),
    counters("backuped_tokens_total load_back_tokens_total").labelled(Labels::Any).opt_in(),
    counters(
        "num_retracted_requests_total num_retracted_input_tokens_total
         num_retracted_output_tokens_total",
    ),
    histograms(
        "time_to_first_token_seconds inter_token_latency_seconds e2e_request_latency_seconds
         request_time_per_output_token_seconds prompt_tokens_histogram
         uncached_prompt_tokens_histogram generation_tokens_histogram",
    )
    .labelled(PER_REQUEST),
    histograms("queue_time_seconds"),
    histograms("per_stage_req_latency_seconds").by("stage"),
];

const RETIRED: &[Retired] = &[
    // Two metrics could be its successor, so this is not a certain rename.
    Retired::replaced("sglang:time_per_output_token_seconds", "sglang:inter_token_latency_seconds"),
    Retired::replaced("sglang:engine_startup_time", "sglang:startup_time_seconds"),
    Retired::replaced("sglang:engine_load_weights_time", "sglang:startup_time_seconds"),
];

fn dialect() -> Dialect {
    Dialect {
        title: "SGLang",
        prefix: PREFIX,
        metrics: expand(PREFIX, SCHEDULER_LABELS, ROWS.iter().map(|row| row.lazily())),
        retired: RETIRED.to_vec(),
        partial: true,
        ..Dialect::default()
    }
}

counter_set! { |scrape|
    computed: step_tokens(scrape, "prefill_compute"),
    cached: step_tokens(scrape, "prefill_cache"),
    decoded: step_tokens(scrape, "decode"),
    // Despite its name, it counts the steps that use no graph too.
    steps: scheduler(scrape, "sglang:cuda_graph_passes_total"),
    loop_seconds: scheduler(scrape, "sglang:scheduler_stage_seconds_total"),
    idle_seconds: scheduler(scrape, "sglang:scheduler_idle_seconds_total"),
    finished: scrape.total("sglang:num_requests_total"),
    aborted: scrape.total("sglang:num_aborted_requests_total"),
    ended_prompt: scrape.total("sglang:prompt_tokens_total"),
    ended_cached: scrape.total("sglang:cached_tokens_total"),
    ended_generated: scrape.total("sglang:generation_tokens_total"),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    averages: Averages,
    /// Of the last second or so. The scheduler publishes its time that often, not at each scrape.
    busy_share: Option<f64>,
}

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Interval { gain, total, seconds, .. } = interval;
        let idle_share = ratio(gain.idle_seconds, gain.loop_seconds);
        self.busy_share = idle_share.map(|idle| (1.0 - idle).max(0.0)).or(self.busy_share);
        let usage = scrape.fraction("sglang:token_usage");
        let mut now = Reading {
            requests_running: scheduler(scrape, RUNNING).unwrap_or(0.0),
            requests_waiting: scheduler(scrape, WAITING).unwrap_or(0.0),
            token_capacity: token_capacity(scrape, usage).or(interval.before.token_capacity),
            kv_cache_usage: usage,
            ..Reading::default()
        };
        // With nothing running, the other gauges keep their last values for up to 30 s.
        let has_rested = gain.steps == 0.0 && self.busy_share.is_some_and(|s| s < IDLE_SHARE);
        if has_rested && now.requests_running == 0.0 {
            (now.requests_waiting, now.kv_cache_usage) = (0.0, usage.map(|_| 0.0));
        }
        let busy_seconds = match self.busy_share {
            Some(share) => share * seconds,
            None => interval.sampled_busy_seconds(&now),
        };
        self.averages.add_prompts(gain.ended_prompt, gain.finished);
        self.averages.add_outputs(gain.ended_generated, gain.finished);
        let (prompt, cached, generated) = if total.computed > 0.0 {
            (gain.computed, gain.cached, gain.decoded)
        } else {
            // Older versions count no tokens by the step, but tell their rate while they decode.
            let rate = scheduler(scrape, "sglang:gen_throughput").filter(|_| *seconds > 0.0);
            let decoding = if now.requests_running > 0.0 { *seconds } else { 0.0 };
            let generated = rate.map_or(gain.ended_generated, |rate| rate * decoding);
            (gain.ended_prompt - gain.ended_cached, gain.ended_cached, generated)
        };
        self.averages.add_hits(cached, prompt + cached);
        let counts_requests = total.finished > 0.0 || total.ended_prompt == 0.0;
        now.served = TokenCounters {
            prompt_tokens: prompt,
            cached_prompt_tokens: Some(cached),
            generated_tokens: generated,
            requests_finished: counts_requests.then_some(gain.finished + gain.aborted),
            requests_aborted: counts_requests.then_some(gain.aborted),
            requests_corrupted: None,
        };
        let context = (scheduler(scrape, "sglang:decode_sum_seq_lens").filter(|sum| *sum > 0.0))
            .or_else(|| scheduler(scrape, "sglang:num_used_tokens"));
        let batch = interval.batch_size(&now);
        now.cost = Some(CostCounters {
            steps: if total.steps > 0.0 { gain.steps } else { generated / batch },
            busy_seconds,
            context_tokens: generated * self.averages.context(context, now.requests_running),
        });
        let embeds = total.ended_prompt > 0.0 && total.ended_generated + total.decoded == 0.0;
        side_by_side(self.averages.complete(now, !embeds, interval), interval.sizes.engines)
    }
}

fn scheduler(scrape: &impl Scrape, name: &'static str) -> Option<f64> {
    scrape.total_over_ranks(name, None, COPIES)
}

fn step_tokens(scrape: &impl Scrape, mode: &'static str) -> Option<f64> {
    scrape.total_over_ranks("sglang:realtime_tokens_total", Some(("mode", mode)), COPIES)
}

/// Older versions show it only through the usage, which is rounded to two places.
fn token_capacity(scrape: &impl Scrape, usage: Option<f64>) -> Option<f64> {
    let from_usage = || {
        let usage = usage.filter(|usage| *usage >= 0.05)?;
        Some((scheduler(scrape, "sglang:num_used_tokens")? / usage).round())
    };
    let tokens = scheduler(scrape, "sglang:max_total_num_tokens").or_else(from_usage);
    tokens.filter(|tokens| *tokens > 0.0)
}

fn sizes(info: &Value) -> Option<Sizes> {
    Some(Sizes {
        token_capacity: None,
        engines: info["internal_states"].as_array().map_or(1, Vec::len),
        batch_token_budget: size(&info["chunked_prefill_size"])
            .or_else(|| size(&info["max_prefill_tokens"])),
        max_sequences: size(&info["internal_states"][0]["effective_max_running_requests_per_dp"]),
    })
}
