//! Parameters that the engine does not act on, and accepts because no answer would differ.

use serde_json::Value;

/// Fields that cannot change an answer.
const IGNORED: [&str; 14] = [
    "cache_prompt",
    "keep_alive",
    "metadata",
    "prediction",
    "priority",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "request_id",
    "safety_identifier",
    "service_tier",
    "store",
    "timeout",
    "user",
];

/// Fields that are not supported, or not on every route, with a value that asks for nothing.
const NEUTRAL: [(&str, &str); 24] = [
    ("add_special_tokens", "true"),
    ("best_of", "1"),
    ("continue_final_message", "false"),
    ("early_stopping", "false"),
    ("echo", "false"),
    ("function_call", r#""auto""#),
    ("function_call", r#""none""#),
    ("include_reasoning", "true"),
    ("include_stop_str_in_output", "false"),
    ("length_penalty", "1"),
    ("min_tokens", "0"),
    ("modalities", r#"["text"]"#),
    ("n", "1"),
    ("normalize", "true"),
    ("return_tokens_as_token_ids", "false"),
    ("skip_special_tokens", "true"),
    ("spaces_between_special_tokens", "true"),
    ("stream", "false"),
    ("tool_choice", r#""none""#),
    ("top_a", "0"),
    ("top_logprobs", "0"),
    ("typical_p", "1"),
    ("use_beam_search", "false"),
    ("verbosity", r#""medium""#),
];

/// No neutral value is this long, however it is spaced.
const LONGEST_NEUTRAL: usize = 256;

pub(super) fn is_harmless(name: &str, json: &str) -> bool {
    if IGNORED.contains(&name) {
        return true;
    }
    let parsed = Some(json).filter(|json| json.len() <= LONGEST_NEUTRAL).map(str::parse);
    let Some(Ok(value)): Option<Result<Value, _>> = parsed else { return false };
    let is_empty = value == "" || value.as_array().is_some_and(Vec::is_empty)
        // An empty object turns web search on.
        || (value.as_object().is_some_and(|it| it.is_empty()) && name != "web_search_options");
    let equals =
        |neutral: Value| neutral.as_f64().map_or(value == neutral, |number| value == number);
    is_empty || NEUTRAL.iter().any(|(known, json)| *known == name && json.parse().is_ok_and(equals))
}
