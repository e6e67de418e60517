//! The sidecar's own metrics, served after its engine's.

use super::Unit::{Count, Seconds};
use super::{Spec, engine, metrics};

/// The gauges of Weir's engine that the sidecar works out for an engine that lacks them.
pub const ADDED: [Spec; 6] = [
    engine::TOKENS_IN_QUEUE,
    engine::TOKENS_IN_QUEUE_BY_PHASE,
    engine::TOKENS_IN_BATCH,
    engine::TOKEN_CAPACITY,
    engine::BATCH_TOKEN_BUDGET,
    engine::KV_CACHE_USAGE,
];

metrics! {
    labels: &[];

    METRICS_VALID = Spec::gauge("weir_sidecar_metrics_valid", Count,
        "1 while the engine exports all that scaling needs, else 0.");
    CONTRACT_FAULTS = Spec::gauge("weir_sidecar_contract_faults", Count,
        "Errors found in the last check, by what they break: scaling or dashboards.")
        .labelled(&["breaks"]);
    SCRAPES = Spec::counter("weir_sidecar_scrapes_total", Count,
        "Scrapes of the engine, by outcome: ok, unreachable or unreadable.").labelled(&["outcome"]);
    SCRAPE_DURATION = Spec::gauge("weir_sidecar_scrape_duration_seconds", Seconds,
        "How long the last scrape took.");
    ESTIMATED = Spec::gauge("weir_sidecar_estimated", Count,
        "1 while the sidecar adds its estimates of the token gauges that the engine lacks, else 0.");
}
