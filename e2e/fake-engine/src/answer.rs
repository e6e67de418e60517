//! An answer, whole or streamed, in the shape of each API.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use weir_service::ApiError;

use crate::engine::Generation;
use crate::replica::{Output, Work};

const TOKEN: &str = " tok";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Api {
    Completions,
    Chat,
    Responses,
    Messages,
}

pub(crate) struct Answer {
    pub(crate) api: Api,
    pub(crate) model: String,
    pub(crate) work: Work,
    pub(crate) generation: Generation,
}

impl Answer {
    pub(crate) async fn whole(mut self) -> Result<Response, ApiError> {
        while let Some(output) = self.generation.outputs.recv().await {
            if output == Output::Corrupted {
                return Err(corrupted());
            }
        }
        let tokens = self.work.max_tokens;
        let body = match self.api {
            Api::Responses => self.response(tokens),
            Api::Messages => self.message(tokens),
            Api::Completions | Api::Chat => {
                let choice = self.choice("message", &TOKEN.repeat(tokens), Some("length"));
                self.envelope("chat.completion", &[choice], self.usage())
            }
        };
        Ok(Json(body).into_response())
    }

    pub(crate) fn stream(self, include_usage: bool) -> Response {
        let events = futures::stream::unfold(
            (self.opening(), self),
            move |(opening, mut answer)| async move {
                let events = match answer.generation.outputs.recv().await? {
                    Output::Token => answer.token(None),
                    Output::LastToken => {
                        answer.token(Some("length")) + &answer.ending(include_usage)
                    }
                    Output::Corrupted => format!("data: {}\n\n", corrupted().body()),
                };
                Some((Ok::<_, Infallible>(opening + &events), (String::new(), answer)))
            },
        );
        ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
    }

    fn opening(&self) -> String {
        match self.api {
            Api::Completions | Api::Chat => String::new(),
            Api::Responses => typed("response.created", json!({"response": self.response(0)})),
            Api::Messages => typed("message_start", json!({"message": self.message(0)})),
        }
    }

    fn token(&self, finish_reason: Option<&str>) -> String {
        match self.api {
            Api::Completions | Api::Chat => {
                self.chunk(&[self.choice("delta", TOKEN, finish_reason)], Value::Null)
            }
            Api::Responses => typed(
                "response.output_text.delta",
                json!({"output_index": 0, "content_index": 0, "delta": TOKEN}),
            ),
            Api::Messages => typed(
                "content_block_delta",
                json!({"index": 0, "delta": {"type": "text_delta", "text": TOKEN}}),
            ),
        }
    }

    fn ending(&self, include_usage: bool) -> String {
        let tokens = self.work.max_tokens;
        match self.api {
            Api::Completions | Api::Chat => {
                let usage =
                    if include_usage { self.chunk(&[], self.usage()) } else { String::new() };
                usage + "data: [DONE]\n\n"
            }
            Api::Responses => {
                typed("response.completed", json!({"response": self.response(tokens)}))
            }
            Api::Messages => {
                let end = json!({"delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": tokens}});
                typed("message_delta", end) + &typed("message_stop", json!({}))
            }
        }
    }

    fn response(&self, tokens: usize) -> Value {
        let mut response = self.message(tokens);
        let content = json!([{"type": "output_text", "text": TOKEN.repeat(tokens)}]);
        response["object"] = "response".into();
        response["output"] = json!([{"type": "message", "role": "assistant", "content": content}]);
        response
    }

    fn message(&self, tokens: usize) -> Value {
        json!({
            "id": format!("fake-{}", self.generation.id),
            "model": self.model,
            "role": "assistant",
            "content": [{"type": "text", "text": TOKEN.repeat(tokens)}],
            "usage": {"input_tokens": self.work.prompt_tokens, "output_tokens": tokens},
        })
    }

    fn chunk(&self, choices: &[Value], usage: Value) -> String {
        format!("data: {}\n\n", self.envelope("chat.completion.chunk", choices, usage))
    }

    fn choice(&self, chat_field: &str, text: &str, finish_reason: Option<&str>) -> Value {
        if self.api == Api::Chat {
            let message = json!({"role": "assistant", "content": text});
            json!({"index": 0, chat_field: message, "finish_reason": finish_reason})
        } else {
            json!({"index": 0, "text": text, "finish_reason": finish_reason})
        }
    }

    fn envelope(&self, chat_object: &str, choices: &[Value], usage: Value) -> Value {
        json!({
            "id": format!("fake-{}", self.generation.id),
            "object": if self.api == Api::Chat { chat_object } else { "text_completion" },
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

fn typed(name: &str, mut data: Value) -> String {
    data["type"] = name.into();
    format!("event: {name}\ndata: {data}\n\n")
}

fn corrupted() -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "corrupted_request", "the logits held a NaN")
}
