//! The sidecar's HTTP API. No route changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{self, Query};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weir_check::{Finding, Report, Severity};
use weir_metrics::{Load, Registry};

use crate::inspector::Snapshot;
use crate::metrics::Metrics;
use crate::monitor::Monitor;

/// How many dashboard faults `/load` spells out; `/report` has them all.
const LISTED_FAULTS: usize = 20;

#[derive(Clone)]
pub(crate) struct State {
    pub monitor: Monitor,
    pub dashboards: watch::Receiver<Report>,
    pub metrics: Arc<Metrics>,
    pub shutdown: CancellationToken,
}

pub(crate) fn router(state: State) -> Router {
    Router::new()
        .route("/load", get(load))
        .route("/report", get(report))
        .route("/metrics", get(metrics))
        .route("/drain", get(drain))
        .route("/health", get(StatusCode::OK))
        .with_state(state)
}

async fn load(state: extract::State<State>) -> Json<Load> {
    let snapshot = state.monitor.latest().await;
    let dashboards = state.dashboards.borrow();
    let mut faults = dashboard_faults(&snapshot, &dashboards);
    let mut sentences: Vec<_> =
        faults.by_ref().take(LISTED_FAULTS).map(Finding::to_string).collect();
    match faults.count() {
        0 => {}
        more => sentences.push(format!("{more} more are in the sidecar's /report")),
    }
    Json(Load {
        reading: snapshot.reading.as_ref().ok().copied(),
        fault: snapshot.reading.as_ref().err().cloned(),
        age_seconds: snapshot.taken.elapsed().as_secs_f64(),
        dashboard_faults: sentences,
        first_token_seconds: snapshot.first_token_seconds.clone(),
    })
}

async fn report(state: extract::State<State>) -> Json<Report> {
    let snapshot = state.monitor.latest().await;
    let mut report = state.dashboards.borrow().clone();
    report
        .findings
        .splice(..0, snapshot.scaling_faults.iter().chain(&snapshot.other_findings).cloned());
    Json(report)
}

async fn metrics(state: extract::State<State>) -> impl IntoResponse {
    let snapshot = state.monitor.latest().await;
    let faults = dashboard_faults(&snapshot, &state.dashboards.borrow()).count();
    let own = state.metrics.render(&snapshot, faults);
    (
        [(header::CONTENT_TYPE, Registry::CONTENT_TYPE)],
        [&snapshot.text[..], snapshot.estimates.as_bytes(), own.as_bytes()].concat(),
    )
}

#[derive(Deserialize)]
struct Drain {
    /// Seconds to wait first, while the pod leaves its Service and requests still arrive.
    #[serde(default)]
    delay: u16,
}

async fn drain(state: extract::State<State>, Query(drain): Query<Drain>) -> impl IntoResponse {
    let drained = async {
        tokio::time::sleep(Duration::from_secs(drain.delay.into())).await;
        state.monitor.until_idle().await;
    };
    match state.shutdown.run_until_cancelled(drained).await {
        Some(()) => (StatusCode::OK, "idle\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "the sidecar is stopping\n"),
    }
}

/// The errors that blank a panel and leave scaling alone.
fn dashboard_faults<'a>(
    snapshot: &'a Snapshot,
    dashboards: &'a Report,
) -> impl Iterator<Item = &'a Finding> {
    let in_scrape =
        snapshot.other_findings.iter().filter(|finding| finding.severity == Severity::Error);
    dashboards.errors().chain(in_scrape)
}
