//! Text Embeddings Inference. Its counters do not end in `_total`.
//!
//! It counts inputs, of which one HTTP request may carry many. It has no gauge of those that run,
//! but each reports the duration of its batch.

use serde_json::Value;
use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::adapter::{Sizes, SizesRoute, size};
use crate::averages::Averages;
use crate::interval::{Interval, Read, counter_set, ratio, sharing_a_step};
use crate::launch::ServedNames;
use crate::names::Dialect;
use crate::row::{Row, counters, expand, gauges, histograms};
use crate::{Definition, Launch, Scrape};

pub(crate) const DEFINITION: Definition = Definition {
    name: "tei",
    dialect,
    request_gauges: &[],
    first_token_histogram: None,
    sizes: Some(SizesRoute { path: "/info", read: sizes }),
    launch: Launch {
        env: &[("HUGGINGFACE_HUB_CACHE", "/cache/huggingface/hub")],
        cpu_image: "ghcr.io/huggingface/text-embeddings-inference:cpu-1.8",
        gpu_image: "ghcr.io/huggingface/text-embeddings-inference:1.8",
        hub_flag: "--model-id",
        path_flag: "--model-id",
        host_flag: "--hostname",
        served_names: ServedNames::Ignored,
        refusal: |replica| {
            (replica.gpus > 1).then_some("TEI uses one GPU per replica: set gpus: 1")
        },
        ..Launch::USUAL
    },
    admits: false,
};

const PREFIX: &str = "te_";

const ROWS: &[Row] = &[
    gauges("queue_size").needed_for_scaling(),
    counters("request_count request_success").by("method"),
    counters("request_failure").by("err"),
    counters("embed_count embed_success predict_count predict_success"),
    histograms("batch_next_size batch_next_tokens").needed_for_scaling(),
    histograms(
        "request_input_length request_duration request_tokenization_duration
         request_queue_duration request_inference_duration
         embed_duration embed_tokenization_duration embed_queue_duration embed_inference_duration
         predict_duration predict_tokenization_duration predict_queue_duration
         predict_inference_duration",
    ),
];

fn dialect() -> Dialect {
    let metrics = expand(PREFIX, "", ROWS.iter().map(|row| row.lazily()));
    Dialect { title: "TEI", prefix: PREFIX, metrics, ..Dialect::default() }
}

counter_set! { |scrape|
    tokens: scrape.total("te_batch_next_tokens_sum"),
    batched: scrape.total("te_batch_next_size_sum"),
    polls: scrape.total("te_batch_next_tokens_count"),
    // A poll that finds the queue empty is recorded as a batch of no tokens.
    empty_polls: scrape.total_where("te_batch_next_tokens_bucket", "le", "1"),
    // A model either embeds or classifies.
    ended: scrape.total("te_embed_inference_duration_count")
        .or_else(|| scrape.total("te_predict_inference_duration_count")),
    input_seconds: scrape.total("te_embed_inference_duration_sum")
        .or_else(|| scrape.total("te_predict_inference_duration_sum")),
    dropped: scrape.total_where("te_request_failure", "err", "dropped"),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    averages: Averages,
    /// Inputs in a batch. One that is formed before a scrape may end after it.
    batch_size: f64,
    /// The part of a long batch that did not fit in the interval where it ended.
    late_seconds: f64,
}

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Interval { gain, total, seconds, .. } = *interval;
        let steps = (gain.polls - gain.empty_polls).max(0.0);
        self.batch_size = ratio(gain.batched, steps).unwrap_or(self.batch_size).max(1.0);
        self.averages.add_prompts(gain.tokens, gain.batched);
        let ended = if total.ended > 0.0 { gain.ended } else { gain.batched };
        // The mean number of running inputs, by Little's law, or those that began and go on.
        let running = ratio(gain.input_seconds, seconds).map(|mean| mean.max(gain.batched - ended));
        let mut now = Reading {
            requests_running: running.unwrap_or(0.0),
            requests_waiting: scrape.total("te_queue_size").unwrap_or(0.0),
            served: TokenCounters {
                prompt_tokens: gain.tokens,
                requests_finished: Some(ended + gain.dropped),
                requests_aborted: Some(gain.dropped),
                ..TokenCounters::default()
            },
            ..Reading::default()
        };
        let late = std::mem::take(&mut self.late_seconds);
        let busy_seconds = if interval.was_never_idle(&now, f64::INFINITY) {
            seconds
        } else if total.ended == 0.0 {
            interval.sampled_busy_seconds(&now)
        } else {
            let busy = gain.input_seconds / sharing_a_step(self.batch_size) + late;
            let one_batch = ratio(gain.input_seconds, gain.ended).filter(|_| seconds > 0.0);
            self.late_seconds = (one_batch.unwrap_or(0.0) + late - seconds).max(0.0);
            busy.min(seconds)
        };
        now.cost = Some(CostCounters { steps, busy_seconds, context_tokens: 0.0 });
        self.averages.complete(now, false, interval)
    }
}

/// With no KV cache, all that TEI holds is one batch.
fn sizes(info: &Value) -> Option<Sizes> {
    let tokens = Some(size(&info["max_batch_tokens"])?);
    Some(Sizes {
        token_capacity: tokens,
        batch_token_budget: tokens,
        engines: 1,
        max_sequences: size(&info["max_batch_requests"]),
    })
}
