//! The engine's metrics: vLLM's dialect, TEI's batch histograms, and `weir_` for the rest.

use super::Unit::{Count, Milliseconds, Ratio, Requests, Seconds, Tokens};
use super::{FIRST_TOKEN_SECONDS, Spec, metrics};

const TOKEN_GAP_SECONDS: &[f64] = &[
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0,
    40.0, 80.0,
];
const REQUEST_SECONDS: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0,
    480.0, 960.0, 1920.0, 7680.0,
];
/// From a GPU's hundredth of a millisecond to a CPU's fifty.
const PREFILL_TOKEN_MILLISECONDS: &[f64] =
    &[0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0];
const REQUEST_TOKENS: &[f64] = &[
    1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5,
    5e5, 1e6,
];
const STEP_TOKENS: &[f64] =
    &[1.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0, 16384.0];
const BATCH_SIZES: &[f64] = &[
    1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0,
    18.0, 19.0, 20.0, 21.0, 22.0, 23.0, 24.0, 25.0, 26.0, 27.0, 28.0, 29.0, 30.0, 31.0, 32.0, 64.0,
    128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0,
];
const BATCH_TOKENS: &[f64] = &[
    1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 768.0, 1024.0, 1536.0, 2048.0,
    3072.0, 4096.0, 6144.0, 8192.0, 12288.0, 16384.0, 24576.0, 32768.0, 65536.0, 131072.0,
    262144.0, 524288.0, 1048576.0,
];

metrics! {
    labels: &["model_name", "engine"];

    MODEL_LOAD_TIME = Spec::gauge("vllm:model_load_time_seconds", Seconds,
        "Time from starting to read the weights until able to serve.");
    TOKEN_CAPACITY = Spec::gauge("vllm:max_token_capacity", Tokens,
        "Tokens that the KV cache holds.").needed_for_scaling();
    BATCH_TOKEN_BUDGET = Spec::gauge("vllm:max_token_capacity_per_batch", Tokens,
        "The token budget of one step.").needed_for_scaling();
    TOKENS_IN_BATCH = Spec::gauge("vllm:total_tokens_in_current_batch", Tokens,
        "Prefill and decode tokens of the latest step; 0 when idle.").needed_for_scaling();
    TOKENS_IN_QUEUE = Spec::gauge("vllm:total_tokens_in_queue", Tokens,
        "Prefill and decode tokens waiting; a shared prefix counts once, a cached one not at all.").needed_for_scaling();
    TOKENS_IN_QUEUE_BY_PHASE = Spec::gauge("weir_tokens_in_queue", Tokens,
        "Tokens waiting, by phase: prefill or decode.")
        .labelled(&["model_name", "engine", "phase"]).needed_for_scaling();
    MAX_SEQUENCES = Spec::gauge("weir_max_sequences", Count,
        "The most sequences that run at once.").needed_for_scaling();
    REQUESTS_RUNNING = Spec::gauge("vllm:num_requests_running", Requests,
        "Requests that hold KV and are being computed; one with n choices counts n times.").needed_for_scaling();
    REQUESTS_WAITING = Spec::gauge("vllm:num_requests_waiting", Requests,
        "Requests that are accepted and hold no KV, counted in the same way.").needed_for_scaling();
    KV_CACHE_USAGE = Spec::gauge("vllm:kv_cache_usage_perc", Ratio,
        "The share of the KV cache in use, from 0 to 1.")
        .formerly(&["vllm:gpu_cache_usage_perc"]).needed_for_scaling();
    CACHE_CONFIG = Spec::gauge("vllm:cache_config_info", Count,
        "Always 1; the labels describe the KV cache.")
        .labelled(&["engine", "block_size", "num_gpu_blocks", "kv_cache_size_tokens", "enable_prefix_caching"]);

    PROMPT_TOKENS = Spec::counter("vllm:prompt_tokens_total", Tokens,
        "Prompt tokens processed, those found in the prefix cache included.").needed_for_scaling();
    PROMPT_TOKENS_CACHED = Spec::counter("vllm:prompt_tokens_cached_total", Tokens,
        "Prompt tokens found in the prefix cache.");
    GENERATION_TOKENS = Spec::counter("vllm:generation_tokens_total", Tokens,
        "Tokens generated.").needed_for_scaling();
    REQUESTS_FINISHED = Spec::counter("vllm:request_success_total", Requests,
        "Requests ended, by reason: stop, length, abort or error.")
        .labelled(&["model_name", "engine", "finished_reason"]);
    ADMISSION_REJECTIONS = Spec::counter("vllm:admission_rejections_total", Requests,
        "Requests answered 429 before they were queued.").labelled(&["model_name", "reason"]);
    PREEMPTIONS = Spec::counter("vllm:num_preemptions_total", Count,
        "Times that a sequence lost its KV to another.");
    REQUESTS_EVICTED = Spec::counter("vllm:request_with_evicted_tokens_total", Requests,
        "Requests that computed tokens again after a preemption, each counted once.");
    TOKENS_EVICTED = Spec::counter("vllm:total_evicted_tokens_total", Tokens,
        "Tokens computed again after a preemption.");
    REQUESTS_CORRUPTED = Spec::counter("vllm:corrupted_requests_total", Requests,
        "Requests whose logits held a NaN, each counted once.");
    PREFIX_CACHE_QUERIES = Spec::counter("vllm:prefix_cache_queries_total", Tokens,
        "Prompt tokens looked up in the prefix cache.")
        .formerly(&["vllm:gpu_prefix_cache_queries_total"]);
    PREFIX_CACHE_HITS = Spec::counter("vllm:prefix_cache_hits_total", Tokens,
        "Prompt tokens that those lookups found.").formerly(&["vllm:gpu_prefix_cache_hits_total"]);
    STEPS = Spec::counter("weir_steps_total", Count, "Steps run.");
    BUSY_SECONDS = Spec::counter("weir_busy_seconds_total", Seconds, "Time spent in steps.");
    CONTEXT_TOKENS = Spec::counter("weir_context_tokens_total", Tokens,
        "The context lengths of decoding sequences, summed over steps.");

    TIME_PER_PREFILL_TOKEN = Spec::histogram("vllm:time_per_prefill_token_milliseconds",
        Milliseconds, PREFILL_TOKEN_MILLISECONDS,
        "The time of a request's steps, shared equally among all their tokens.");
    TIME_TO_FIRST_TOKEN = Spec::histogram("vllm:time_to_first_token_seconds",
        Seconds, FIRST_TOKEN_SECONDS, "Time from a request's arrival to its first token.");
    INTER_TOKEN_LATENCY = Spec::histogram("vllm:inter_token_latency_seconds",
        Seconds, TOKEN_GAP_SECONDS, "Time between two tokens of a sequence.")
        .formerly(&["vllm:time_per_output_token_seconds"]);
    REQUEST_TIME_PER_OUTPUT_TOKEN = Spec::histogram("vllm:request_time_per_output_token_seconds",
        Seconds, TOKEN_GAP_SECONDS, "A request's mean time between tokens.");
    REQUEST_LATENCY = Spec::histogram("vllm:e2e_request_latency_seconds",
        Seconds, REQUEST_SECONDS, "Time from a request's arrival to its end.");
    REQUEST_QUEUE_TIME = Spec::histogram("vllm:request_queue_time_seconds",
        Seconds, REQUEST_SECONDS, "Time from a request's arrival to its first step.")
        .formerly(&["vllm:time_in_queue_requests"]);
    REQUEST_INFERENCE_TIME = Spec::histogram("vllm:request_inference_time_seconds",
        Seconds, REQUEST_SECONDS, "Time from a request's first step to its end.");
    REQUEST_PREFILL_TIME = Spec::histogram("vllm:request_prefill_time_seconds",
        Seconds, REQUEST_SECONDS, "Time from a request's first step to its first token.");
    REQUEST_DECODE_TIME = Spec::histogram("vllm:request_decode_time_seconds",
        Seconds, REQUEST_SECONDS, "Time from a request's first token to its last.");
    REQUEST_PROMPT_TOKENS = Spec::histogram("vllm:request_prompt_tokens",
        Tokens, REQUEST_TOKENS, "A request's prompt length.");
    REQUEST_GENERATION_TOKENS = Spec::histogram("vllm:request_generation_tokens",
        Tokens, REQUEST_TOKENS, "Tokens that a request generated.");
    REQUEST_MAX_GENERATION_TOKENS = Spec::histogram("vllm:request_max_num_generation_tokens",
        Tokens, REQUEST_TOKENS, "The longest of a request's choices.");
    REQUEST_PARAMS_MAX_TOKENS = Spec::histogram("vllm:request_params_max_tokens",
        Tokens, REQUEST_TOKENS, "The max_tokens that a request asked for.");
    REQUEST_PARAMS_N = Spec::histogram("vllm:request_params_n",
        Count, &[1.0, 2.0, 5.0, 10.0, 20.0], "The choices that a request asked for.");
    ITERATION_TOKENS = Spec::histogram("vllm:iteration_tokens_total",
        Tokens, STEP_TOKENS, "Tokens per step, in vLLM's buckets.");
    BATCH_NEXT_SIZE = Spec::histogram("te_batch_next_size",
        Count, BATCH_SIZES, "Sequences per step.");
    BATCH_NEXT_TOKENS = Spec::histogram("te_batch_next_tokens",
        Tokens, BATCH_TOKENS, "Tokens per step.");
    REQUEST_INPUT_LENGTH = Spec::histogram("te_request_input_length",
        Tokens, BATCH_TOKENS, "An input's length, up to the model's longest.");
}
