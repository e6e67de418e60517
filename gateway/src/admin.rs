//! The routes for the operator, Prometheus and the kubelet.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use weir_metrics::{GatewayLoad, Registry};
use weir_service::ApiError;

use crate::Gateway;

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/load", get(load))
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .with_state(gateway)
}

pub(crate) async fn health(State(gateway): State<Arc<Gateway>>) -> Result<(), ApiError> {
    gateway.directory.names()?;
    Ok(())
}

async fn load(State(gateway): State<Arc<Gateway>>) -> Json<GatewayLoad> {
    let queues = gateway.directory.queues();
    let models = queues.iter().filter_map(|queue| Some((queue.key.to_string(), queue.load()?)));
    Json(GatewayLoad { models: models.collect(), counts_outcomes: true, ..GatewayLoad::default() })
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> Response {
    // A thousand Models make megabytes of text, which no stream should wait behind.
    let rendered = tokio::task::spawn_blocking(move || {
        for queue in gateway.directory.queues() {
            queue.metrics.show(queue.load().unwrap_or_default());
        }
        gateway.metrics.render()
    });
    match rendered.await {
        Ok(text) => ([(header::CONTENT_TYPE, Registry::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
