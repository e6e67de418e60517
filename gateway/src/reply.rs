//! What an engine means by its status, or by an error in its stream.

use axum::http::StatusCode;
use serde_json::Value;

/// vLLM says "busy" or "backlog", SGLang "queue is full", TGI and TEI "overloaded", and llama.cpp
/// "no slot available".
const WORDS_FOR_BUSY: [&str; 7] =
    ["queue", "full", "busy", "backlog", "overload", "slot", "capacity"];
/// Anthropic's status for an overload.
const OVERLOADED: u16 = 529;
/// An error's body is read this far.
const LONGEST_ERROR: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Good,
    /// The request is at fault.
    Invalid,
    /// The engine has enough waiting work.
    Busy,
    /// A 429 that does not say so, and may be meant for this request alone.
    Declined,
    UnknownModel,
    NotFound,
    /// Any other 503. An engine says this to the request that broke it, and to every one after.
    Unavailable,
    ServerError,
}

impl Reply {
    pub(crate) fn of_status(status: StatusCode, body: &[u8]) -> Self {
        if status.is_success() {
            return Self::Good;
        }
        let text = String::from_utf8_lossy(&body[..body.len().min(LONGEST_ERROR)]).to_lowercase();
        let says_busy = WORDS_FOR_BUSY.iter().any(|word| text.contains(word));
        match status.as_u16() {
            OVERLOADED => Self::Busy,
            429 | 503 if says_busy => Self::Busy,
            429 => Self::Declined,
            503 if status_in(body) == Some(status) => Self::Busy,
            503 => Self::Unavailable,
            404 if text.contains("model") => Self::UnknownModel,
            404 => Self::NotFound,
            500.. => Self::ServerError,
            _ => Self::Invalid,
        }
    }

    /// A stream has sent its status before it can fail, and gives the real one in an event.
    pub(crate) fn of_error_event(data: &[u8]) -> Self {
        Self::of_status(status_in(data).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), data)
    }
}

fn status_in(json: &[u8]) -> Option<StatusCode> {
    let body: Value = serde_json::from_slice(json.get(..json.len().min(LONGEST_ERROR))?).ok()?;
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
    let status = match error["type"].as_str().or(error["error_type"].as_str()) {
        Some("invalid_request_error" | "validation") => Some(400),
        Some("overloaded_error" | "overloaded") => Some(OVERLOADED),
        _ => None,
    };
    let code = error["code"].as_u64().filter(|code| (400..600).contains(code));
    StatusCode::from_u16(code.map(|code| code as u16).or(status)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_is_known_in_each_engines_form() {
        for (status, body) in [
            (429, r#"{"error":{"message":"too many tokens wait","code":"engine_busy"}}"#),
            (503, r#"{"error":{"message":"The engine is currently busy.","code":503}}"#),
            (503, r#"{"object":"error","message":"","code":503}"#),
            (429, r#"{"error":"Model is overloaded","error_type":"overloaded"}"#),
            (529, ""),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            assert_eq!(Reply::of_status(status, body.as_bytes()), Reply::Busy, "{body}");
        }
    }

    #[test]
    fn an_error_event_means_what_its_own_status_would() {
        for (data, reply) in [
            (r#"{"error":{"message":"x","code":503}}"#, Reply::Busy),
            (r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Reply::Busy),
            (r#"{"error":{"message":"the context is full","code":400}}"#, Reply::Invalid),
            (r#"{"error":"too long","error_type":"validation"}"#, Reply::Invalid),
            (r#"{"error":{"code":200}}"#, Reply::ServerError),
            (r#"{"error":{"code":"corrupted_output"}}"#, Reply::ServerError),
        ] {
            assert_eq!(Reply::of_error_event(data.as_bytes()), reply, "{data}");
        }
    }
}
