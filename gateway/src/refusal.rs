//! Every error that the gateway answers by itself.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use humantime::format_duration;
use weir_service::ApiError;

use crate::events;
use crate::route::{ROUTES, Route};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(
        "the API key is missing or not valid; send `Authorization: Bearer KEY` or `x-api-key: KEY`"
    )]
    BadKey,
    #[error(
        "no such route; the gateway serves GET /v1/models, and POST of JSON to {}",
        ROUTES.map(|(path, _)| path).join(", ")
    )]
    NoRoute,
    #[error("this route does not take that method")]
    WrongMethod,
    #[error("the request body is larger than the limit of {0} bytes")]
    BodyTooLarge(u64),
    #[error("the request body did not arrive within {}", format_duration(*.0))]
    BodyTooSlow(Duration),
    #[error("the request body must be a JSON object with a `model`: {0}")]
    Malformed(String),
    #[error("the request body is compressed; send it without gzip or any other Content-Encoding")]
    Compressed,
    // One answer for both, so that a key cannot be used to learn the names of other Models.
    #[error("the model `{0}` does not exist, or this key may not use it; see GET /v1/models")]
    UnknownModel(String),
    #[error("the gateway is starting, and has not yet listed the Models")]
    Starting,
    #[error("the gateway's memory for requests is full; retry later")]
    OutOfMemory,
    #[error(
        "this model's queue is at its limit of {limit} {unit}, and this caller holds the most of it; retry later"
    )]
    QueueFull { limit: u64, unit: &'static str, longest_wait: Duration },
    #[error(
        "no replica had room for the request within {}; {ready} are ready",
        format_duration(*.waited)
    )]
    WaitedTooLong { waited: Duration, ready: usize },
    #[error("the model was deleted while the request waited")]
    ModelDeleted,
    #[error("{0} attempts to serve the request failed before the first byte")]
    ReplicasFailed(u32),
    #[error(
        "the headers of the engine's answer are over {0} bytes; shorten them, or raise the gateway's --max-response-header-bytes"
    )]
    LargeHeaders(u32),
    #[error("the replica went away in the middle of the answer; send the request again")]
    StreamCut,
}

impl Refusal {
    /// The codes of the refusals that come before a request joins a Model's queue.
    pub(crate) const EARLY_CODES: [&str; 7] = [
        "invalid_api_key",
        "body_too_large",
        "body_timeout",
        "invalid_json",
        "model_not_found",
        "starting",
        "overloaded",
    ];

    /// Client text is echoed to that client alone, and only this much of it.
    const ECHO_CHARACTERS: usize = 256;

    pub(crate) fn unknown_model(name: &str) -> Self {
        Self::UnknownModel(name.chars().take(Self::ECHO_CHARACTERS).collect())
    }

    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string().chars().take(Self::ECHO_CHARACTERS).collect())
    }

    pub(crate) fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BadKey => (StatusCode::UNAUTHORIZED, "invalid_api_key"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::BodyTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::BodyTooSlow(_) => (StatusCode::REQUEST_TIMEOUT, "body_timeout"),
            Self::Malformed(_) | Self::Compressed => (StatusCode::BAD_REQUEST, "invalid_json"),
            Self::UnknownModel(_) | Self::ModelDeleted => {
                (StatusCode::NOT_FOUND, "model_not_found")
            }
            Self::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
            Self::OutOfMemory => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::QueueFull { .. } => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Self::WaitedTooLong { .. } => (StatusCode::SERVICE_UNAVAILABLE, "queue_timeout"),
            Self::ReplicasFailed(_) | Self::LargeHeaders(_) | Self::StreamCut => {
                (StatusCode::BAD_GATEWAY, "replica_failed")
            }
        }
    }

    /// For a stream whose status has been sent.
    pub(crate) fn event(self, route: Route) -> Bytes {
        events::error(route, &ApiError::from(self).body()["error"])
    }

    fn retry_after(&self) -> Option<Duration> {
        // OpenAI's clients ignore a `Retry-After` of more than a minute.
        const LONGEST: Duration = Duration::from_secs(30);
        match self {
            Self::Starting | Self::OutOfMemory => Some(Duration::from_secs(1)),
            Self::QueueFull { longest_wait: wait, .. }
            | Self::WaitedTooLong { waited: wait, .. } => Some(LONGEST.min(*wait)),
            _ => None,
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = refusal.status_and_code();
        let error = ApiError::new(status, code, refusal.to_string());
        match refusal.retry_after() {
            Some(wait) => error.retry_after(wait),
            None => error,
        }
    }
}
