//! `/health` and `/metrics`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::sync::watch;
use weir_metrics::Registry;

use crate::metrics::Metrics;

const STALLED: Duration = Duration::from_secs(15);

/// When the control loop last turned, on a leader and on a standby alike.
#[derive(Clone, Default)]
pub(crate) struct Heartbeat(watch::Sender<Option<Instant>>);

impl Heartbeat {
    pub(crate) fn beat(&self) {
        self.0.send_replace(Some(Instant::now()));
    }

    fn health(&self) -> (StatusCode, &'static str) {
        match self.0.borrow().map(|beat| beat.elapsed()) {
            None => (StatusCode::SERVICE_UNAVAILABLE, "listing Models and their pods\n"),
            Some(quiet) if quiet > STALLED => {
                (StatusCode::SERVICE_UNAVAILABLE, "the control loop has stalled\n")
            }
            Some(_) => (StatusCode::OK, "ok\n"),
        }
    }
}

pub(crate) fn router(heartbeat: Heartbeat, metrics: Arc<Metrics>) -> Router {
    let render =
        async move || ([(header::CONTENT_TYPE, Registry::CONTENT_TYPE)], metrics.registry.render());
    Router::new()
        .route("/health", get(async move || heartbeat.health()))
        .route("/metrics", get(render))
}
