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
    let mut load = GatewayLoad { counts_outcomes: true, ..GatewayLoad::default() };
    for queue in gateway.directory.queues() {
        let Some((held, ejected)) = queue.load(gateway.limits.max_queue_wait) else { continue };
        load.models.insert(queue.key.to_string(), held);
        if !ejected.is_empty() {
            load.ejected.insert(queue.key.to_string(), ejected);
        }
    }
    Json(load)
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> Response {
    // A thousand Models make megabytes of text, which no stream should wait behind.
    let rendered = tokio::task::spawn_blocking(move || {
        for queue in gateway.directory.queues() {
            let (held, ejected) = queue.load(gateway.limits.max_queue_wait).unwrap_or_default();
            queue.metrics.show(held, ejected.len());
        }
        gateway.metrics.render()
    });
    match rendered.await {
        Ok(text) => ([(header::CONTENT_TYPE, Registry::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
