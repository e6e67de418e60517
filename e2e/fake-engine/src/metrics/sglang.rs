//! SGLang 1.0 counts steps and their tokens as they end, and requests and theirs as those end.
//! Its gauges and its idle time come later than either.

use std::time::Duration;

use super::series::Series;
use super::{Ended, Metrics};
use crate::Profile;
use crate::batcher::{Batcher, Step};
use crate::replica::Output;

const DECODE_STEPS_BETWEEN_GAUGES: u64 = 40;
const TIME_PUBLISHED_EVERY: Duration = Duration::from_secs(1);
const STAGE_SECONDS: &str = "sglang:scheduler_stage_seconds_total";

pub(super) struct Sglang {
    series: Series,
    kv_capacity: f64,
    decode_steps: u64,
    time_published_at: Duration,
    unpublished_busy: Duration,
}

impl Sglang {
    pub(super) fn new(model: &str, profile: &Profile) -> Self {
        let mut metrics = Self {
            series: Series::new(model, "tp_rank"),
            kv_capacity: profile.kv_cache_tokens as f64,
            decode_steps: 0,
            time_published_at: Duration::ZERO,
            unpublished_busy: Duration::ZERO,
        };
        metrics.series.set("sglang:max_total_num_tokens", metrics.kv_capacity);
        metrics.set_gauges(0, &Batcher::default());
        metrics
    }

    fn set_gauges(&mut self, running: usize, batcher: &Batcher) {
        let used = batcher.kv_used() as f64;
        self.series.set("sglang:num_running_reqs", running as f64);
        self.series.set("sglang:num_queue_reqs", batcher.waiting.len() as f64);
        self.series.set("sglang:num_used_tokens", used);
        self.series.set("sglang:token_usage", used / self.kv_capacity);
    }

    fn publish_time(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.time_published_at);
        if elapsed >= TIME_PUBLISHED_EVERY {
            let busy = std::mem::take(&mut self.unpublished_busy);
            let idle = elapsed.saturating_sub(busy).as_secs_f64();
            self.series.add_by(STAGE_SECONDS, r#"category="run_batch""#, busy.as_secs_f64());
            self.series.add_by(STAGE_SECONDS, r#"category="idle""#, idle);
            self.series.add("sglang:scheduler_idle_seconds_total", idle);
            self.time_published_at = now;
        }
    }

    fn count_step(&mut self, pass: &str, mode: &str, tokens: usize) {
        self.series.add_by("sglang:cuda_graph_passes_total", pass, 1.0);
        self.series.add_by("sglang:realtime_tokens_total", mode, tokens as f64);
    }
}

impl Metrics for Sglang {
    fn planned(&mut self, step: &Step, batcher: &Batcher) {
        if step.tokens() == 0 {
            self.set_gauges(0, batcher);
        }
    }

    fn ended(&mut self, ended: &Ended<'_>) {
        let Ended { step, batcher, .. } = ended;
        if step.prefill_tokens > 0 {
            let mode = r#"mode="prefill_compute""#;
            self.count_step(r#"mode="prefill_none""#, mode, step.prefill_tokens);
            // The requests of this step do not count as running yet.
            let begun = ended.sampled.iter().filter(|token| token.output == Output::Token).count();
            self.set_gauges(batcher.decoding().saturating_sub(begun), batcher);
        } else {
            let pass = r#"mode="decode_cuda_graph""#;
            self.count_step(pass, r#"mode="decode""#, step.decoding_sequences);
            self.decode_steps += 1;
            if self.decode_steps.is_multiple_of(DECODE_STEPS_BETWEEN_GAUGES) {
                self.set_gauges(batcher.running.len(), batcher);
                self.series.set("sglang:decode_sum_seq_lens", step.context_tokens as f64);
            }
        }
        for first in ended.sampled.iter().filter(|token| token.generated == 1) {
            let seconds = first.waited.as_secs_f64();
            self.series.observe("sglang:time_to_first_token_seconds", seconds, 1.0);
        }
        for last in ended.sampled.iter().filter(|token| token.output != Output::Token) {
            self.series.add("sglang:num_requests_total", 1.0);
            self.series.add("sglang:prompt_tokens_total", last.prompt_tokens as f64);
            self.series.add("sglang:generation_tokens_total", last.generated as f64);
        }
        self.unpublished_busy += ended.took;
        self.publish_time(ended.now);
    }

    fn aborted(&mut self) {
        self.series.add("sglang:num_aborted_requests_total", 1.0);
    }

    fn render(&mut self, batcher: &Batcher, now: Duration) -> String {
        // The real scheduler spins while it is idle, and publishes from there.
        if batcher.running.is_empty() {
            self.publish_time(now);
        }
        self.series.render()
    }
}
