//! Each engine's series. Which of the simulator's totals a name has says when it moves.

use weir_engines::{Engine, Scrape};

use super::Exporter;
use crate::engine::{Gauges, Totals};

pub(crate) struct Series<'a> {
    pub(super) exporter: &'a Exporter,
    pub(super) gauges: Gauges,
    pub(super) totals: Totals,
}

// Inlined, the names are matched as the adapter is compiled and not millions of times a run.
impl Scrape for Series<'_> {
    #[inline(always)]
    fn total(&self, name: &'static str) -> Option<f64> {
        match self.exporter.engine {
            Engine::Weir => self.weir(name),
            Engine::Vllm => self.vllm(name),
            Engine::Sglang => self.sglang(name),
            Engine::Tgi => self.tgi(name),
            Engine::Tei => self.tei(name),
            Engine::LlamaCpp => self.llama_cpp(name),
        }
    }

    #[inline(always)]
    fn total_where(&self, name: &'static str, _: &'static str, value: &'static str) -> Option<f64> {
        let Self { gauges, totals, exporter } = self;
        Some(match (name, value) {
            ("weir_tokens_in_queue", "decode") => gauges.decode_in_queue,
            ("vllm:request_success_total", "abort") if exporter.engine == Engine::Weir => {
                totals.aborted
            }
            ("sglang:realtime_tokens_total", "prefill_compute") => totals.computed,
            ("sglang:realtime_tokens_total", "prefill_cache") => totals.begun.cached,
            ("sglang:realtime_tokens_total", "decode") => totals.decoded,
            ("tgi_request_failure" | "te_request_failure", "dropped") => totals.aborted,
            // The queue is polled once in vain for each batch.
            ("te_batch_next_tokens_bucket", "1") => totals.steps,
            _ => return None,
        } as f64)
    }

    fn label_total(&self, _: &'static str, label: &'static str) -> Option<f64> {
        (label == "kv_cache_size_tokens").then_some(self.exporter.profile.kv_cache_tokens as f64)
    }
}

impl Series<'_> {
    #[inline(always)]
    fn weir(&self, name: &str) -> Option<f64> {
        let (Self { gauges, totals, .. }, profile) = (self, &self.exporter.profile);
        Some(match name {
            "weir_busy_seconds_total" => return Some(totals.busy_seconds),
            "vllm:kv_cache_usage_perc" => return Some(self.kv_usage()),
            "vllm:total_tokens_in_queue" => gauges.prefill_in_queue + gauges.decode_in_queue,
            "vllm:total_tokens_in_current_batch" => gauges.prefill_in_batch + gauges.decoding,
            "vllm:num_requests_running" => gauges.running,
            "vllm:num_requests_waiting" => gauges.waiting,
            "vllm:max_token_capacity" => profile.kv_cache_tokens,
            "vllm:max_token_capacity_per_batch" => profile.batch_tokens.into(),
            "weir_max_sequences" => profile.max_sequences.into(),
            "vllm:prompt_tokens_total" => totals.computed + totals.begun.cached,
            "vllm:prompt_tokens_cached_total" => totals.begun.cached,
            "vllm:generation_tokens_total" => self.generated(totals.generated),
            "vllm:request_success_total" => totals.finished.requests + totals.aborted,
            "weir_steps_total" => totals.steps,
            "weir_context_tokens_total" => totals.context,
            _ => return None,
        } as f64)
    }

    #[inline(always)]
    fn vllm(&self, name: &str) -> Option<f64> {
        let Self { gauges, totals, .. } = self;
        Some(match name {
            "vllm:kv_cache_usage_perc" => return Some(self.kv_usage()),
            "vllm:time_to_first_token_seconds_sum" => return Some(totals.first_token_seconds),
            "vllm:inter_token_latency_seconds_sum" => return Some(totals.inter_token_seconds),
            "vllm:request_prefill_time_seconds_sum" => {
                return Some(totals.finished_prefill_seconds);
            }
            "vllm:cache_config_info" => 1,
            "vllm:num_requests_running" => gauges.running,
            "vllm:num_requests_waiting" => gauges.waiting,
            "vllm:prompt_tokens_total" => totals.begun.tokens,
            "vllm:prompt_tokens_cached_total" => totals.begun.cached,
            "vllm:generation_tokens_total" => self.generated(totals.generated),
            "vllm:iteration_tokens_total_count" => totals.steps - totals.silent_steps,
            "vllm:time_to_first_token_seconds_count" => totals.begun.requests,
            "vllm:inter_token_latency_seconds_count" => totals.decoded,
            "vllm:request_success_total"
            | "vllm:request_prompt_tokens_count"
            | "vllm:request_generation_tokens_count" => totals.finished.requests,
            "vllm:request_prompt_tokens_sum" => totals.finished.tokens,
            "vllm:request_generation_tokens_sum" => self.generated(totals.finished_output),
            _ => return None,
        } as f64)
    }

    #[inline(always)]
    fn sglang(&self, name: &str) -> Option<f64> {
        let Self { gauges, totals, exporter } = self;
        Some(match name {
            "sglang:token_usage" => return Some(self.kv_usage()),
            "sglang:scheduler_stage_seconds_total" => return Some(exporter.idle.flushed.0),
            "sglang:scheduler_idle_seconds_total" => return Some(exporter.idle.flushed.1),
            "sglang:num_running_reqs" => gauges.running,
            "sglang:num_queue_reqs" => gauges.waiting,
            "sglang:num_used_tokens" => gauges.kv_used,
            "sglang:decode_sum_seq_lens" => gauges.context,
            "sglang:max_total_num_tokens" => exporter.profile.kv_cache_tokens,
            "sglang:cuda_graph_passes_total" => totals.steps,
            "sglang:num_requests_total" => totals.finished.requests,
            "sglang:num_aborted_requests_total" => totals.aborted,
            "sglang:prompt_tokens_total" => totals.finished.tokens,
            "sglang:cached_tokens_total" => totals.finished.cached,
            "sglang:generation_tokens_total" => self.generated(totals.finished_output),
            _ => return None,
        } as f64)
    }

    #[inline(always)]
    fn tgi(&self, name: &str) -> Option<f64> {
        let Self { gauges, totals, exporter } = self;
        Some(match name {
            "tgi_batch_inference_duration_sum" => return Some(totals.busy_seconds),
            "tgi_batch_inference_duration_count" => totals.steps,
            "tgi_batch_current_size" => gauges.decoding,
            "tgi_queue_size" => gauges.waiting,
            "tgi_batch_current_max_tokens" => gauges.kv_used,
            "tgi_batch_max_total_tokens" => exporter.profile.kv_cache_tokens,
            "tgi_request_input_length_count" => totals.arrived.requests,
            "tgi_request_input_length_sum" => totals.arrived.tokens,
            "tgi_batch_next_size_sum" => self.admitted(),
            "tgi_request_success" | "tgi_request_generated_tokens_count" => {
                totals.finished.requests
            }
            "tgi_request_generated_tokens_sum" => totals.finished_output,
            _ => return None,
        } as f64)
    }

    /// A batch is counted as it is formed.
    #[inline(always)]
    fn tei(&self, name: &str) -> Option<f64> {
        let Self { gauges, totals, .. } = self;
        Some(match name {
            "te_embed_inference_duration_sum" => return Some(totals.finished_prefill_seconds),
            "te_embed_inference_duration_count" => totals.finished.requests,
            "te_queue_size" => gauges.waiting,
            "te_batch_next_tokens_sum" => totals.computed + gauges.prefill_in_batch,
            "te_batch_next_tokens_count" => 2 * totals.steps + u64::from(gauges.running > 0),
            "te_batch_next_size_sum" => self.admitted(),
            _ => return None,
        } as f64)
    }

    #[inline(always)]
    fn llama_cpp(&self, name: &str) -> Option<f64> {
        let Self { gauges, totals, .. } = self;
        Some(match name {
            "llamacpp:prompt_seconds_total" => return Some(totals.prefill_seconds),
            "llamacpp:tokens_predicted_seconds_total" => {
                return Some(totals.finished_decode_seconds);
            }
            "llamacpp:n_busy_slots_per_decode" => {
                let slot_steps = totals.decoded + totals.prefill_sequences;
                return Some(six_digits(slot_steps as f64 / totals.steps.max(1) as f64));
            }
            "llamacpp:requests_processing" => gauges.running,
            "llamacpp:requests_deferred" => gauges.waiting,
            "llamacpp:n_decode_total" => totals.steps,
            "llamacpp:prompt_tokens_total" => totals.computed,
            "llamacpp:prompt_tokens_cached_total" => totals.begun.cached,
            "llamacpp:tokens_predicted_total" => self.generated(totals.finished_output),
            _ => return None,
        } as f64)
    }

    fn kv_usage(&self) -> f64 {
        (self.gauges.kv_used as f64 / self.exporter.profile.kv_cache_tokens as f64).min(1.0)
    }

    fn generated(&self, tokens: u64) -> u64 {
        if self.exporter.embeddings { 0 } else { tokens }
    }

    fn admitted(&self) -> u64 {
        self.totals.begun.requests + self.gauges.running - self.gauges.decoding
    }
}

/// As llama.cpp prints a number.
fn six_digits(number: f64) -> f64 {
    let scale = 10_f64.powf(5.0 - number.max(1.0).log10().floor());
    (number * scale).round() / scale
}
