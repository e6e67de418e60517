//! `POST /v1/completions`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use weir_service::ApiError;

use super::Server;
use super::fields::Fields;
use super::parameters::{MOST_CHOICES, MOST_LOGPROBS, Specifics, max_tokens};
use super::reply::{Endpoint, generate};
use crate::model::TextModel;

pub(super) async fn create(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&server, request, specifics).await
}

fn specifics(_: &TextModel, fields: &mut Fields) -> Result<Specifics, ApiError> {
    Ok(Specifics {
        endpoint: Endpoint::Completions,
        inputs: fields.inputs("prompt", MOST_CHOICES)?,
        max_tokens: max_tokens(fields, "max_tokens")?,
        logprobs: fields.within("logprobs", 0..=MOST_LOGPROBS)?,
        tools: None,
        reasoning: None,
    })
}
