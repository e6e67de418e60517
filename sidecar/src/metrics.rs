//! The sidecar's own metrics.

use std::time::Duration;

use prometheus::{CounterVec, Gauge, GaugeVec};
use weir_metrics::catalogue::sidecar;
use weir_metrics::{FaultReason, Registry};

use crate::inspector::Snapshot;

pub(crate) struct Metrics {
    registry: Registry,
    valid: Gauge,
    estimated: Gauge,
    faults: GaugeVec,
    scrapes: CounterVec,
    scrape_duration: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::default();
        let scrapes = registry.counter(&sidecar::SCRAPES);
        for outcome in ["ok", "unreachable", "unreadable"] {
            scrapes.with_label_values(&[outcome]);
        }
        let unlabelled = |spec| registry.gauge(spec).with_label_values::<&str>(&[]);
        Self {
            valid: unlabelled(&sidecar::METRICS_VALID),
            estimated: unlabelled(&sidecar::ESTIMATED),
            scrape_duration: unlabelled(&sidecar::SCRAPE_DURATION),
            faults: registry.gauge(&sidecar::CONTRACT_FAULTS),
            scrapes,
            registry,
        }
    }

    pub(crate) fn record_scrape(&self, snapshot: &Snapshot, duration: Duration) {
        let outcome = match snapshot.reading.as_ref().map_err(|fault| fault.reason) {
            Err(FaultReason::EngineUnreachable) => "unreachable",
            Err(FaultReason::ScrapeUnreadable) => "unreadable",
            _ => "ok",
        };
        self.scrapes.with_label_values(&[outcome]).inc();
        self.scrape_duration.set(duration.as_secs_f64());
    }

    pub(crate) fn render(&self, snapshot: &Snapshot, dashboard_faults: usize) -> String {
        // An engine that is still loading has broken no contract.
        let is_silent = snapshot
            .reading
            .as_ref()
            .is_err_and(|fault| fault.reason == FaultReason::EngineUnreachable);
        let scaling_faults = if is_silent { 0 } else { snapshot.scaling_faults.len() };
        self.valid.set(snapshot.reading.is_ok().into());
        self.estimated.set((!snapshot.estimates.is_empty()).into());
        self.faults.with_label_values(&["scaling"]).set(scaling_faults as f64);
        self.faults.with_label_values(&["dashboards"]).set(dashboard_faults as f64);
        self.registry.render()
    }
}
