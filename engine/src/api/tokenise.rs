//! A request's inputs become token ids that fit the model, in turns with other requests.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use axum::http::StatusCode;
use weir_service::ApiError;

use super::fields::{Input, invalid, known_tokens};
use super::intake::Intake;
use crate::text::{PIECE_BYTES, Tokenising, Vocabulary};

/// The most tokens of one sequence, and what sets that limit.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) tokens: usize,
    pub(super) set_by: &'static str,
}

impl Room {
    /// LiteLLM and other clients know this error by its first sentence, which is OpenAI's.
    pub(super) fn exceeded(
        self,
        param: &str,
        problem: impl Display,
        fix: impl Display,
    ) -> ApiError {
        let Self { tokens, set_by } = self;
        let message = format!(
            "This model's maximum context length is {tokens} tokens. \
             `{param}` {problem}, and {set_by} holds {tokens} tokens; {fix}"
        );
        ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message).param(param)
    }
}

/// How one field's inputs are tokenised.
pub(super) struct Tokeniser {
    pub(super) param: &'static str,
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) add_special_tokens: bool,
    pub(super) room: Room,
}

struct Job {
    tokeniser: Tokeniser,
    inputs: VecDeque<Input>,
    text: Option<Tokenising>,
    done: Vec<Vec<u32>>,
}

impl Tokeniser {
    /// For each input, at least one token id that the model knows, and no more than there is room
    /// for. Dropping the future ends the work within one piece.
    pub(super) async fn run(
        self,
        intake: &Intake,
        inputs: Vec<Input>,
    ) -> Result<Vec<Vec<u32>>, ApiError> {
        let count = inputs.len();
        let mut job = Job { tokeniser: self, inputs: inputs.into(), text: None, done: Vec::new() };
        while job.done.len() < count {
            job = intake.in_turn(move || job.advance().map(|()| job)).await?;
        }
        Ok(job.done)
    }

    fn too_long(&self, size: impl Display) -> ApiError {
        self.room.exceeded(self.param, format_args!("has {size}"), "shorten it")
    }

    fn check(&self, tokens: Vec<u32>) -> Result<Vec<u32>, ApiError> {
        known_tokens(self.param, tokens.iter().copied(), &self.vocabulary)?;
        match tokens.len() {
            0 => Err(invalid(self.param, "must not be empty")),
            length if length > self.room.tokens => Err(self.too_long(format!("{length} tokens"))),
            _ => Ok(tokens),
        }
    }
}

impl Job {
    /// Works through about one piece's worth of text.
    fn advance(&mut self) -> Result<(), ApiError> {
        let Self { tokeniser, inputs, text, done } = self;
        let Tokeniser { param, vocabulary, add_special_tokens, room } = &*tokeniser;
        let mut bytes = 0;
        while bytes < PIECE_BYTES {
            let Some(current) = text else {
                match inputs.pop_front() {
                    None => break,
                    Some(Input::Tokens(tokens)) => done.push(tokeniser.check(tokens)?),
                    Some(Input::Text(next)) if vocabulary.cannot_fit(&next, room.tokens) => {
                        return Err(tokeniser.too_long(format!("{} bytes", next.len())));
                    }
                    Some(Input::Text(next)) => {
                        *text = Some(Tokenising::new(next, *add_special_tokens));
                    }
                }
                continue;
            };
            bytes += current.bytes_left();
            let tokens = current.advance(vocabulary);
            match tokens
                .map_err(|why| invalid(param, format_args!("cannot be tokenised: {why}")))?
            {
                Some(tokens) => {
                    done.push(tokeniser.check(tokens)?);
                    *text = None;
                }
                None if current.settled() > room.tokens => {
                    return Err(
                        tokeniser.too_long(format!("at least {} tokens", current.settled()))
                    );
                }
                None => {}
            }
        }
        Ok(())
    }
}
