//! Text Generation Inference. Its counters do not end in `_total`.
//!
//! It counts and times every step, but counts a prompt on arrival and an answer at its end.
//! Nothing counts cache hits, so they pass for computed tokens.

use weir_metrics::exposition::MetricType;
use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::averages::Averages;
use crate::interval::{Interval, Read, counter_set, ratio};
use crate::launch::ServedNames;
use crate::names::Dialect;
use crate::row::{Row, counters, expand, gauges, histograms};
use crate::{Definition, Launch, Scrape};

const RUNNING: &str = "tgi_batch_current_size";
const WAITING: &str = "tgi_queue_size";

pub(crate) const DEFINITION: Definition = Definition {
    name: "tgi",
    dialect,
    request_gauges: &[RUNNING, WAITING],
    first_token_histogram: None,
    sizes: None,
    launch: Launch {
        uses_pytorch: true,
        // Its Python is in /root: https://github.com/huggingface/text-generation-inference/issues/3082
        image_needs_root: true,
        gpu_image: "ghcr.io/huggingface/text-generation-inference:3.3.6",
        hub_flag: "--model-id",
        path_flag: "--model-id",
        host_flag: "--hostname",
        served_names: ServedNames::Ignored,
        parallel_flags: &["--num-shard"],
        max_sequences_flag: Some("--max-batch-size"),
        batch_tokens_flag: Some("--max-batch-prefill-tokens"),
        ..Launch::USUAL
    },
    admits: false,
};

const PREFIX: &str = "tgi_";

const ROWS: &[Row] = &[
    gauges("queue_size batch_current_size").needed_for_scaling(),
    gauges("batch_current_max_tokens batch_max_total_tokens"),
    counters("request_success").needed_for_scaling(),
    counters("request_count"),
    counters("request_failure").by("err"),
    counters("batch_inference_count batch_inference_success batch_inference_failure").by("method"),
    counters("batch_concat").by("reason"),
    histograms(
        "request_duration request_queue_duration request_validation_duration
         request_inference_duration request_mean_time_per_token_duration request_input_length
         request_generated_tokens request_max_new_tokens batch_next_size",
    ),
    histograms(
        "batch_forward_duration batch_decode_duration batch_filter_duration
         batch_concat_duration batch_inference_duration",
    )
    .by("method"),
    // TGI's manual calls it a histogram, but it has no buckets.
    Row::new(MetricType::Summary, "request_skipped_tokens"),
];

fn dialect() -> Dialect {
    let metrics = expand(PREFIX, "", ROWS.iter().map(|row| row.lazily()));
    Dialect { title: "TGI", prefix: PREFIX, metrics, ..Dialect::default() }
}

counter_set! { |scrape|
    steps: scrape.total("tgi_batch_inference_duration_count"),
    busy_seconds: scrape.total("tgi_batch_inference_duration_sum"),
    arrived: scrape.total("tgi_request_input_length_count"),
    arrived_tokens: scrape.total("tgi_request_input_length_sum"),
    admitted: scrape.total("tgi_batch_next_size_sum"),
    succeeded: scrape.total("tgi_request_success"),
    dropped: scrape.total_where("tgi_request_failure", "err", "dropped"),
    outputs: scrape.total("tgi_request_generated_tokens_count"),
    output_tokens: scrape.total("tgi_request_generated_tokens_sum"),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    averages: Averages,
    /// The mean prompt of the requests that waited at the last scrape.
    queued_length: f64,
}

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Interval { gain, total, assumed, .. } = *interval;
        let capacity = scrape.total("tgi_batch_max_total_tokens").filter(|tokens| *tokens > 0.0);
        // What is reserved, which is what keeps the next request out.
        let reserved = scrape.total("tgi_batch_current_max_tokens").zip(capacity);
        let mut now = Reading {
            requests_running: scrape.total(RUNNING).unwrap_or(0.0),
            requests_waiting: scrape.total(WAITING).unwrap_or(0.0),
            token_capacity: capacity,
            kv_cache_usage: reserved.map(|(reserved, all)| (reserved / all).min(1.0)),
            ..Reading::default()
        };
        self.averages.add_prompts(gain.arrived_tokens, gain.arrived);
        self.averages.add_outputs(gain.output_tokens, gain.outputs);
        let (prompt, output) = (self.averages.prompt(assumed), self.averages.output(assumed));

        // A prompt is computed when it leaves the queue, which holds those that waited or came.
        let waited = interval.before.requests_waiting;
        let queued = waited + gain.arrived;
        let queued_tokens = waited * self.queued_length + gain.arrived_tokens;
        self.queued_length = ratio(queued_tokens, queued).unwrap_or(prompt);
        let admitted = match (total.admitted > 0.0, total.arrived > 0.0) {
            (true, _) => gain.admitted,
            (false, true) => (queued - now.requests_waiting).max(0.0),
            (false, false) => gain.succeeded,
        };
        let batch = interval.batch_size(&now);
        let (steps, busy_seconds) = if total.steps > 0.0 {
            (gain.steps, gain.busy_seconds)
        } else {
            (gain.succeeded * output / batch, interval.sampled_busy_seconds(&now))
        };
        now.served = TokenCounters {
            prompt_tokens: admitted * self.queued_length,
            cached_prompt_tokens: None,
            // With chunked prefill, the default, every step gives each running request a token.
            generated_tokens: steps * batch,
            requests_finished: Some(gain.succeeded + gain.dropped),
            requests_aborted: Some(gain.dropped),
            requests_corrupted: None,
        };
        let context_tokens = now.served.generated_tokens * (prompt + output / 2.0);
        now.cost = Some(CostCounters { steps, busy_seconds, context_tokens });
        Reading {
            prefill_tokens_in_queue: (now.requests_waiting * self.queued_length).round(),
            ..self.averages.complete(now, true, interval)
        }
    }
}
