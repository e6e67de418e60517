//! The slow part of a generation request, before the queue: its tokens, and its grammar.

use std::sync::Arc;

use axum::http::StatusCode;
use weir_service::ApiError;

use super::fields::{Input, invalid};
use super::intake::{Envelope, Intake, too_many};
use super::reply::{Endpoint, Presentation};
use super::tokenise::{Room, Tokeniser};
use crate::engine::{Generation, Sampling};
use crate::grammar::{Grammar, GrammarError, GrammarSource, Mask};
use crate::model::TextModel;

/// In an answer that is not streamed, and so is built whole in memory.
const MOST_LOGPROB_ENTRIES: usize = 50_000;

/// A request whose fields have been read and checked.
pub(super) struct Draft {
    pub(super) inputs: Vec<Input>,
    pub(super) add_special_tokens: bool,
    pub(super) n: usize,
    /// This and the grammar come with the field that asked for them.
    pub(super) max_tokens: Option<(&'static str, usize)>,
    pub(super) grammar: Option<(&'static str, GrammarSource)>,
    pub(super) ignore_eos: bool,
    pub(super) stop_tokens: Vec<u32>,
    pub(super) sampling: Sampling,
    pub(super) presentation: Presentation,
}

pub(super) struct Prepared {
    pub(super) generation: Generation,
    pub(super) grammar: Option<(Grammar, Mask)>,
    pub(super) presentation: Presentation,
}

impl Draft {
    pub(super) async fn prepare(
        mut self,
        model: &TextModel,
        intake: &Intake,
        envelope: &mut Envelope,
    ) -> Result<Prepared, ApiError> {
        let tokeniser = Tokeniser {
            param: self.presentation.endpoint.prompt_field(),
            vocabulary: Arc::clone(&model.vocabulary),
            add_special_tokens: self.add_special_tokens,
            room: room(model),
        };
        let prompts = tokeniser.run(intake, std::mem::take(&mut self.inputs)).await?;
        let generation = Generation {
            arrived: envelope.arrived,
            max_tokens: self.output_length(&prompts, room(model))?,
            prompts: prompts.into_iter().map(Arc::new).collect(),
            n: self.n,
            ignore_eos: self.ignore_eos,
            stop_tokens: self.stop_tokens,
            sampling: Arc::new(self.sampling),
        };
        let mut grammar = None;
        if let Some((param, source)) = self.grammar {
            envelope.arrival.revise(model.engine.backlog(&generation));
            let compiled = model.grammars.compile(&source).await;
            grammar = Some(compiled.map_err(|cause| refuse_schema(param, cause))?);
        }
        Ok(Prepared { generation, grammar, presentation: self.presentation })
    }

    fn output_length(&self, prompts: &[Vec<u32>], room: Room) -> Result<usize, ApiError> {
        let (endpoint, longest) = (self.presentation.endpoint, prompts.iter().map(Vec::len).max());
        let prompt = longest.unwrap_or(0);
        let left = room.tokens - prompt;
        let tokens = match self.max_tokens {
            _ if left == 0 => {
                let (param, size) = (endpoint.prompt_field(), format!("has {prompt} tokens"));
                return Err(room.exceeded(param, size, "shorten it, to leave room for an answer"));
            }
            Some((param, tokens)) if tokens > left => {
                let size = format!("is {tokens} after a prompt of {prompt} tokens");
                return Err(room.exceeded(param, size, format!("ask for {left} or fewer")));
            }
            Some((_, tokens)) => tokens,
            // OpenAI's defaults.
            None if endpoint == Endpoint::Completions => left.min(16),
            None => left,
        };
        let (Some(alternatives), None) = (self.sampling.row.logprobs, self.presentation.stream)
        else {
            return Ok(tokens);
        };
        let most = MOST_LOGPROB_ENTRIES / (prompts.len() * self.n * (alternatives + 1));
        if tokens > most && self.max_tokens.is_some() {
            let rule = format_args!("allows {most} tokens a choice here; ask for fewer, or stream");
            return Err(invalid("logprobs", rule));
        }
        Ok(tokens.min(most))
    }
}

fn room(model: &TextModel) -> Room {
    if model.capacity.tokens < model.capacity.context {
        Room { tokens: model.capacity.tokens, set_by: "the KV cache" }
    } else {
        Room { tokens: model.capacity.context, set_by: "the model's context" }
    }
}

fn refuse_schema(param: &str, cause: GrammarError) -> ApiError {
    let message = format!("`{param}` has a schema that {cause}");
    let (status, code) = match cause {
        GrammarError::Unsupported(_) => (StatusCode::BAD_REQUEST, "invalid_value"),
        GrammarError::OverLimit(_) => (StatusCode::BAD_REQUEST, "schema_too_complex"),
        GrammarError::Busy => return too_many("queue_full", message).param(param),
        GrammarError::NoWorker(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
    };
    ApiError::new(status, code, message).param(param)
}
