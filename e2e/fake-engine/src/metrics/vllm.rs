//! vLLM 0.35 writes all its metrics at the end of a step, and counts a prompt at its first token.

use std::time::Duration;

use super::series::Series;
use super::{Ended, Metrics};
use crate::Profile;
use crate::batcher::{Batcher, Step};
use crate::replica::Output;

const PROMPT_TOKENS: &str = "vllm:prompt_tokens_total";
const GENERATED_TOKENS: &str = "vllm:generation_tokens_total";
const FINISHED: &str = "vllm:request_success_total";
const LENGTH: &str = r#"finished_reason="length""#;
const STEP_TOKENS: &str = "vllm:iteration_tokens_total";
const FIRST_TOKEN: &str = "vllm:time_to_first_token_seconds";
const NEXT_TOKEN: &str = "vllm:inter_token_latency_seconds";
const PROMPTS: &str = "vllm:request_prompt_tokens";
const OUTPUTS: &str = "vllm:request_generation_tokens";

pub(super) struct Vllm {
    series: Series,
    kv_capacity: f64,
}

impl Vllm {
    pub(super) fn new(model: &str, profile: &Profile) -> Self {
        let mut series = Series::new(model, "engine");
        let capacity = format!("kv_cache_size_tokens=\"{}\"", profile.kv_cache_tokens);
        series.set_by("vllm:cache_config_info", &capacity, 1.0);
        series.add_by(FINISHED, LENGTH, 0.0);
        for counter in [PROMPT_TOKENS, GENERATED_TOKENS, "vllm:prompt_tokens_cached_total"] {
            series.add(counter, 0.0);
        }
        for histogram in [STEP_TOKENS, FIRST_TOKEN, NEXT_TOKEN, PROMPTS, OUTPUTS] {
            series.observe(histogram, 0.0, 0.0);
        }
        let mut metrics = Self { series, kv_capacity: profile.kv_cache_tokens as f64 };
        metrics.set_gauges(&Batcher::default());
        metrics
    }

    fn set_gauges(&mut self, batcher: &Batcher) {
        self.series.set("vllm:num_requests_running", batcher.running.len() as f64);
        self.series.set("vllm:num_requests_waiting", batcher.waiting.len() as f64);
        self.series.set("vllm:kv_cache_usage_perc", batcher.kv_used() as f64 / self.kv_capacity);
    }
}

impl Metrics for Vllm {
    fn planned(&mut self, step: &Step, batcher: &Batcher) {
        if step.tokens() == 0 {
            self.set_gauges(batcher);
        }
    }

    fn ended(&mut self, ended: &Ended<'_>) {
        self.set_gauges(ended.batcher);
        let series = &mut self.series;
        let mut tokens = 0.0;
        for sampled in ended.sampled {
            let is_first = sampled.generated == 1;
            let prompt = if is_first { sampled.prompt_tokens as f64 } else { 0.0 };
            tokens += prompt + 1.0;
            series.add(PROMPT_TOKENS, prompt);
            series.add(GENERATED_TOKENS, 1.0);
            let latency = if is_first { FIRST_TOKEN } else { NEXT_TOKEN };
            series.observe(latency, sampled.waited.as_secs_f64(), 1.0);
            match sampled.output {
                Output::Token => continue,
                Output::LastToken => series.add_by(FINISHED, LENGTH, 1.0),
                Output::Corrupted => {
                    series.add_by(FINISHED, r#"finished_reason="error""#, 1.0);
                    series.add("vllm:corrupted_requests_total", 1.0);
                }
            }
            series.observe(PROMPTS, sampled.prompt_tokens as f64, 1.0);
            series.observe(OUTPUTS, sampled.generated as f64, 1.0);
        }
        // A step of nothing but unfinished prompts is not counted.
        if !ended.sampled.is_empty() {
            series.observe(STEP_TOKENS, tokens, 1.0);
        }
    }

    /// vLLM does not count a request whose client left.
    fn aborted(&mut self) {}

    fn render(&mut self, _: &Batcher, _: Duration) -> String {
        self.series.render()
    }
}
