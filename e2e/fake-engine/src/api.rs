//! The inference routes, and `/fake/*`, by which a test breaks the replica.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_metrics::Registry;
use weir_service::ApiError;

use crate::Profile;
use crate::answer::{Answer, Api};
use crate::engine::Engine;
use crate::profile::Dialect;
use crate::replica::{Faults, Work};

const BYTES_PER_TOKEN: usize = 4;
const DEFAULT_MAX_TOKENS: usize = 16;

struct Server {
    engine: Arc<Engine>,
    names: Vec<String>,
}

/// Starts an engine on the current runtime. `names` must not be empty.
pub fn router(names: Vec<String>, profile: Profile, load_time: Duration) -> Router {
    let engine = Engine::start(&names[0], profile, load_time);
    let mut router = Router::new();
    if profile.dialect == Dialect::Sglang {
        let info = Json(json!({
            "chunked_prefill_size": profile.max_num_batched_tokens,
            "internal_states": [{"effective_max_running_requests_per_dp": profile.max_num_seqs}],
        }));
        router = router.route("/server_info", get(|| async { info }));
    }
    let speaking = |api| post(move |server, headers, body| generate(api, server, headers, body));
    router
        .route("/v1/completions", speaking(Api::Completions))
        .route("/v1/chat/completions", speaking(Api::Chat))
        .route("/v1/responses", speaking(Api::Responses))
        .route("/v1/messages", speaking(Api::Messages))
        .route("/v1/models", get(models))
        .route("/health", get(|| async {}))
        .route("/metrics", get(metrics))
        .route("/fake/rename", post(rename))
        .route("/fake/corrupt", post(corrupt))
        .route("/fake/restore", post(restore))
        .layer(DefaultBodyLimit::max(16 << 20))
        .with_state(Arc::new(Server { engine, names }))
}

#[derive(Deserialize)]
struct Request {
    model: String,
    #[serde(alias = "input")]
    prompt: Option<Value>,
    messages: Option<Vec<Value>>,
    #[serde(alias = "max_completion_tokens", alias = "max_output_tokens")]
    max_tokens: Option<usize>,
    #[serde(default)]
    ignore_eos: bool,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    stream_options: Value,
}

impl Request {
    fn work(&self, profile: &Profile) -> Result<Work, ApiError> {
        let prompt_tokens = match (&self.messages, &self.prompt) {
            (Some(messages), _) => messages.iter().map(|m| tokens_of(&m["content"])).sum(),
            (None, prompt) => prompt.as_ref().map_or(0, tokens_of),
        };
        let max_tokens = self.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        if prompt_tokens == 0 || max_tokens == 0 {
            return Err(invalid("the prompt is empty, or max_tokens is 0"));
        }
        let longest = profile.max_model_len.min(profile.kv_cache_tokens);
        if prompt_tokens.saturating_add(max_tokens) > longest {
            return Err(invalid(format!("the prompt and max_tokens exceed {longest} tokens")));
        }
        Ok(Work { prompt_tokens, max_tokens, ignore_eos: self.ignore_eos })
    }
}

fn tokens_of(prompt: &Value) -> usize {
    match prompt {
        Value::String(text) => text.len().div_ceil(BYTES_PER_TOKEN),
        Value::Array(ids) => ids.len(),
        _ => 0,
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_request", message)
}

async fn generate(
    api: Api,
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, ApiError> {
    let request: Request = serde_json::from_slice(&body).map_err(|e| invalid(e.to_string()))?;
    if !server.names.contains(&request.model) {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", "no such model"));
    }
    let work = request.work(&server.engine.profile)?;
    let allowed = headers.get("weir-max-queue-tokens").and_then(|n| n.to_str().ok()?.parse().ok());
    let generation =
        server.engine.submit(work, allowed.unwrap_or(usize::MAX)).ok_or_else(|| {
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "queue_full",
                "too many tokens are waiting",
            )
            .retry_after(Duration::from_secs(1))
        })?;
    let answer = Answer { api, model: request.model, work, generation };
    if request.stream {
        Ok(answer.stream(request.stream_options["include_usage"] == true))
    } else {
        answer.whole().await
    }
}

async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    let model = |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "fake"});
    Json(json!({"object": "list", "data": server.names.iter().map(model).collect::<Vec<_>>()}))
}

async fn metrics(State(server): State<Arc<Server>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, Registry::CONTENT_TYPE)], server.engine.scrape())
}

#[derive(Deserialize)]
struct Rename {
    from: String,
    to: String,
}

async fn rename(State(server): State<Arc<Server>>, Query(rename): Query<Rename>) {
    server.engine.change_faults(|faults| faults.renamed = Some((rename.from, rename.to)));
}

async fn corrupt(State(server): State<Arc<Server>>) {
    server.engine.change_faults(|faults| faults.corrupt = true);
}

async fn restore(State(server): State<Arc<Server>>) {
    server.engine.change_faults(|faults| *faults = Faults::default());
}
