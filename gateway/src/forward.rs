//! Takes a request from its place in line to the first byte of an answer. Until then the
//! client has been sent nothing, not even a status, so the request can go anywhere.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, Method, Request, StatusCode, header};
use axum::response::Response;
use http_body_util::BodyExt;
use weir_queue::{Offer, Setback};

use crate::engines::Engines;
use crate::memory::detach;
use crate::metrics::Outcome;
use crate::queue::Place;
use crate::refusal::Refusal;
use crate::relay::Answer;
use crate::request::Route;

const MAX_QUEUE_TOKENS: HeaderName = HeaderName::from_static("weir-max-queue-tokens");
/// A request that crashes engines must not be offered to the whole fleet.
const MOST_FAILURES: u32 = 3;

pub(crate) struct Outgoing {
    route: Route,
    headers: HeaderMap,
    body: Bytes,
}

impl Outgoing {
    pub(crate) fn new(route: Route, mut headers: HeaderMap, body: Bytes) -> Self {
        remove_hop_by_hop(&mut headers);
        // Without `Accept-Encoding` the answer is plain, and its usage can be read.
        for name in [header::HOST, header::CONTENT_LENGTH, header::EXPECT, header::ACCEPT_ENCODING]
        {
            headers.remove(name);
        }
        Self { route, headers, body }
    }

    fn request(&self, offer: Offer) -> Request<Bytes> {
        let mut request = Request::new(self.body.clone());
        *request.method_mut() = Method::POST;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(MAX_QUEUE_TOKENS, offer.max_queue_tokens.into());
        request
    }
}

enum Attempt {
    Answered(Box<Answer>),
    /// The engine has enough waiting work.
    Full,
    /// The request never started, so this does not count against it.
    Unreachable(String),
    /// A 503. An engine says this to the request that broke it, and to every one after.
    Unavailable,
    /// The connection broke with the request on it.
    Broken(String),
}

pub(crate) async fn forward(
    engines: &Engines,
    mut place: Place,
    outgoing: Outgoing,
    max_wait: Duration,
) -> Result<Response, Refusal> {
    let mut failures = 0;
    let mut unavailable = BTreeSet::new();
    loop {
        let offer = place.offer(max_wait).await?;
        let (setback, cause) = match attempt(engines, &outgoing, offer).await {
            // An error may be the request's own doing, so one other replica is enough to ask.
            Attempt::Answered(answer)
                if answer.is_server_error() && failures == 0 && place.ready_replicas() > 1 =>
            {
                failures += 1;
                (Setback::Errored, "it answered with a server error".to_owned())
            }
            Attempt::Answered(answer) => return Ok(answer.relay(place)),
            Attempt::Full => {
                place.put_back(Setback::Full);
                continue;
            }
            Attempt::Unreachable(cause) => (Setback::Down, cause),
            Attempt::Unavailable => {
                failures += u32::from(unavailable.insert(offer.engine));
                (Setback::Down, "it answered 503".to_owned())
            }
            Attempt::Broken(cause) => {
                failures += 1;
                (Setback::Down, cause)
            }
        };
        let (model, replica) = (&place.queue.key, offer.engine);
        tracing::warn!(%model, %replica, cause, "a replica failed before its first byte");
        if failures == MOST_FAILURES {
            place.outcome = Outcome::Failed;
            return Err(Refusal::ReplicasFailed(failures));
        }
        place.queue.metrics.retries.inc();
        place.put_back(setback);
    }
}

async fn attempt(engines: &Engines, outgoing: &Outgoing, offer: Offer) -> Attempt {
    let sent = engines.send(offer.engine, outgoing.route.path(), outgoing.request(offer));
    let mut response = match sent.await {
        Ok(response) => response,
        Err(error) if error.is_connect() => return Attempt::Unreachable(describe(error)),
        Err(error) => return Attempt::Broken(describe(error)),
    };
    remove_hop_by_hop(response.headers_mut());
    detach(response.headers_mut());
    // A refusal's short body is read too, which keeps its connection usable.
    let first = match response.body_mut().frame().await.transpose() {
        Ok(frame) => frame.and_then(|frame| frame.into_data().ok()),
        Err(error) => return Attempt::Broken(describe(error)),
    };
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Attempt::Full,
        StatusCode::SERVICE_UNAVAILABLE => Attempt::Unavailable,
        _ => Attempt::Answered(Box::new(Answer::new(response, first))),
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
