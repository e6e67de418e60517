//! A request's JSON fields, taken one at a time so that each error names its field.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use weir_service::ApiError;

use super::harmless::is_harmless;
use super::json_size::ValueBudget;
use crate::text::Vocabulary;

pub(super) struct Fields<'a> {
    unread: BTreeMap<String, &'a RawValue>,
    pub(super) values: ValueBudget,
}

/// A prompt or an embedding's input.
pub(super) enum Input {
    Text(String),
    Tokens(Vec<u32>),
}

pub(super) fn invalid(param: &str, problem: impl Display) -> ApiError {
    refuse("invalid_value", param, problem)
}

pub(super) fn unsupported(param: &str, problem: impl Display) -> ApiError {
    refuse("unsupported_parameter", param, problem)
}

fn refuse(code: &'static str, param: &str, problem: impl Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, code, format!("`{param}` {problem}")).param(param)
}

impl<'a> Fields<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, ApiError> {
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(|error| {
                let message = format!("the body must be a JSON object: {:.200}", error.to_string());
                ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", message)
            })?;
        fields.retain(|_, value| value.get() != "null");
        Ok(Self { unread: fields, values: ValueBudget::default() })
    }

    /// A field that is null counts as absent.
    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let Some(raw) = self.unread.remove(name) else { return Ok(None) };
        self.values.spend(name, raw.get())?;
        serde_json::from_str(raw.get()).map_err(|error| {
            // The position counts from the field's start, and would mislead.
            let error = error.to_string();
            let cause = error.rsplit_once(" at line ").map_or(&*error, |(cause, _)| cause);
            match cause {
                "recursion limit exceeded" => invalid(name, "is nested over 128 levels deep"),
                _ => invalid(name, format_args!("is invalid: {cause:.200}")),
            }
        })
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<bool, ApiError> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    pub(super) fn within<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, ApiError> {
        match self.take(name)? {
            Some(value) if !range.contains(&value) => {
                let (least, most) = range.into_inner();
                Err(invalid(name, format_args!("must be from {least} to {most}, got {value}")))
            }
            value => Ok(value),
        }
    }

    /// A text, a list of token ids, or a list of up to `most` of either.
    pub(super) fn inputs(&mut self, name: &str, most: usize) -> Result<Vec<Input>, ApiError> {
        fn one(raw: &RawValue) -> Option<Input> {
            let text = serde_json::from_str(raw.get()).map(Input::Text);
            text.or_else(|_| serde_json::from_str(raw.get()).map(Input::Tokens)).ok()
        }
        let raw = self.unread.remove(name).ok_or_else(|| invalid(name, "is required"))?;
        if let Some(input) = one(raw) {
            return Ok(vec![input]);
        }
        let malformed =
            || invalid(name, "must be a text, a list of token ids, or a list of either");
        let list: Vec<&RawValue> = serde_json::from_str(raw.get()).map_err(|_| malformed())?;
        if list.len() > most {
            return Err(invalid(name, format_args!("may list {most} items, got {}", list.len())));
        }
        list.into_iter().map(one).collect::<Option<_>>().ok_or_else(malformed)
    }

    /// Refuses any field that nobody took and that could have changed the answer.
    pub(super) fn finish(self) -> Result<(), ApiError> {
        for (name, raw) in self.unread {
            if !is_harmless(&name, raw.get()) {
                return Err(unsupported(&format!("{name:.100}"), "is not supported; leave it out"));
            }
        }
        Ok(())
    }
}

pub(super) fn known_tokens(
    param: &str,
    mut tokens: impl Iterator<Item = u32>,
    vocabulary: &Vocabulary,
) -> Result<(), ApiError> {
    let size = vocabulary.size();
    tokens.find(|&id| id as usize >= size).map_or(Ok(()), |id| {
        Err(invalid(
            param,
            format_args!("has the token id {id}, and the model's ids are below {size}"),
        ))
    })
}
