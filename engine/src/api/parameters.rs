//! The parameters that completions and chat share.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use weir_compute::SampleRow;
use weir_service::ApiError;

use super::fields::{Fields, Input, invalid, known_tokens};
use super::prepare::Draft;
use super::reply::{Endpoint, Presentation, StreamOptions};
use crate::engine::Sampling;
use crate::grammar::Constraint;
use crate::model::TextModel;
use crate::text::{ReasoningParser, ToolFormat};

/// Prompts times `n`.
pub(super) const MOST_CHOICES: usize = 128;
pub(super) const MOST_LOGPROBS: usize = 20;
const MOST_STOPS: usize = 32;
const LONGEST_STOP: usize = 256;
const MOST_LISTED_TOKENS: usize = 1024;
/// Below this, dividing by the temperature overflows, and the answer is the greedy one anyway.
const LEAST_TEMPERATURE: f32 = 1e-5;

/// What an endpoint has read from the fields that only it has.
pub(super) struct Specifics {
    pub(super) endpoint: Endpoint,
    pub(super) inputs: Vec<Input>,
    /// The field that asked for a length, and that length.
    pub(super) max_tokens: Option<(&'static str, usize)>,
    pub(super) logprobs: Option<usize>,
    /// Set if the answer may hold tool calls.
    pub(super) tools: Option<ToolUse>,
    /// Set if the answer may begin with reasoning.
    pub(super) reasoning: Option<ReasoningParser>,
}

pub(super) struct ToolUse {
    pub(super) format: ToolFormat,
    pub(super) parallel: bool,
    pub(super) forced: Option<Constraint>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    #[serde(default)]
    schema: Map<String, Value>,
}

pub(super) fn max_tokens(
    fields: &mut Fields,
    name: &'static str,
) -> Result<Option<(&'static str, usize)>, ApiError> {
    Ok(fields.within(name, 1..=u32::MAX as usize)?.map(|tokens| (name, tokens)))
}

/// Reads the remaining fields.
pub(super) fn read(
    model: &TextModel,
    mut fields: Fields,
    mut specifics: Specifics,
) -> Result<Draft, ApiError> {
    let endpoint = specifics.endpoint;
    let n = fields.within("n", 1..=MOST_CHOICES / specifics.inputs.len())?.unwrap_or(1);
    let ignore_eos = fields.flag("ignore_eos")?;
    let stop_tokens = stop_tokens(&mut fields, model, ignore_eos)?;
    let sampling = sampling(&mut fields, model, specifics.logprobs)?;
    let forced_call = specifics.tools.as_mut().and_then(|tools| tools.forced.take());
    let format = response_format(&mut fields)?.map(|format| ("response_format", format));
    let constraint = forced_call.map(|call| ("tools", call)).or(format);
    // A chat template writes the special tokens itself.
    let add_special_tokens =
        fields.take("add_special_tokens")?.unwrap_or(endpoint == Endpoint::Completions);
    let stream_options = fields.take::<StreamOptions>("stream_options")?.unwrap_or_default();
    let presentation = Presentation {
        endpoint,
        stream: fields.flag("stream")?.then_some(stream_options),
        stops: stops(&mut fields)?,
        token_ids: fields.flag("return_token_ids")?,
        tools: specifics.tools,
        // A grammar holds from the first token, and leaves no room for reasoning.
        reasoning: specifics.reasoning.filter(|_| constraint.is_none()),
    };
    fields.finish()?;

    let source = |(param, constraint): (_, Constraint)| match constraint.into_source() {
        Ok(source) => Ok((param, source)),
        Err(why) => {
            Err(invalid(param, format_args!("has a schema that cannot be enforced: {why}")))
        }
    };
    Ok(Draft {
        inputs: specifics.inputs,
        add_special_tokens,
        n,
        max_tokens: specifics.max_tokens,
        ignore_eos,
        stop_tokens,
        sampling,
        grammar: constraint.map(source).transpose()?,
        presentation,
    })
}

fn sampling(
    fields: &mut Fields,
    model: &TextModel,
    logprobs: Option<usize>,
) -> Result<Sampling, ApiError> {
    let defaults = &model.defaults;
    let temperature =
        fields.within("temperature", 0.0..=100.0)?.or(defaults.temperature).unwrap_or(1.0);
    let top_k = fields.within("top_k", -1..=i64::from(i32::MAX))?.or(defaults.top_k).unwrap_or(0);
    let row = SampleRow {
        temperature: if temperature < LEAST_TEMPERATURE { 0.0 } else { temperature },
        top_k: top_k.max(0) as usize,
        top_p: fields.within("top_p", 0.0..=1.0)?.or(defaults.top_p).unwrap_or(1.0),
        min_p: fields.within("min_p", 0.0..=1.0)?.or(defaults.min_p).unwrap_or(0.0),
        logprobs,
        ..SampleRow::default()
    };
    let repetition =
        fields.within("repetition_penalty", 0.01..=100.0)?.or(defaults.repetition_penalty);
    let seed = fields.within("seed", i128::from(i64::MIN)..=i128::from(u64::MAX))?;
    Ok(Sampling {
        row,
        seed: seed.map_or_else(rand::random, |seed| seed as u64),
        presence_penalty: fields.within("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        frequency_penalty: fields.within("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        repetition_penalty: repetition.filter(|&penalty| penalty != 1.0),
        logit_bias: logit_bias(fields, model)?,
    })
}

fn logit_bias(fields: &mut Fields, model: &TextModel) -> Result<Vec<(u32, f32)>, ApiError> {
    let biases: BTreeMap<u32, f32> = fields.take("logit_bias")?.unwrap_or_default();
    known_tokens("logit_bias", biases.keys().copied(), &model.vocabulary)?;
    if biases.len() > MOST_LISTED_TOKENS || biases.values().any(|bias| bias.abs() > 100.0) {
        let rule = format_args!("may give {MOST_LISTED_TOKENS} tokens a bias from -100 to 100");
        return Err(invalid("logit_bias", rule));
    }
    Ok(biases.into_iter().collect())
}

fn stop_tokens(
    fields: &mut Fields,
    model: &TextModel,
    ignore_eos: bool,
) -> Result<Vec<u32>, ApiError> {
    let mut tokens: Vec<u32> = fields.take("stop_token_ids")?.unwrap_or_default();
    known_tokens("stop_token_ids", tokens.iter().copied(), &model.vocabulary)?;
    if tokens.len() > MOST_LISTED_TOKENS {
        return Err(invalid(
            "stop_token_ids",
            format_args!("may list {MOST_LISTED_TOKENS} tokens"),
        ));
    }
    if !ignore_eos {
        tokens.extend(&model.eos_tokens);
    }
    tokens.sort_unstable();
    Ok(tokens)
}

fn stops(fields: &mut Fields) -> Result<Arc<[String]>, ApiError> {
    let mut stops = match fields.take("stop")? {
        None => Vec::new(),
        Some(Stop::One(stop)) => vec![stop],
        Some(Stop::Many(stops)) => stops,
    };
    stops.retain(|stop| !stop.is_empty());
    if stops.len() > MOST_STOPS || stops.iter().any(|stop| stop.len() > LONGEST_STOP) {
        let rule = format_args!("may list {MOST_STOPS} strings of 1 to {LONGEST_STOP} bytes");
        return Err(invalid("stop", rule));
    }
    Ok(stops.into())
}

fn response_format(fields: &mut Fields) -> Result<Option<Constraint>, ApiError> {
    Ok(match fields.take("response_format")? {
        None | Some(ResponseFormat::Text) => None,
        Some(ResponseFormat::JsonObject) => {
            Some(Constraint::Json(Map::from_iter([("type".into(), "object".into())])))
        }
        Some(ResponseFormat::JsonSchema { json_schema }) => {
            Some(Constraint::Json(json_schema.schema))
        }
    })
}
