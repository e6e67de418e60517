//! `POST /v1/embeddings`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_service::ApiError;

use super::Server;
use super::fields::{Fields, Input, invalid, unsupported};
use super::intake::{Envelope, receive};
use super::tokenise::{Room, Tokeniser};
use crate::metrics::Outcome;
use crate::model::{EmbeddingModel, Model};

/// OpenAI's limit.
const MOST_INPUTS: usize = 2048;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    /// Little-endian F32, which the official clients ask for by default.
    Base64,
}

#[derive(Serialize)]
struct List {
    object: &'static str,
    model: String,
    data: Vec<Item>,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Embedding,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Embedding {
    Float(Vec<f32>),
    Base64(String),
}

pub(super) async fn create(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, ApiError> {
    let Model::Embedding(model) = &server.model else {
        return Err(invalid("model", "is not an embedding model; use /v1/chat/completions"));
    };
    let shared = Arc::clone(model);
    let ((inputs, encoding), envelope) =
        receive(&server, request, move |fields| parse(&shared, fields)).await?;
    let tokeniser = Tokeniser {
        param: "input",
        vocabulary: Arc::clone(&model.vocabulary),
        add_special_tokens: true,
        room: Room { tokens: model.capacity.context, set_by: "the model's context" },
    };
    let inputs = tokeniser.run(&server.intake, inputs).await?;
    // Moved whole, so that the body's bytes no longer count while the request is in the queue.
    let Envelope { id, model: name, arrived, arrival, .. } = { envelope };
    let tokens: usize = inputs.iter().map(Vec::len).sum();
    let vectors = model.engine.submit(inputs, arrived, arrival).await;
    tracing::info!(
        request_id = id,
        outcome = if vectors.is_ok() { Outcome::Stop } else { Outcome::Error }.as_str(),
        prompt_tokens = tokens,
        milliseconds = arrived.elapsed().as_millis() as u64,
        "request ended"
    );
    let item =
        |(index, vector)| Item { object: "embedding", index, embedding: encoding.apply(vector) };
    let list = List {
        object: "list",
        model: name,
        data: vectors?.into_iter().enumerate().map(item).collect(),
        usage: json!({"prompt_tokens": tokens, "total_tokens": tokens}),
    };
    Ok(Json(list).into_response())
}

fn parse(model: &EmbeddingModel, mut fields: Fields) -> Result<(Vec<Input>, Encoding), ApiError> {
    let inputs = fields.inputs("input", MOST_INPUTS)?;
    let encoding = fields.take("encoding_format")?.unwrap_or_default();
    if fields.take("dimensions")?.is_some_and(|asked: usize| asked != model.dimensions) {
        let rule = format_args!("must be this model's {}, or be left out", model.dimensions);
        return Err(unsupported("dimensions", rule));
    }
    fields.finish()?;
    // Another tokenizer's ids would give a meaningless vector. This one's can be told by their first.
    let first_ids = inputs.iter().filter_map(|input| match input {
        Input::Tokens(ids) => ids.first(),
        Input::Text(_) => None,
    });
    if let Some(id) = model.opening_token.filter(|id| first_ids.clone().any(|first| first != id)) {
        let rule = format_args!(
            "has token ids that do not begin with {id}, so they are another tokenizer's; \
             send text (in LangChain, set check_embedding_ctx_length=False)"
        );
        return Err(invalid("input", rule));
    }
    Ok((inputs, encoding))
}

impl Encoding {
    fn apply(self, vector: Vec<f32>) -> Embedding {
        match self {
            Self::Float => Embedding::Float(vector),
            Self::Base64 => {
                let bytes: Vec<u8> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
                Embedding::Base64(BASE64_STANDARD.encode(bytes))
            }
        }
    }
}
