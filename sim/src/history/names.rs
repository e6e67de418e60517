//! The series that a history is read from.

use std::cell::RefCell;
use std::collections::BTreeMap;

use weir_engines::{Adapter, AssumedLengths, Engine, Scrape};

/// One engine's metrics, beyond those that its adapter names.
#[derive(Debug)]
#[non_exhaustive]
pub struct Names {
    pub engine: Engine,
    /// Each replica exports one of these from its start, and no router does.
    pub replica_markers: &'static [&'static str],
    /// That of the tokens that were computed, and for older versions that of whole prompts.
    pub prompt_buckets: [&'static str; 2],
    pub output_buckets: &'static str,
    pub first_token_buckets: &'static str,
    pub(super) prompt_tokens: &'static str,
    pub(super) requests: &'static str,
    pub(super) steps: &'static str,
    /// Whether the adapter's generated tokens include the one that ends a prefill.
    pub(super) counts_first_token: bool,
}

impl Names {
    pub const ALL: &[Self] = &[
        Self {
            engine: Engine::Vllm,
            replica_markers: &["vllm:prompt_tokens_total"],
            prompt_buckets: [
                "vllm:request_prefill_kv_computed_tokens_bucket",
                "vllm:request_prompt_tokens_bucket",
            ],
            output_buckets: "vllm:request_generation_tokens_bucket",
            first_token_buckets: "vllm:time_to_first_token_seconds_bucket",
            prompt_tokens: "vllm:prompt_tokens_total",
            requests: "vllm:request_success_total",
            steps: "vllm:iteration_tokens_total_count",
            counts_first_token: true,
        },
        Self {
            engine: Engine::Sglang,
            replica_markers: &["sglang:num_running_reqs", "sglang:prompt_tokens_total"],
            prompt_buckets: [
                "sglang:uncached_prompt_tokens_histogram_bucket",
                "sglang:prompt_tokens_histogram_bucket",
            ],
            output_buckets: "sglang:generation_tokens_histogram_bucket",
            first_token_buckets: "sglang:time_to_first_token_seconds_bucket",
            prompt_tokens: "sglang:prompt_tokens_total",
            requests: "sglang:num_requests_total",
            steps: "sglang:cuda_graph_passes_total",
            counts_first_token: false,
        },
    ];

    /// Every name that the adapter's series have had, each with today's.
    pub fn spellings(&self) -> BTreeMap<String, &'static str> {
        let dialect = self.engine.dialect();
        let mut spellings = BTreeMap::new();
        for name in self.read_by_adapter() {
            spellings.entry(name.to_owned()).or_insert(name);
            for metric in dialect.metrics.iter().filter(|metric| metric.owns(name)) {
                let suffix = &name[metric.name.len()..];
                let former = dialect.former_names(&metric.name);
                spellings.extend(former.map(|old| (format!("{old}{suffix}"), name)));
            }
        }
        spellings
    }

    /// Without these, the traffic is unknown.
    pub(super) fn required(&self) -> impl Iterator<Item = &'static str> {
        let needed = self.engine.dialect().metrics.iter().filter(|it| it.needed_for_scaling);
        needed.map(|metric| metric.name.as_str()).chain([self.requests])
    }

    /// Given a scrape that has nothing, an adapter tries every name that it knows.
    pub(super) fn read_by_adapter(&self) -> Vec<&'static str> {
        let asked = Asked::default();
        Adapter::new(self.engine, AssumedLengths::default()).read(&asked, 0.0);
        asked.0.into_inner()
    }
}

#[derive(Default)]
struct Asked(RefCell<Vec<&'static str>>);

impl Scrape for Asked {
    fn total(&self, name: &'static str) -> Option<f64> {
        self.0.borrow_mut().push(name);
        None
    }

    fn total_where(&self, name: &'static str, _: &'static str, _: &'static str) -> Option<f64> {
        self.total(name)
    }

    fn label_total(&self, name: &'static str, _: &'static str) -> Option<f64> {
        self.total(name)
    }
}
