//! `POST /v1/chat/completions`: messages and tools become a prompt.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value};
use weir_service::ApiError;

use super::Server;
use super::fields::{Fields, Input, invalid, unsupported};
use super::json_size::ValueBudget;
use super::parameters::{MOST_LOGPROBS, Specifics, ToolUse, max_tokens};
use super::reply::{Endpoint, generate};
use crate::grammar::Constraint;
use crate::model::TextModel;
use crate::text::{ChatTemplate, ReasoningParser};

const MOST_TOOLS: usize = 128;

type Object = Map<String, Value>;

#[derive(Deserialize)]
struct Tool {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    parameters: Option<Object>,
}

pub(super) async fn create(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&server, request, specifics).await
}

fn specifics(model: &TextModel, fields: &mut Fields) -> Result<Specifics, ApiError> {
    let template = model.template.as_ref().ok_or_else(|| {
        unsupported(
            "messages",
            "needs a chat template, and this model has none; use /v1/completions",
        )
    })?;
    let messages: Vec<Object> = fields.take("messages")?.unwrap_or_default();
    if messages.is_empty() {
        return Err(invalid("messages", "must list at least one message"));
    }
    let messages: Vec<_> = messages
        .into_iter()
        .map(|message| for_template(message, &mut fields.values))
        .collect::<Result<_, _>>()?;
    let listed = fields.take::<Vec<Value>>("tools")?.filter(|tools| !tools.is_empty());
    let tools = tool_use(fields, template, listed.as_deref().unwrap_or_default())?;

    let mut variables: Object = fields.take("chat_template_kwargs")?.unwrap_or_default();
    if let Some(effort) = fields.take::<String>("reasoning_effort")? {
        variables.entry("enable_thinking").or_insert((effort != "none").into());
        variables.entry("reasoning_effort").or_insert(effort.into());
    }
    variables.insert("messages".into(), messages.into());
    variables.insert("tools".into(), listed.filter(|_| tools.is_some()).into());
    let add_generation_prompt = fields.take("add_generation_prompt")?.unwrap_or(true);
    variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
    let prompt = template.render(variables).map_err(|error| {
        invalid("messages", format_args!("does not fit the model's chat template: {error}"))
    })?;

    let alternatives = fields.within("top_logprobs", 0..=MOST_LOGPROBS)?.unwrap_or(0);
    let logprobs = fields.flag("logprobs")?.then_some(alternatives);
    if logprobs.is_none() && alternatives > 0 {
        return Err(invalid("top_logprobs", "needs `logprobs` to be true"));
    }
    Ok(Specifics {
        endpoint: Endpoint::Chat,
        reasoning: template.reasons().then(|| ReasoningParser::after_prompt(&prompt)),
        inputs: vec![Input::Text(prompt)],
        max_tokens: max_tokens(fields, "max_completion_tokens")?
            .or(max_tokens(fields, "max_tokens")?),
        logprobs,
        tools,
    })
}

/// A message as templates expect it: content as one string, and arguments as objects.
fn for_template(mut message: Object, values: &mut ValueBudget) -> Result<Object, ApiError> {
    // Templates ask whether a key is present, and clients send back null and empty ones.
    message.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
    let role = match message.get("role").and_then(Value::as_str) {
        Some("developer") => "system".into(),
        Some(role) => role.into(),
        None => return Err(invalid("messages", "must each have a `role`")),
    };
    message.insert("role".into(), role);
    let content = content_text(message.remove("content"))?;
    message.insert("content".into(), content.into());
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(json) = arguments.as_str()
        {
            values.spend("messages", json)?;
            if let Ok(parsed) = json.parse() {
                *arguments = parsed;
            }
        }
    }
    Ok(message)
}

fn content_text(content: Option<Value>) -> Result<String, ApiError> {
    match content {
        None => Ok(String::new()),
        Some(Value::String(text)) => Ok(text),
        Some(Value::Array(parts)) => {
            let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
            texts.map(|texts| texts.join("\n")).ok_or_else(|| {
                unsupported("messages", "has content that is not text; send only text")
            })
        }
        Some(_) => {
            Err(invalid("messages", "must each have a string or a list of parts as `content`"))
        }
    }
}

/// How tools may be used, unless none is offered or `tool_choice` forbids them.
fn tool_use(
    fields: &mut Fields,
    template: &ChatTemplate,
    listed: &[Value],
) -> Result<Option<ToolUse>, ApiError> {
    let parallel = fields.take("parallel_tool_calls")?.unwrap_or(true);
    let choice: Value = fields.take("tool_choice")?.unwrap_or_else(|| "auto".into());
    if choice == "none" || (choice == "auto" && listed.is_empty()) {
        return Ok(None);
    }
    if listed.len() > MOST_TOOLS {
        return Err(invalid("tools", format_args!("may list {MOST_TOOLS} tools")));
    }
    let functions = listed.iter().map(function).collect::<Result<Vec<_>, _>>()?;
    let chosen: Vec<_> = functions
        .into_iter()
        .filter(|(name, _)| choice == "required" || choice["function"]["name"] == *name)
        .collect();
    if choice != "auto" && chosen.is_empty() {
        let rule =
            "must be \"none\", \"auto\", \"required\" or a function, with `tools` that match";
        return Err(invalid("tool_choice", rule));
    }
    let format = template.tool_format().ok_or_else(|| {
        unsupported(
            "tools",
            "needs a chat template with Hermes or Llama 3 tool calls, which this model lacks",
        )
    })?;
    let forced = (choice != "auto").then_some(Constraint::ToolCall(format, chosen));
    Ok(Some(ToolUse { format, parallel, forced }))
}

/// A tool's name, and the schema of its arguments.
fn function(tool: &Value) -> Result<(String, Object), ApiError> {
    let Tool { function } = Tool::deserialize(tool)
        .map_err(|_| invalid("tools", "must each have a `function` with a `name`"))?;
    let takes_nothing = || Object::from_iter([("additionalProperties".into(), false.into())]);
    let mut schema =
        function.parameters.filter(|schema| !schema.is_empty()).unwrap_or_else(takes_nothing);
    schema.insert("type".into(), "object".into());
    Ok((function.name, schema))
}
