//! Server-sent events, in the dialects of Chat Completions, Responses and Messages.

use axum::body::Bytes;
use axum::http::{HeaderMap, header};
use memchr::memmem;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::route::Route;

pub(crate) const CONTENT_TYPE: &str = "text/event-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event<'a> {
    /// Says that the answer has been opened, or how it is divided. It carries no token.
    Structure,
    Token,
    /// With its JSON.
    Error(&'a [u8]),
    Last,
}

pub(crate) fn is_stream(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(CONTENT_TYPE.as_bytes()))
}

/// The events of a piece that starts at a line. Comments are not events.
pub(crate) fn parse(route: Route, piece: &[u8]) -> impl Iterator<Item = Event<'_>> {
    let mut name = None;
    piece.split(|byte| *byte == b'\n').filter_map(move |line| {
        if let Some(given) = line.strip_prefix(b"event:") {
            name = str::from_utf8(given.trim_ascii()).ok();
        }
        let data = line.strip_prefix(b"data:")?.trim_ascii();
        Some(classify(route, name.take(), data))
    })
}

pub(crate) fn is_only_comments(piece: &[u8]) -> bool {
    piece.split(|byte| *byte == b'\n').all(|line| matches!(line.trim_ascii(), [] | [b':', ..]))
}

fn classify<'a>(route: Route, name: Option<&'a str>, data: &'a [u8]) -> Event<'a> {
    #[derive(Deserialize)]
    struct Typed<'a> {
        r#type: &'a str,
    }

    let fields = data.strip_prefix(b"{").unwrap_or_default().trim_ascii_start();
    if name == Some("error") || fields.starts_with(b"\"error\"") {
        return Event::Error(data);
    }
    if !route.has_typed_events() {
        return if data == b"[DONE]" { Event::Last } else { Event::Token };
    }
    let typed = || serde_json::from_slice::<Typed>(data).ok().map(|typed| typed.r#type);
    match name.or_else(typed).unwrap_or_default() {
        "error" | "response.failed" => Event::Error(data),
        "response.completed" | "response.incomplete" | "message_stop" => Event::Last,
        name if name == "content_block_delta" || name.ends_with(".delta") => Event::Token,
        _ => Event::Structure,
    }
}

/// Where the last whole event in `bytes` ends.
pub(crate) fn whole_length(bytes: &[u8]) -> Option<usize> {
    let end = |blank: &[u8]| memmem::rfind(bytes, blank).map(|at| at + blank.len());
    if bytes.ends_with(b"\n\n") { Some(bytes.len()) } else { end(b"\n\n").max(end(b"\n\r\n")) }
}

/// An event that the route's official client raises. `error` is an object with a `message`.
pub(crate) fn error(route: Route, error: &Value) -> Bytes {
    let (code, message) = (&error["code"], &error["message"]);
    let data = match route {
        Route::Messages => json!({"type": "error", "error": error}),
        Route::Responses => {
            json!({"type": "error", "code": code, "message": message, "error": error})
        }
        _ => json!({"error": error}),
    };
    let name = if route.has_typed_events() { "event: error\n" } else { "" };
    format!("{name}data: {data}\n\n").into()
}

#[cfg(test)]
mod tests {
    use super::Event::{Error, Last, Structure, Token};
    use super::*;

    fn events(route: Route, text: &str) -> Vec<Event<'_>> {
        parse(route, text.as_bytes()).collect()
    }

    #[test]
    fn each_dialect_has_its_own_tokens_and_its_own_end() {
        let chat = ": ping\n\ndata: {\"id\":1}\r\n\r\ndata:[DONE]\n\n";
        assert_eq!(events(Route::Chat, chat), [Token, Last]);
        let named =
            |names: [&str; 4]| names.map(|name| format!("event: {name}\ndata: {{}}\n\n")).concat();
        let messages =
            named(["message_start", "content_block_delta", "message_delta", "message_stop"]);
        assert_eq!(events(Route::Messages, &messages), [Structure, Token, Structure, Last]);
        let types = [
            "response.created",
            "response.output_text.delta",
            "response.output_text.done",
            "response.completed",
        ];
        let unnamed = types.map(|name| format!("data: {}\n\n", json!({"n": 1, "type": name})));
        for responses in [named(types), unnamed.concat()] {
            assert_eq!(events(Route::Responses, &responses), [Structure, Token, Structure, Last]);
        }
    }

    #[test]
    fn generated_text_cannot_pass_for_an_error_or_an_end() {
        let text = "\n\ndata: [DONE]\n\nevent: error\ndata: {\"type\":\"response.completed\"}";
        let event =
            format!("data: {}\n\n", json!({"delta": text, "type": "response.output_text.delta"}));
        for route in [Route::Chat, Route::Responses] {
            assert_eq!(events(route, &event), [Token]);
        }
    }

    #[test]
    fn our_own_error_event_is_an_error_in_every_dialect() {
        for route in [Route::Chat, Route::Responses, Route::Messages] {
            let event = error(route, &json!({"message": "two\n\nlines"}));
            assert!(matches!(parse(route, &event).collect::<Vec<_>>()[..], [Error(_)]));
        }
    }
}
