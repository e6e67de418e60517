//! The OpenAI routes, and `/fake/*`, by which a test breaks the replica.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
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
use crate::engine::{Engine, Generation};
use crate::profile::Dialect;
use crate::replica::{Faults, Output, Work};

const BYTES_PER_TOKEN: usize = 4;
const TOKEN: &str = " tok";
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
    router
        .route("/v1/completions", post(generate))
        .route("/v1/chat/completions", post(generate))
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
    prompt: Option<Value>,
    messages: Option<Vec<Value>>,
    #[serde(alias = "max_completion_tokens")]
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

fn corrupted() -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "corrupted_request", "the logits held a NaN")
}

async fn generate(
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
    let answer =
        Answer { chat: request.messages.is_some(), model: request.model, work, generation };
    if request.stream {
        Ok(answer.stream(request.stream_options["include_usage"] == true))
    } else {
        answer.whole().await
    }
}

struct Answer {
    chat: bool,
    model: String,
    work: Work,
    generation: Generation,
}

impl Answer {
    async fn whole(mut self) -> Result<Response, ApiError> {
        while let Some(output) = self.generation.outputs.recv().await {
            if output == Output::Corrupted {
                return Err(corrupted());
            }
        }
        let choice = self.choice("message", &TOKEN.repeat(self.work.max_tokens), Some("length"));
        Ok(Json(self.envelope("chat.completion", &[choice], self.usage())).into_response())
    }

    fn stream(self, include_usage: bool) -> Response {
        let events = futures::stream::unfold(self, move |mut answer| async move {
            let output = answer.generation.outputs.recv().await?;
            Some((Ok::<_, Infallible>(answer.events(output, include_usage)), answer))
        });
        ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
    }

    fn events(&self, output: Output, include_usage: bool) -> String {
        let event = |choices: &[Value], usage| {
            format!("data: {}\n\n", self.envelope("chat.completion.chunk", choices, usage))
        };
        let token = |reason| event(&[self.choice("delta", TOKEN, reason)], Value::Null);
        match output {
            Output::Token => token(None),
            Output::Corrupted => format!("data: {}\n\n", corrupted().body()),
            Output::LastToken => {
                let usage = if include_usage { event(&[], self.usage()) } else { String::new() };
                format!("{}{usage}data: [DONE]\n\n", token(Some("length")))
            }
        }
    }

    fn choice(&self, chat_field: &str, text: &str, finish_reason: Option<&str>) -> Value {
        if self.chat {
            let message = json!({"role": "assistant", "content": text});
            json!({"index": 0, chat_field: message, "finish_reason": finish_reason})
        } else {
            json!({"index": 0, "text": text, "finish_reason": finish_reason})
        }
    }

    fn envelope(&self, chat_object: &str, choices: &[Value], usage: Value) -> Value {
        json!({
            "id": format!("fake-{}", self.generation.id),
            "object": if self.chat { chat_object } else { "text_completion" },
            "created": 0,
            "model": self.model,
            "choices": choices,
            "usage": usage,
        })
    }

    fn usage(&self) -> Value {
        let Work { prompt_tokens, max_tokens, .. } = self.work;
        json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": max_tokens,
            "total_tokens": prompt_tokens + max_tokens,
        })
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
