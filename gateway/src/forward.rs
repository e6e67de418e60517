//! Takes a request from the queue to the first byte of an answer. Until then the
//! client has been sent nothing, not even a status, so the request can go anywhere.

use std::collections::BTreeSet;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use axum::response::Response;
use weir_queue::{Offer, Setback};

use crate::Gateway;
use crate::answer::Answer;
use crate::memory::{Reservation, detach};
use crate::metrics::Outcome;
use crate::queue_entry::QueueEntry;
use crate::refusal::Refusal;
use crate::relay::relay;
use crate::reply::Reply;

const MAX_QUEUE_TOKENS: HeaderName = HeaderName::from_static("weir-max-queue-tokens");
/// A request that crashes engines must not be offered to the whole fleet.
const MOST_FAILURES: u32 = 3;

pub(crate) struct Outgoing {
    path: &'static str,
    /// A list takes less room than a map, which counts when thousands wait.
    headers: Box<[(HeaderName, HeaderValue)]>,
    body: Bytes,
    _memory: Reservation,
}

impl Outgoing {
    pub(crate) fn new(
        path: &'static str,
        mut headers: HeaderMap,
        body: Bytes,
        memory: Reservation,
    ) -> Self {
        remove_hop_by_hop(&mut headers);
        // Without `Accept-Encoding` the answer is plain, and its usage can be read.
        for name in [header::HOST, header::CONTENT_LENGTH, header::EXPECT, header::ACCEPT_ENCODING]
        {
            headers.remove(name);
        }
        let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { path, headers, body, _memory: memory }
    }

    fn request(&self, offer: Offer) -> Request<Bytes> {
        let mut request = Request::new(self.body.clone());
        *request.method_mut() = Method::POST;
        for (name, value) in &self.headers {
            request.headers_mut().append(name, value.clone());
        }
        request.headers_mut().insert(MAX_QUEUE_TOKENS, offer.max_queue_tokens.into());
        request
    }
}

/// Why an attempt brought no answer.
enum Fault {
    /// The request never started, so this does not count against it.
    Unreachable(String),
    /// The replica was lost with the request on it.
    Broken(String),
    /// Every replica would do the same.
    LargeHeaders,
}

/// The attempts that a request may have caused to fail.
#[derive(Default)]
struct Failures {
    count: u32,
    unavailable: BTreeSet<SocketAddr>,
}

pub(crate) async fn forward(
    gateway: Arc<Gateway>,
    mut place: Box<QueueEntry>,
    outgoing: Outgoing,
) -> Result<Response, Refusal> {
    let mut failures = Failures::default();
    loop {
        let offer = place.offer(gateway.limits.max_queue_wait).await?;
        let failures_before = failures.count;
        // Boxed, so that a request which only waits is small.
        let (setback, cause) = match Box::pin(attempt(&gateway, &place, &outgoing, offer)).await {
            Ok(answer) => match failures.judge(answer.reply, &place, offer.engine) {
                Some(setback) => {
                    (setback, format!("it answered {} with an error", answer.response.status()))
                }
                None => return Ok(relay(gateway, answer, place)),
            },
            Err(Fault::Unreachable(cause)) => (Setback::Down, cause),
            Err(Fault::Broken(cause)) => {
                failures.count += 1;
                (Setback::Down, cause)
            }
            Err(Fault::LargeHeaders) => {
                place.outcome = Outcome::Failed;
                return Err(Refusal::LargeHeaders(gateway.limits.max_response_header_bytes));
            }
        };
        if matches!(setback, Setback::Down | Setback::Errored) {
            let (model, replica) = (&place.queue.key, offer.engine);
            tracing::warn!(%model, %replica, cause, "a replica failed before its first byte");
            if failures.count == MOST_FAILURES {
                place.outcome = Outcome::Failed;
                return Err(Refusal::ReplicasFailed(failures.count));
            }
            place.queue.metrics.retries.inc();
        }
        if failures.count > failures_before {
            place.lose_attempt();
        }
        place.put_back(setback);
    }
}

impl Failures {
    /// `None` for a reply that goes to the client.
    fn judge(&mut self, reply: Reply, place: &QueueEntry, engine: SocketAddr) -> Option<Setback> {
        match reply {
            Reply::Good | Reply::Invalid => None,
            Reply::Busy => Some(Setback::Full),
            Reply::Declined => Some(Setback::Declined),
            Reply::Unavailable => {
                self.count += u32::from(self.unavailable.insert(engine));
                Some(Setback::Down)
            }
            // A stored response is on one replica, and the others are not wrong to lack it.
            Reply::NotFound if place.request.continues_stored_response => None,
            Reply::UnknownModel if place.queue.is_rolling_out() => Some(Setback::UnknownModel),
            // It may be the request's own doing, so one other replica is enough to ask.
            Reply::NotFound | Reply::UnknownModel | Reply::ServerError => {
                (self.count == 0 && place.queue.ready_replicas() > 1).then(|| {
                    self.count += 1;
                    Setback::Errored
                })
            }
        }
    }
}

async fn attempt(
    gateway: &Gateway,
    place: &QueueEntry,
    outgoing: &Outgoing,
    offer: Offer,
) -> Result<Answer, Fault> {
    let exchange = async {
        let sent = gateway.engines.send(offer.engine, outgoing.path, outgoing.request(offer));
        let mut response = sent.await.map_err(|error| {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<hyper::Error>());
            match cause.is_some_and(hyper::Error::is_parse_too_large) {
                true => Fault::LargeHeaders,
                false if error.is_connect() => Fault::Unreachable(describe(error)),
                false => Fault::Broken(describe(error)),
            }
        })?;
        remove_hop_by_hop(response.headers_mut());
        detach(response.headers_mut());
        Answer::read(response, place.route()).await.map_err(|error| Fault::Broken(describe(error)))
    };
    let limits = &gateway.limits;
    let timeout =
        if place.request.streamed { limits.stream_idle_timeout } else { limits.response_timeout };
    tokio::select! {
        biased;
        answer = exchange => answer,
        () = place.queue.lost(offer.engine) => Err(Fault::Broken("it is no longer Ready".into())),
        () = tokio::time::sleep(timeout) => Err(Fault::Broken("it sent nothing in time".into())),
    }
}

fn describe(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}

/// Removes the headers that speak of one connection and not of the message (RFC 9110, 7.6.1).
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.remove(header::CONNECTION);
    let listed = listed.iter().filter_map(|list| list.to_str().ok()).flat_map(|l| l.split(','));
    let always = [
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    for name in listed.map(str::trim).chain(always) {
        headers.remove(name);
    }
}
