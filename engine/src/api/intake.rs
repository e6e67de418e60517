//! From a socket to a request that is ready for the queue, with a bound on every stage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_service::{ApiError, REQUEST_ID};

use super::Server;
use super::fields::{Fields, invalid};
use crate::engine::{Arrival, Backlog};

const MAX_QUEUE_TOKENS: &str = "weir-max-queue-tokens";
const LARGEST_BODY: usize = 4 << 20;
/// For the queue's gauge, until a request has been tokenised.
const BYTES_PER_TOKEN: usize = 4;

pub(crate) struct Intake {
    body_timeout: Duration,
    /// Bytes of all the bodies that are being read or prepared.
    body_bytes: Arc<Semaphore>,
    /// Parsing and tokenising take cores from the model, so only a few run at once. Each turn
    /// is short, and they are given in order.
    tokenisers: Arc<Semaphore>,
}

/// What is known of a request besides its body's own parameters.
pub(super) struct Envelope {
    pub(super) id: String,
    pub(super) model: String,
    pub(super) arrived: Instant,
    pub(super) arrival: Arrival,
    _body_bytes: Option<OwnedSemaphorePermit>,
}

impl Intake {
    pub(crate) fn new(tokenisers: usize) -> Self {
        Self::with_limits(tokenisers, 64 << 20, Duration::from_secs(30))
    }

    pub(super) fn with_limits(
        tokenisers: usize,
        body_bytes: usize,
        body_timeout: Duration,
    ) -> Self {
        Self {
            body_timeout,
            body_bytes: Arc::new(Semaphore::new(body_bytes)),
            tokenisers: Arc::new(Semaphore::new(tokenisers)),
        }
    }

    /// Runs `work` away from the threads that serve sockets.
    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = Arc::clone(&self.tokenisers).acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.unwrap_or_else(|_| {
            let message = "the engine could not prepare this request";
            Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", message))
        })
    }

    async fn read(&self, body: Body) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), ApiError> {
        let (mut bytes, mut held) = (Vec::new(), None::<OwnedSemaphorePermit>);
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| {
                ApiError::new(StatusCode::BAD_REQUEST, "incomplete_body", "the body was cut short")
            })?;
            if bytes.len() + chunk.len() > LARGEST_BODY {
                // Closing on unread bytes resets the connection, and the answer is lost.
                while let Some(Ok(_)) = chunks.next().await {}
                let message = format!("the body is over the limit of {} MiB", LARGEST_BODY >> 20);
                return Err(ApiError::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "body_too_large",
                    message,
                ));
            }
            let permit = Arc::clone(&self.body_bytes)
                .try_acquire_many_owned(chunk.len() as u32)
                .map_err(|_| too_many("queue_full", "too many bodies are arriving; retry later"))?;
            match &mut held {
                Some(held) => held.merge(permit),
                None => held = Some(permit),
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, held))
    }
}

/// Reads a request's body and runs `parse` on it. From here on the request counts as queued.
pub(super) async fn receive<T: Send + 'static>(
    server: &Arc<Server>,
    request: Request,
    parse: impl FnOnce(Fields) -> Result<T, ApiError> + Send + 'static,
) -> Result<(T, Envelope), ApiError> {
    let arrived = Instant::now();
    let (head, body) = request.into_parts();
    let intake = &server.intake;
    let (body, held) =
        tokio::time::timeout(intake.body_timeout, intake.read(body)).await.map_err(|_| {
            let message = format!("the body did not arrive within {:?}", intake.body_timeout);
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", message)
        })??;
    let prefill = (body.len() / BYTES_PER_TOKEN).min(server.model.longest_sequence());
    let estimate = Backlog { sequences: 1, prefill, decode: 0 };
    let arrival = server.model.engine().arrive(estimate, allowed_in_queue(&head.headers)?)?;

    let shared = Arc::clone(server);
    let parsed = intake.in_turn(move || {
        let mut fields = Fields::parse(&body)?;
        let model = shared.served_name(fields.take("model")?)?;
        Ok((parse(fields)?, model))
    });
    let (parsed, model) = parsed.await?;
    let id =
        head.headers.get(REQUEST_ID).and_then(|id| id.to_str().ok()).unwrap_or_default().into();
    Ok((parsed, Envelope { id, model, arrived, arrival, _body_bytes: held }))
}

fn allowed_in_queue(headers: &HeaderMap) -> Result<Option<usize>, ApiError> {
    let Some(value) = headers.get(MAX_QUEUE_TOKENS) else { return Ok(None) };
    let tokens = value.to_str().ok().and_then(|value| value.parse().ok());
    tokens.map(Some).ok_or_else(|| invalid(MAX_QUEUE_TOKENS, "must be a whole number of tokens"))
}

pub(super) fn too_many(code: &'static str, message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, code, message).retry_after(Duration::from_secs(1))
}
