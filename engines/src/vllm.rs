//! vLLM, and the router of its production stack, which shares its prefix.
//!
//! Its metrics move at the end of each step. A prompt counts whole, at its first token. Nothing
//! counts busy time, or a request whose client left.

use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::averages::Averages;
use crate::interval::{Interval, Read, counter_set, sharing_a_step, side_by_side};
use crate::launch::MemoryBound;
use crate::names::{Dialect, Presence, Retired};
use crate::row::{Labels, Row, counters, expand, gauges, histograms};
use crate::{Definition, Launch, Scrape};

const RUNNING: &str = "vllm:num_requests_running";
const WAITING: &str = "vllm:num_requests_waiting";
const FINISHED: &str = "vllm:request_success_total";
const CACHED: &str = "vllm:prompt_tokens_cached_total";
const CORRUPTED: &str = "vllm:corrupted_requests_total";
const TOKEN_GAPS: &str = "vllm:inter_token_latency_seconds_count";
const CACHE_CONFIG: &str = "vllm:cache_config_info";

pub(crate) const DEFINITION: Definition = Definition {
    name: "vllm",
    dialect,
    request_gauges: &[RUNNING, WAITING],
    first_token_histogram: Some("vllm:time_to_first_token_seconds"),
    sizes: None,
    launch: Launch {
        command: &["vllm", "serve"],
        uses_pytorch: true,
        cpu_image: "docker.io/vllm/vllm-openai-cpu:v0.35.0",
        gpu_image: "docker.io/vllm/vllm-openai:v0.35.0",
        parallel_flags: &[
            "--tensor-parallel-size",
            "-tp",
            "--data-parallel-size",
            "-dp",
            "--pipeline-parallel-size",
            "-pp",
        ],
        max_sequences_flag: Some("--max-num-seqs"),
        batch_tokens_flag: Some("--max-num-batched-tokens"),
        cpu_memory: Some(MemoryBound {
            variable: ("VLLM_CPU_KVCACHE_SPACE", "4"), // GiB
            flags: &["--kv-cache-memory-bytes", "--gpu-memory-utilization"],
        }),
        ..Launch::USUAL
    },
    admits: false,
};

const PREFIX: &str = "vllm:";

const ROWS: &[Row] = &[
    gauges("num_requests_running num_requests_waiting").needed_for_scaling(),
    gauges("num_requests_waiting_by_reason").by("reason"),
    gauges("num_requests_kv_fetch_by_stage").by("stage").opt_in(),
    gauges("kv_cache_usage_perc").ratio(),
    gauges("engine_sleep_state").by("sleep_state").opt_in(),
    gauges("cache_config_info").labelled(Labels::Any),
    gauges("lora_requests_info")
        .labelled(Labels::Only("max_lora waiting_lora_adapters running_lora_adapters"))
        .opt_in(),
    counters("prompt_tokens_total generation_tokens_total").needed_for_scaling(),
    counters("prompt_tokens_by_source_total prompt_tokens_cached_by_source_total").by("source"),
    counters("request_success_total").by("finished_reason"),
    counters("admission_rejections_total").labelled(Labels::Only("model_name reason")),
    counters("watermark_requests_total").by("status").opt_in(),
    counters(
        "prompt_tokens_cached_total num_preemptions_total
         prefix_cache_queries_total prefix_cache_hits_total",
    ),
    counters(
        "corrupted_requests_total mm_cache_queries_total mm_cache_hits_total
         external_prefix_cache_queries_total external_prefix_cache_hits_total
         estimated_flops_per_gpu_total estimated_read_bytes_per_gpu_total
         estimated_write_bytes_per_gpu_total spec_decode_num_drafts_total
         spec_decode_num_draft_tokens_total spec_decode_num_accepted_tokens_total
         spec_decode_num_verified_tokens_total",
    )
    .opt_in(),
    counters(
        "spec_decode_num_accepted_tokens_per_pos_total
         spec_decode_num_verified_tokens_per_pos_total",
    )
    .by("position")
    .opt_in(),
    histograms(
        "time_to_first_token_seconds inter_token_latency_seconds e2e_request_latency_seconds
         request_time_per_output_token_seconds request_queue_time_seconds
         request_inference_time_seconds request_prefill_time_seconds request_decode_time_seconds
         request_prompt_tokens request_generation_tokens request_max_num_generation_tokens
         request_params_max_tokens request_params_n request_prefill_kv_computed_tokens
         request_num_preemptions iteration_tokens_total",
    ),
    histograms(
        "kv_block_lifetime_seconds kv_block_idle_before_evict_seconds kv_block_reuse_gap_seconds",
    )
    .opt_in(),
    histograms("request_render_duration_seconds")
        .labelled(Labels::Only("model_name request_type"))
        .opt_in(),
    gauges(
        "current_qps healthy_pods_total avg_latency avg_itl avg_decoding_length
         num_prefill_requests num_decoding_requests",
    )
    .present(ROUTER),
    counters(
        "num_incoming_requests_total input_tokens_total output_tokens_total request_errors_total",
    )
    .present(ROUTER),
];

const ROUTER: Presence = Presence::Elsewhere("production-stack's router");

/// Names that the engine retired and the router still exports.
pub const KEPT_BY_ROUTER: &[&str] = &[
    "vllm:num_requests_swapped",
    "vllm:gpu_prefix_cache_hit_rate",
    "vllm:gpu_prefix_cache_hits_total",
    "vllm:gpu_prefix_cache_queries_total",
];

const RETIRED: &[Retired] = &[
    Retired::renamed("vllm:gpu_cache_usage_perc", "vllm:kv_cache_usage_perc"),
    Retired::renamed("vllm:gpu_prefix_cache_queries_total", "vllm:prefix_cache_queries_total"),
    Retired::renamed("vllm:gpu_prefix_cache_hits_total", "vllm:prefix_cache_hits_total"),
    // Not `request_time_per_output_token_seconds`, which is a mean over each request.
    Retired::renamed("vllm:time_per_output_token_seconds", "vllm:inter_token_latency_seconds"),
    Retired::renamed("vllm:time_in_queue_requests", "vllm:request_queue_time_seconds"),
    Retired::replaced(
        "vllm:avg_prompt_throughput_toks_per_s",
        "rate(vllm:prompt_tokens_total[5m])",
    ),
    Retired::replaced(
        "vllm:avg_generation_throughput_toks_per_s",
        "rate(vllm:generation_tokens_total[5m])",
    ),
    Retired::replaced(
        "vllm:gpu_prefix_cache_hit_rate",
        "rate(vllm:prefix_cache_hits_total[5m]) / rate(vllm:prefix_cache_queries_total[5m])",
    ),
    Retired::replaced(
        "vllm:spec_decode_draft_acceptance_rate",
        "rate(vllm:spec_decode_num_accepted_tokens_total[5m]) \
         / rate(vllm:spec_decode_num_draft_tokens_total[5m])",
    ),
    Retired::removed("vllm:num_requests_swapped"),
    Retired::removed("vllm:cpu_cache_usage_perc"),
    Retired::removed("vllm:cpu_prefix_cache_hit_rate"),
    Retired::removed("vllm:model_forward_time_milliseconds"),
    Retired::removed("vllm:model_execute_time_milliseconds"),
    Retired::removed("vllm:request_params_best_of"),
    Retired::removed("vllm:spec_decode_efficiency"),
    Retired::removed("vllm:spec_decode_num_emitted_tokens_total"),
];

/// KV connectors, offloading, parsers, renderers, diffusion, sleep mode, sockets and plug-ins.
const UNLISTED: &[&str] = &[
    "nixl",
    "mooncake",
    "hf3fs",
    "lmcache",
    "kv_connector",
    "kv_transfer",
    "kv_offload",
    "offload",
    "simple_kv_offload",
    "hisparse",
    "websocket",
    "tool_call",
    "parser",
    "render",
    "diffusion",
    "sleep",
    "semantic_cache",
];

fn dialect() -> Dialect {
    Dialect {
        title: "vLLM",
        prefix: PREFIX,
        metrics: expand(PREFIX, "model_name engine", ROWS.iter().copied()),
        retired: RETIRED.to_vec(),
        partial: false,
        unlisted: UNLISTED,
    }
}

counter_set! { |scrape|
    prompt: scrape.total("vllm:prompt_tokens_total"),
    cached: scrape.total(CACHED),
    cache_queries: scrape.total("vllm:prefix_cache_queries_total"),
    cache_hits: scrape.total("vllm:prefix_cache_hits_total"),
    generated: scrape.total("vllm:generation_tokens_total"),
    steps: scrape.total("vllm:iteration_tokens_total_count"),
    first_tokens: scrape.total("vllm:time_to_first_token_seconds_count"),
    first_token_seconds: scrape.total("vllm:time_to_first_token_seconds_sum"),
    token_gaps: scrape.total(TOKEN_GAPS),
    token_gap_seconds: scrape.total("vllm:inter_token_latency_seconds_sum"),
    prefill_seconds: scrape.total("vllm:request_prefill_time_seconds_sum"),
    finished: scrape.total(FINISHED),
    aborted: scrape.total_where(FINISHED, "finished_reason", "abort"),
    corrupted: scrape.total(CORRUPTED),
    ended_prompts: scrape.total("vllm:request_prompt_tokens_count"),
    ended_prompt_tokens: scrape.total("vllm:request_prompt_tokens_sum"),
    outputs: scrape.total("vllm:request_generation_tokens_count"),
    output_tokens: scrape.total("vllm:request_generation_tokens_sum"),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    averages: Averages,
    /// Requests that have had their first token and have not ended.
    answering: f64,
}

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Interval { gain, total, .. } = interval;
        let mut now = Reading {
            requests_running: scrape.total(RUNNING).unwrap_or(0.0),
            requests_waiting: scrape.total(WAITING).unwrap_or(0.0),
            token_capacity: token_capacity(scrape),
            kv_cache_usage: (scrape.fraction("vllm:kv_cache_usage_perc"))
                .or_else(|| scrape.fraction("vllm:gpu_cache_usage_perc")),
            ..Reading::default()
        };
        if total.first_tokens > 0.0 {
            self.averages.add_prompts(gain.prompt, gain.first_tokens);
        } else {
            self.averages.add_prompts(gain.ended_prompt_tokens, gain.ended_prompts);
        }
        self.averages.add_outputs(gain.output_tokens, gain.outputs);
        let cached = if scrape.total(CACHED).is_some() {
            self.averages.add_hits(gain.cached, gain.prompt);
            gain.cached
        } else {
            // Older versions count look-ups, which come earlier and repeat while a request waits.
            self.averages.add_hits(gain.cache_hits, gain.cache_queries);
            gain.prompt * self.averages.hit_share()
        };
        let vanished = scrape.total(FINISHED).map(|_| self.vanished(&now, interval));
        now.served = TokenCounters {
            prompt_tokens: gain.prompt - cached,
            cached_prompt_tokens: Some(cached),
            generated_tokens: gain.generated,
            requests_finished: vanished.map(|vanished| gain.finished + vanished),
            requests_aborted: vanished.map(|vanished| gain.aborted + vanished),
            requests_corrupted: scrape.total(CORRUPTED).map(|_| gain.corrupted),
        };
        let in_cache = now.kv_cache_usage.zip(now.token_capacity).map(|(used, all)| used * all);
        let batch = interval.batch_size(&now);
        now.cost = Some(CostCounters {
            steps: if total.steps > 0.0 { gain.steps } else { gain.generated / batch },
            busy_seconds: busy_seconds(scrape, &now, interval),
            context_tokens: gain.generated * self.averages.context(in_cache, now.requests_running),
        });
        let generates = total.generated > 0.0 || total.prompt == 0.0;
        side_by_side(self.averages.complete(now, generates, interval), scrape.series(RUNNING))
    }
}

impl Reader {
    /// The fewest requests that must have left uncounted. Arrivals hide those that left the queue.
    fn vanished(&mut self, now: &Reading, interval: &Interval<'_, Counters>) -> f64 {
        let held = |reading: &Reading| reading.requests_running + reading.requests_waiting;
        let answered = self.answering + interval.gain.first_tokens;
        let expected = answered.max(held(interval.before)) - interval.gain.finished;
        let vanished = if interval.seconds > 0.0 { (expected - held(now)).max(0.0) } else { 0.0 };
        self.answering = (answered - interval.gain.finished).min(now.requests_running).max(0.0);
        vanished
    }
}

/// Latencies add up the time of every request in a step, so they are divided by the batch size.
fn busy_seconds(scrape: &impl Scrape, now: &Reading, interval: &Interval<'_, Counters>) -> f64 {
    let Interval { gain, total, seconds, .. } = interval;
    let is_timed = total.generated == 0.0 || scrape.total(TOKEN_GAPS).is_some();
    if interval.was_never_idle(now, now.served.requests_finished.unwrap_or(f64::INFINITY)) {
        return *seconds;
    } else if !is_timed || total.steps == 0.0 || total.first_tokens == 0.0 {
        return interval.sampled_busy_seconds(now);
    }
    let per_step = |count: f64| (count / gain.steps.max(1.0)).max(1.0);
    // Prefill time leaves out the queue, but comes at the end: in time only for an embedding.
    let is_embedding = gain.generated == 0.0 && gain.prefill_seconds > 0.0;
    let prefill = if is_embedding { gain.prefill_seconds } else { gain.first_token_seconds };
    // A prefill beside decoding sequences is in their gaps already.
    let request_seconds = gain.token_gap_seconds + prefill / per_step(gain.token_gaps);
    let engines = scrape.series(RUNNING).max(1) as f64;
    let batch = per_step(gain.token_gaps + gain.first_tokens);
    (request_seconds / if is_embedding { sharing_a_step(batch) } else { batch } / engines)
        .min(*seconds)
}

/// Blocks times their size, which older versions leave us, can be wrong for hybrid models.
fn token_capacity(scrape: &impl Scrape) -> Option<f64> {
    let total = |label| scrape.label_total(CACHE_CONFIG, label);
    let engines = || scrape.series(CACHE_CONFIG).max(1) as f64;
    total("kv_cache_size_tokens")
        .or_else(|| Some(total("num_gpu_blocks")? * total("block_size")? / engines()))
        .filter(|tokens| *tokens > 0.0)
}
