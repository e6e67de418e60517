//! The HTTP API: OpenAI's endpoints, `/health` and `/metrics`.

mod answer;
mod chat;
mod completions;
mod embeddings;
mod fields;
mod guard;
mod harmless;
mod intake;
mod json_size;
mod parameters;
mod prepare;
mod reply;
#[cfg(test)]
mod tests;
mod tokenise;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use weir_metrics::Registry;
use weir_service::ApiError;

pub(crate) use self::intake::Intake;
use crate::engine::Failure;
use crate::model::Model;

pub(crate) struct Server {
    pub(crate) model: Model,
    /// What clients may put in `model`. The first labels the metrics.
    pub(crate) names: Vec<String>,
    /// With none, anyone may call.
    pub(crate) api_keys: Vec<String>,
    pub(crate) intake: Intake,
    pub(crate) started: jiff::Timestamp,
}

pub(crate) fn router(server: Server) -> Router {
    let server = Arc::new(server);
    Router::new()
        .route("/v1/completions", post(completions::create))
        .route("/v1/chat/completions", post(chat::create))
        .route("/v1/embeddings", post(embeddings::create))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(show_model))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&server), guard::authenticate))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .fallback(async || {
            let message = "there is no such route; this engine serves /v1/chat/completions, \
                           /v1/completions, /v1/embeddings and /v1/models";
            ApiError::new(StatusCode::NOT_FOUND, "unknown_route", message)
        })
        .method_not_allowed_fallback(async || {
            let message = "this route takes another method; see the Allow header";
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .layer(middleware::from_fn(guard::identify))
        .with_state(server)
}

impl Server {
    /// The name to answer under. A request that names no model means the only one.
    fn served_name(&self, asked: Option<String>) -> Result<String, ApiError> {
        match asked {
            None => Ok(self.names[0].clone()),
            Some(name) if self.names.contains(&name) => Ok(name),
            Some(name) => {
                let served = self.names.join(", ");
                let message = format!("the model `{name:.200}` is not served here; use {served}");
                Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).param("model"))
            }
        }
    }

    fn describe(&self, name: &str) -> Value {
        json!({
            "id": name,
            "object": "model",
            "created": self.started.as_second(),
            "owned_by": "weir",
            "max_model_len": self.model.longest_sequence(),
        })
    }
}

async fn list_models(State(server): State<Arc<Server>>) -> Json<Value> {
    let models: Vec<_> = server.names.iter().map(|name| server.describe(name)).collect();
    Json(json!({"object": "list", "data": models}))
}

async fn show_model(
    State(server): State<Arc<Server>>,
    Path(name): Path<String>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(server.describe(&server.served_name(Some(name))?)))
}

async fn health(State(server): State<Arc<Server>>) -> Result<(), ApiError> {
    server.model.engine().failure().map_or(Ok(()), |failure| Err(failure.clone().into()))
}

async fn metrics(State(server): State<Arc<Server>>) -> impl IntoResponse {
    let engine = server.model.engine();
    ([(header::CONTENT_TYPE, Registry::CONTENT_TYPE)], engine.metrics.render(&engine.gauges()))
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let message = failure.to_string();
        match failure {
            Failure::Busy { .. } => intake::too_many("engine_busy", message),
            Failure::QueueFull { .. } => intake::too_many("queue_full", message),
            Failure::Corrupted => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "corrupted_output", message)
            }
            Failure::Grammar(_) => {
                Self::new(StatusCode::BAD_REQUEST, "schema_too_complex", message)
            }
            Failure::Engine(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "engine_failed", message)
            }
        }
    }
}
