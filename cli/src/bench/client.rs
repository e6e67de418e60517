//! One streamed completion, timed from the moment it was due.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rand::seq::IndexedRandom;
use reqwest::header::HeaderValue;
use reqwest::{Response, StatusCode, Url};
use serde_json::{Value, json};
use tokio::time::Instant;
use weir_sim::Request;

/// Each, with its space, is one token in the common vocabularies.
const WORDS: [&str; 24] = [
    " the", " and", " for", " you", " not", " are", " all", " can", " one", " out", " day", " way",
    " new", " old", " see", " two", " big", " red", " run", " sun", " sea", " air", " map", " car",
];
const LONGEST_LINE_BYTES: usize = 1 << 20;
const LONGEST_CAUSE: usize = 200;

pub(super) type Outcome = Result<Timing, Failure>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) first_token: Duration,
    pub(super) total: Duration,
    pub(super) output_tokens: u64,
}

#[derive(Debug)]
pub(super) struct Failure {
    /// Alike for like failures, so that they can be counted.
    pub(super) kind: String,
    pub(super) cause: String,
    /// Every other request would fail in the same way.
    pub(super) is_misconfiguration: bool,
}

impl Failure {
    pub(super) fn new(kind: impl Into<String>) -> Self {
        let kind = printable(&kind.into());
        Self { cause: kind.clone(), kind, is_misconfiguration: false }
    }

    /// From an error in OpenAI's shape, or from a body of any other.
    fn reported(origin: &str, body: &Value) -> Self {
        let code = body["error"]["code"].as_str();
        let failure = Self::new(code.map_or(origin.to_owned(), |code| format!("{origin} {code}")));
        match body["error"]["message"].as_str() {
            Some(message) => Self { cause: printable(&format!("{origin}: {message}")), ..failure },
            None => failure,
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let is_misconfiguration = error.is_connect();
        let kind = match &error {
            error if error.is_timeout() => "timed out",
            error if error.is_connect() => "could not connect",
            _ => "connection broken",
        };
        let cause = format!("{kind}: {}", anyhow::Error::from(error).root_cause());
        Self { cause, is_misconfiguration, ..Self::new(kind) }
    }
}

/// A server's words go to a terminal.
fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(LONGEST_CAUSE).collect()
}

pub(super) struct Caller {
    pub(super) api_key: Option<String>,
    pub(super) tenant: Option<HeaderValue>,
    pub(super) service_tier: Option<String>,
}

pub(super) struct Client {
    pub(super) url: Url,
    http: reqwest::Client,
    model: String,
    caller: Caller,
}

impl Client {
    pub(super) fn new(
        base: &str,
        model: String,
        caller: Caller,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let root = base.trim_end_matches('/').trim_end_matches("/v1");
        let url = Url::parse(&format!("{root}/v1/completions"))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .with_context(|| format!("`{base}` is not a URL such as http://localhost:8000"))?;
        // A Service balances connections and not requests, so each request has its own.
        let mut http = reqwest::Client::builder().timeout(timeout).pool_max_idle_per_host(0);
        if url.scheme() == "http" {
            // Or the client would insist on root certificates, which a bare image lacks.
            http = http.tls_certs_only([]);
        }
        Ok(Self { url, http: http.build()?, model, caller })
    }

    pub(super) async fn send(self: Arc<Self>, request: Request, due: Instant) -> Outcome {
        let mut body = json!({
            "model": self.model,
            "prompt": prompt(request.prompt_tokens),
            "max_tokens": request.output_tokens.max(1),
            "ignore_eos": true,
            "stream": true,
            "stream_options": {"include_usage": true},
        });
        if let Some(tier) = &self.caller.service_tier {
            body["service_tier"] = tier.as_str().into();
        }
        let mut post = self.http.post(self.url.clone()).json(&body);
        if let Some(tenant) = &self.caller.tenant {
            post = post.header("weir-tenant", tenant);
        }
        if let Some(key) = &self.caller.api_key {
            post = post.bearer_auth(key);
        }
        let mut response = post.send().await?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        let mut stream = EventStream::default();
        while let Some(piece) = response.chunk().await? {
            stream.read(&piece, due.elapsed())?;
        }
        stream.finish(due.elapsed())
    }
}

fn prompt(tokens: u32) -> String {
    let mut random = rand::rng();
    (0..tokens.max(1)).filter_map(|_| WORDS.choose(&mut random).copied()).collect()
}

async fn refusal(mut response: Response) -> Failure {
    let status = response.status();
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let is_misconfiguration =
        matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND);
    Failure {
        is_misconfiguration,
        ..Failure::reported(&format!("HTTP {}", status.as_u16()), &body)
    }
}

/// What has been seen of an answer's server-sent events.
#[derive(Default)]
struct EventStream {
    unfinished_line: Vec<u8>,
    first_token: Option<Duration>,
    events: u64,
    reported_tokens: Option<u64>,
    finished: bool,
}

impl EventStream {
    fn read(&mut self, piece: &[u8], elapsed: Duration) -> Result<(), Failure> {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished_line.extend_from_slice(part);
            if self.unfinished_line.len() > LONGEST_LINE_BYTES {
                return Err(Failure::new("not an event stream"));
            }
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished_line);
                let data = line.strip_prefix(b"data:").map(serde_json::from_slice::<Value>);
                if let Some(Ok(event)) = data {
                    self.take(&event, elapsed)?;
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, event: &Value, elapsed: Duration) -> Result<(), Failure> {
        if !event["error"].is_null() {
            return Err(Failure::reported("stream error", event));
        }
        if let Some(choice) = event["choices"].get(0) {
            self.first_token.get_or_insert(elapsed);
            self.events += 1;
            self.finished |= choice["finish_reason"].as_str().is_some_and(|why| !why.is_empty());
        }
        self.reported_tokens =
            event["usage"]["completion_tokens"].as_u64().or(self.reported_tokens);
        Ok(())
    }

    fn finish(self, total: Duration) -> Outcome {
        let first_token = self.first_token.filter(|_| self.finished);
        let first_token = first_token.ok_or_else(|| Failure::new("stream cut"))?;
        Ok(Timing {
            first_token,
            total,
            output_tokens: self.reported_tokens.unwrap_or(self.events),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "data: {\"choices\":[{\"text\":\"é\",\"finish_reason\":null}]}\r\n\r\n";
    const LAST: &str = "data:{\"choices\":[{\"finish_reason\":\"length\"}]}\n\ndata: [DONE]\n\n";

    /// One byte a second.
    fn read(text: &str) -> Outcome {
        let mut stream = EventStream::default();
        for (byte, second) in text.bytes().zip(1..) {
            stream.read(&[byte], Duration::from_secs(second))?;
        }
        stream.finish(Duration::MAX)
    }

    #[test]
    fn a_keep_alive_is_not_a_token_and_events_may_be_split_anywhere() {
        let timing = read(&format!(": ping\n\n{TOKEN}{LAST}")).unwrap();
        assert_eq!(timing.first_token.as_secs() as usize, ": ping\n\n".len() + TOKEN.len() - 2);
        assert_eq!(timing.output_tokens, 2);
    }

    #[test]
    fn a_stream_that_stops_early_or_reports_an_error_has_failed() {
        assert_eq!(read(TOKEN).unwrap_err().kind, "stream cut");
        let error = "data: {\"error\":{\"code\":\"nan\\u001b\",\"message\":\"bad\"}}\n\n";
        assert_eq!(read(&format!("{TOKEN}{error}{LAST}")).unwrap_err().kind, "stream error nan");
    }
}
