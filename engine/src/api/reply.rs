//! Writes an answer in OpenAI's shapes, whole or as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use weir_service::ApiError;

use super::Server;
use super::answer::{Answer, Delta, Emitted};
use super::fields::{Fields, invalid};
use super::intake::receive;
use super::parameters::{self, Specifics, ToolUse};
use super::prepare::Prepared;
use crate::model::{Model, TextModel};
use crate::text::{CallDelta, ReasoningParser, Vocabulary};

const DONE: &str = "data: [DONE]\n\n";
/// JSON has no infinity. This is OpenAI's value for a token that could not be chosen.
const LEAST_LOGPROB: f32 = -9999.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Endpoint {
    Completions,
    Chat,
}

impl Endpoint {
    pub(super) fn prompt_field(self) -> &'static str {
        match self {
            Self::Completions => "prompt",
            Self::Chat => "messages",
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct StreamOptions {
    include_usage: Option<bool>,
    continuous_usage_stats: Option<bool>,
}

/// The parameters that shape the reply, which the engine need not know.
pub(super) struct Presentation {
    pub(super) endpoint: Endpoint,
    pub(super) stream: Option<StreamOptions>,
    pub(super) stops: Arc<[String]>,
    pub(super) token_ids: bool,
    pub(super) tools: Option<ToolUse>,
    pub(super) reasoning: Option<ReasoningParser>,
}

/// Serves a request of the endpoint whose own fields `specifics` reads.
pub(super) async fn generate(
    server: &Arc<Server>,
    request: Request,
    specifics: fn(&TextModel, &mut Fields) -> Result<Specifics, ApiError>,
) -> Result<Response, ApiError> {
    let Model::Text(model) = &server.model else {
        return Err(invalid("model", "is an embedding model; use /v1/embeddings"));
    };
    let shared = Arc::clone(model);
    let (draft, mut envelope) = receive(server, request, move |mut fields| {
        let specifics = specifics(&shared, &mut fields)?;
        parameters::read(&shared, fields, specifics)
    })
    .await?;
    let Prepared { generation, grammar, presentation } =
        draft.prepare(model, &server.intake, &mut envelope).await?;
    let name = std::mem::take(&mut envelope.model);
    let answer = Answer::begin(model, generation, grammar, &presentation, envelope)?;
    let prefix = if presentation.endpoint == Endpoint::Chat { "chatcmpl" } else { "cmpl" };
    let reply = Reply {
        id: format!("{prefix}-{}", unique_id()),
        created: jiff::Timestamp::now().as_second(),
        model: name,
        vocabulary: Arc::clone(&model.vocabulary),
        presentation,
        answer,
    };
    match reply.presentation.stream {
        Some(options) => Ok(reply.stream(options)),
        None => reply.whole().await,
    }
}

struct Reply {
    id: String,
    created: i64,
    model: String,
    vocabulary: Arc<Vocabulary>,
    presentation: Presentation,
    answer: Answer,
}

impl Reply {
    async fn whole(mut self) -> Result<Response, ApiError> {
        let mut choices: Vec<_> = (0..self.answer.choices()).map(|_| Delta::default()).collect();
        while let Some(delta) = self.answer.next().await? {
            choices[delta.index].extend(delta);
        }
        Ok(Json(self.body(choices, true)).into_response())
    }

    /// The headers go at once, and then nothing before the first token: until that byte a
    /// gateway can still try another replica.
    fn stream(self, options: StreamOptions) -> Response {
        let events = futures::stream::unfold(Some(self), move |reply| async move {
            let mut reply = reply?;
            let (event, rest) = match reply.answer.next().await {
                Ok(Some(delta)) => {
                    let chunk =
                        reply.body(vec![delta], options.continuous_usage_stats == Some(true));
                    (event(&chunk), Some(reply))
                }
                Ok(None) if options.include_usage == Some(true) => {
                    (event(&reply.body(Vec::new(), true)) + DONE, None)
                }
                Ok(None) => (DONE.to_owned(), None),
                Err(failure) => (event(&ApiError::from(failure).body()) + DONE, None),
            };
            Some((Ok::<_, Infallible>(event), rest))
        });
        let headers =
            [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
        (headers, Body::from_stream(events)).into_response()
    }

    fn body(&self, choices: Vec<Delta>, with_usage: bool) -> Value {
        let object = match (self.presentation.endpoint, self.presentation.stream) {
            (Endpoint::Completions, _) => "text_completion",
            (Endpoint::Chat, None) => "chat.completion",
            (Endpoint::Chat, Some(_)) => "chat.completion.chunk",
        };
        let mut body =
            json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        body["choices"] = choices.into_iter().map(|delta| self.choice(delta)).collect();
        if with_usage {
            body["usage"] = self.answer.usage();
        }
        body
    }

    fn choice(&self, delta: Delta) -> Value {
        let mut choice = json!({"index": delta.index});
        choice["logprobs"] = match self.presentation.endpoint {
            Endpoint::Completions => self.completion_logprobs(&delta.tokens),
            Endpoint::Chat => self.chat_logprobs(&delta.tokens),
        }
        .into();
        choice["finish_reason"] = delta.finish_reason.into();
        if self.presentation.token_ids {
            choice["token_ids"] = delta.tokens.iter().map(|token| token.id).collect();
        }
        match (self.presentation.endpoint, self.presentation.stream) {
            (Endpoint::Completions, _) => choice["text"] = delta.text.into(),
            (Endpoint::Chat, None) => choice["message"] = message(delta, false),
            (Endpoint::Chat, Some(_)) => choice["delta"] = message(delta, true),
        }
        choice
    }

    fn completion_logprobs(&self, tokens: &[Emitted]) -> Option<Value> {
        let (mut chosen, mut top) = (Vec::new(), Vec::new());
        for token in tokens {
            let logprobs = token.logprobs.as_ref()?;
            chosen.push(logprobs.chosen.max(LEAST_LOGPROB));
            let mut listed = Map::new();
            for &(id, logprob) in logprobs.top.iter().chain([&(token.id, logprobs.chosen)]) {
                listed.entry(self.spelling(id)).or_insert(logprob.max(LEAST_LOGPROB).into());
            }
            top.push(listed);
        }
        Some(json!({
            "tokens": Vec::from_iter(tokens.iter().map(|token| self.spelling(token.id))),
            "token_logprobs": chosen,
            "top_logprobs": top,
            "text_offset": Vec::from_iter(tokens.iter().map(|token| token.offset)),
        }))
    }

    fn chat_logprobs(&self, tokens: &[Emitted]) -> Option<Value> {
        let entry = |id, logprob: f32| {
            let (token, bytes) = (self.spelling(id), self.vocabulary.bytes(id));
            json!({"token": token, "logprob": logprob.max(LEAST_LOGPROB), "bytes": bytes})
        };
        let content = tokens.iter().map(|token| {
            let logprobs = token.logprobs.as_ref()?;
            let mut chosen = entry(token.id, logprobs.chosen);
            chosen["top_logprobs"] = logprobs.top.iter().map(|&(id, p)| entry(id, p)).collect();
            Some(chosen)
        });
        Some(json!({"content": content.collect::<Option<Vec<_>>>()?}))
    }

    /// A token that is part of a character is spelt as OpenAI does, so that no two are alike.
    fn spelling(&self, id: u32) -> String {
        let bytes = self.vocabulary.bytes(id);
        str::from_utf8(bytes)
            .map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), str::to_owned)
    }
}

fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

fn message(delta: Delta, streamed: bool) -> Value {
    let mut message = json!({});
    if delta.opens_choice || !streamed {
        message["role"] = "assistant".into();
    }
    let only_calls = !delta.calls.is_empty() && delta.text.trim().is_empty();
    message["content"] = if only_calls { Value::Null } else { delta.text.into() };
    if !delta.reasoning.is_empty() {
        message["reasoning_content"] = delta.reasoning.into();
    }
    if !delta.calls.is_empty() {
        message["tool_calls"] = delta.calls.into_iter().map(|it| tool_call(it, streamed)).collect();
    }
    message
}

fn tool_call(delta: CallDelta, streamed: bool) -> Value {
    let mut call = match delta.name {
        Some(name) => {
            let id = format!("call_{}", unique_id());
            json!({"id": id, "type": "function", "function": {"name": name}})
        }
        None => json!({}),
    };
    call["function"]["arguments"] = delta.arguments.into();
    if streamed {
        call["index"] = delta.index.into();
    }
    call
}
