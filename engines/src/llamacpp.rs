//! llama.cpp's server, which has no histograms and counts no requests.
//!
//! It counts every step, but an answer's tokens only at its end. They are read sooner from the
//! slots that were busy in each step.

use serde_json::Value;
use weir_metrics::{CostCounters, Reading};

use crate::adapter::{Sizes, SizesRoute, size};
use crate::averages::{Averages, RecentMean, STEPS_REMEMBERED};
use crate::interval::{Interval, Read, counter_set, ratio};
use crate::launch::ServedNames;
use crate::names::{Dialect, Retired};
use crate::row::{Row, counters, expand, gauges};
use crate::{Definition, Launch, Scrape};

const RUNNING: &str = "llamacpp:requests_processing";
const WAITING: &str = "llamacpp:requests_deferred";

pub(crate) const DEFINITION: Definition = Definition {
    name: "llamacpp",
    dialect,
    request_gauges: &[RUNNING, WAITING],
    first_token_histogram: None,
    sizes: Some(SizesRoute { path: "/slots", read: sizes }),
    launch: Launch {
        env: &[("LLAMA_CACHE", "/cache/llama.cpp")],
        metrics_flag: Some("--metrics"),
        cpu_image: "ghcr.io/ggml-org/llama.cpp:server",
        gpu_image: "ghcr.io/ggml-org/llama.cpp:server-cuda",
        hub_flag: "--hf-repo",
        path_flag: "--model",
        revision_flag: None,
        served_names: ServedNames::First("--alias"),
        // A request beyond its HTTP threads waits where no gauge sees it, and blocks /metrics.
        args: &["--threads-http", "256"],
        gpu_args: &["--n-gpu-layers", "999"],
        batch_tokens_flag: Some("--batch-size"),
        ..Launch::USUAL
    },
    admits: false,
};

const PREFIX: &str = "llamacpp:";

const ROWS: &[Row] = &[
    gauges("requests_processing requests_deferred").needed_for_scaling(),
    gauges("prompt_tokens_seconds predicted_tokens_seconds n_busy_slots_per_decode"),
    counters("prompt_tokens_total tokens_predicted_total").needed_for_scaling(),
    counters("prompt_seconds_total tokens_predicted_seconds_total n_decode_total n_tokens_max"),
    counters(
        "prompt_tokens_cached_total spec_decode_num_drafts_total
         spec_decode_num_draft_tokens_total spec_decode_num_accepted_tokens_total",
    ),
    counters("spec_decode_num_accepted_tokens_per_pos_total").by("position").opt_in(),
];

const RETIRED: &[Retired] = &[
    Retired::removed("llamacpp:kv_cache_usage_ratio"),
    Retired::removed("llamacpp:kv_cache_tokens"),
];

fn dialect() -> Dialect {
    Dialect {
        title: "llama.cpp",
        prefix: PREFIX,
        metrics: expand(PREFIX, "", ROWS.iter().copied()),
        retired: RETIRED.to_vec(),
        ..Dialect::default()
    }
}

counter_set! { |scrape|
    steps: scrape.total("llamacpp:n_decode_total"),
    computed: scrape.total("llamacpp:prompt_tokens_total"),
    cached: scrape.total("llamacpp:prompt_tokens_cached_total"),
    prompt_seconds: scrape.total("llamacpp:prompt_seconds_total"),
    predicted: scrape.total("llamacpp:tokens_predicted_total"),
    predicted_seconds: scrape.total("llamacpp:tokens_predicted_seconds_total"),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    averages: Averages,
    step_seconds: RecentMean,
    /// Busy slots, summed over all steps. Rounding can make it fall, so it is no counter.
    slot_steps: f64,
    /// It has been seen to decode, which an embedding model never does.
    decodes: bool,
}

impl Read for Reader {
    type Counters = Counters;

    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Counters>) -> Reading {
        let Interval { gain, total, seconds, .. } = *interval;
        let mut now = Reading {
            requests_running: scrape.total(RUNNING).unwrap_or(0.0),
            requests_waiting: scrape.total(WAITING).unwrap_or(0.0),
            kv_cache_usage: scrape.fraction("llamacpp:kv_cache_usage_ratio"),
            ..Reading::default()
        };
        self.decodes |=
            total.predicted > 0.0 || (total.computed > 0.0 && gain.steps > gain.computed);
        self.averages.add_hits(gain.cached, gain.computed + gain.cached);
        self.step_seconds.add(gain.predicted_seconds, gain.predicted, STEPS_REMEMBERED);
        let batch = self.batch_size(scrape, interval).unwrap_or(interval.batch_size(&now));
        let steps = if total.steps > 0.0 { gain.steps } else { gain.predicted / batch };
        now.served.prompt_tokens = gain.computed;
        now.served.cached_prompt_tokens = Some(gain.cached);
        now.served.generated_tokens = if self.decodes { steps * batch } else { 0.0 };

        // While no answer ends, those that ran at the start run on.
        let ended = if self.decodes && gain.predicted == 0.0 { 0.0 } else { f64::INFINITY };
        let decode_seconds = match self.step_seconds.get() {
            Some(each) => Some(steps * each),
            // Older versions do not time embeddings.
            None => (!self.decodes && total.prompt_seconds > 0.0).then_some(0.0),
        };
        let busy_seconds = match decode_seconds {
            _ if interval.was_never_idle(&now, ended) => seconds,
            Some(decoding) => (gain.prompt_seconds + decoding).min(seconds),
            None => interval.sampled_busy_seconds(&now),
        };
        now.cost = Some(CostCounters { steps, busy_seconds, context_tokens: 0.0 });
        self.averages.complete(now, self.decodes || total.steps == 0.0, interval)
    }
}

impl Reader {
    fn batch_size(
        &mut self,
        scrape: &impl Scrape,
        interval: &Interval<'_, Counters>,
    ) -> Option<f64> {
        let lifetime_mean = scrape.total("llamacpp:n_busy_slots_per_decode")?;
        let slot_steps = lifetime_mean * interval.total.steps;
        let gain = slot_steps - std::mem::replace(&mut self.slot_steps, slot_steps);
        let slots = interval.sizes.max_sequences.unwrap_or(f64::INFINITY);
        Some(ratio(gain, interval.gain.steps)?.min(slots).max(1.0))
    }
}

fn sizes(slots: &Value) -> Option<Sizes> {
    let slots = slots.as_array().filter(|slots| !slots.is_empty())?;
    Some(Sizes {
        token_capacity: slots.iter().map(|slot| size(&slot["n_ctx"])).sum(),
        batch_token_budget: None,
        engines: 1,
        max_sequences: Some(slots.len() as f64),
    })
}
