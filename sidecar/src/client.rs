//! Asks the engine, over plain HTTP: it is in the same pod.

use std::str::FromStr;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

/// llama.cpp answers only between steps, and a long prefill on a CPU takes seconds.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Seventy times a vLLM scrape.
const MAX_BODY_BYTES: usize = 4 << 20;

/// The engine's address, with no slash at its end.
#[derive(Clone)]
pub(crate) struct EngineUrl(String);

impl FromStr for EngineUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |uri: Uri| {
            uri.scheme_str() == Some("http") && uri.query().is_none() && !text.contains(['@', '#'])
        };
        if !text.parse().is_ok_and(is_plain) {
            return Err("write it like http://127.0.0.1:8000, with no TLS, user or query");
        }
        let base = text.trim_end_matches('/');
        Ok(Self(base.strip_suffix("/metrics").unwrap_or(base).to_owned()))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("nothing is listening")]
    NotListening,
    #[error("the connection broke")]
    Broken,
    #[error("no answer came within {} s", TIMEOUT.as_secs())]
    TimedOut,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
}

pub(crate) struct EngineClient {
    base: EngineUrl,
    http: Client<HttpConnector, Empty<Bytes>>,
}

impl EngineClient {
    pub(crate) fn new(base: EngineUrl) -> Self {
        Self { base, http: Client::builder(TokioExecutor::new()).build_http() }
    }

    pub(crate) fn metrics_url(&self) -> String {
        format!("{}/metrics", self.base.0)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Bytes, FetchError> {
        let attempts = async {
            match self.get_once(path).await {
                // The engine may close a kept-alive connection just as it is reused.
                Err(FetchError::Broken) => self.get_once(path).await,
                outcome => outcome,
            }
        };
        tokio::time::timeout(TIMEOUT, attempts).await.unwrap_or(Err(FetchError::TimedOut))
    }

    async fn get_once(&self, path: &str) -> Result<Bytes, FetchError> {
        let url = format!("{}{path}", self.base.0);
        let mut response = self.send(&url).await?;
        if adds_a_slash(&response, &url) {
            response = self.send(&format!("{url}/")).await?;
        }
        if response.status() != StatusCode::OK {
            return Err(FetchError::Status(response.status()));
        }
        match Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(FetchError::TooLarge),
            Err(_) => Err(FetchError::Broken),
        }
    }

    async fn send(&self, url: &str) -> Result<Response<Incoming>, FetchError> {
        let request = Request::get(url)
            .header(header::ACCEPT, "text/plain;version=0.0.4,*/*;q=0.1")
            .body(Empty::new())
            .expect("a valid address stays valid with a path added");
        self.http.request(request).await.map_err(|error| {
            if error.is_connect() { FetchError::NotListening } else { FetchError::Broken }
        })
    }
}

/// Python servers that mount their metrics as an application redirect `/metrics` to `/metrics/`.
/// No other redirect is followed, so an engine cannot send the sidecar anywhere else.
fn adds_a_slash<B>(response: &Response<B>, url: &str) -> bool {
    let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
    let Some(target) = location.and_then(|location| location.strip_suffix('/')) else {
        return false;
    };
    response.status().is_redirection()
        && (target == url || url.parse::<Uri>().is_ok_and(|uri| uri.path() == target))
}
