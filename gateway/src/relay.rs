//! Passes an engine's answer to the client piece by piece, as it comes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::Response;
use hyper::body::{Body as HttpBody, Frame};
use tokio::time::{Instant, Sleep, sleep};

use crate::Gateway;
use crate::answer::{Answer, ResponseChunks};
use crate::events::{self, Event};
use crate::keep_alive::NO_BUFFERING;
use crate::metrics::Outcome;
use crate::queue_entry::QueueEntry;
use crate::refusal::Refusal;
use crate::reply::Reply;

/// An answer may be silent for this share of the timeout once its replica has lost Ready, or while
/// the gateway is stopping.
const SHORT_SILENCE: f64 = 0.1;
const SILENCE_CHECK: Duration = Duration::from_secs(1);

pub(crate) fn relay(gateway: Arc<Gateway>, answer: Answer, mut place: Box<QueueEntry>) -> Response {
    let Answer { mut response, first, reply } = answer;
    match reply {
        Reply::Good => {}
        Reply::Invalid => place.end_as(Outcome::Invalid),
        Reply::UnknownModel | Reply::NotFound => place.errored(Outcome::Invalid),
        _ => place.errored(Outcome::Failed),
    }
    if response.body().is_stream {
        // An error event may be added.
        response.headers_mut().remove(header::CONTENT_LENGTH);
        response.headers_mut().extend([NO_BUFFERING]);
    }
    response.map(|rest| {
        Body::new(Relay {
            first: Some(first).filter(|first| !first.is_empty()),
            rest,
            has_ended: false,
            has_sent_error: false,
            last_piece: Instant::now(),
            silence: Box::pin(sleep(gateway.limits.stream_idle_timeout.mul_f64(SHORT_SILENCE))),
            gateway,
            place,
            span: tracing::Span::current(),
        })
    })
}

/// A client that disconnects drops this, which closes the engine's connection in turn.
struct Relay {
    first: Option<Bytes>,
    rest: ResponseChunks,
    has_ended: bool,
    has_sent_error: bool,
    last_piece: Instant,
    /// Set far more seldom than pieces come, so it may ring early.
    silence: Pin<Box<Sleep>>,
    gateway: Arc<Gateway>,
    place: Box<QueueEntry>,
    /// Carries the request's id into the log.
    span: tracing::Span,
}

impl Relay {
    fn pass(&mut self, piece: Bytes) -> Bytes {
        // An engine that hangs may still send comments.
        if !self.rest.is_stream || !events::is_only_comments(&piece) {
            self.last_piece = Instant::now();
        }
        self.place.usage.scan(&piece);
        if self.rest.is_stream {
            events::parse(self.place.route(), &piece).for_each(|event| self.follow(event));
        } else if self.rest.is_at_end() {
            // Nobody need ask for the end of a body that is plainly whole.
            self.place.complete();
        } else {
            self.place.begin();
        }
        piece
    }

    fn follow(&mut self, event: Event) {
        match event {
            Event::Structure => {}
            Event::Token => {
                self.place.usage.token_events += 1;
                self.place.begin();
            }
            Event::Error(data) => {
                self.has_sent_error = true;
                match Reply::of_error_event(data) {
                    Reply::Unavailable | Reply::ServerError => self.place.broke(),
                    Reply::Busy | Reply::Declined => self.place.end_as(Outcome::Failed),
                    _ => self.place.end_as(Outcome::Invalid),
                }
            }
            Event::Last => self.place.complete(),
        }
    }

    /// The engine's side has ended in good order, which a stream must also have said.
    fn end(&mut self) -> Option<io::Result<Bytes>> {
        self.has_ended = true;
        if !self.rest.is_stream {
            self.place.complete();
            return None;
        }
        let unfinished = Bytes::from(std::mem::take(&mut self.rest.unfinished));
        if events::parse(self.place.route(), &unfinished).last() == Some(Event::Last) {
            return Some(Ok(self.pass(unfinished)));
        }
        self.cut("its stream ended without the last event")
    }

    /// A stream ends with an event that clients raise as an error. Any other body can only be
    /// broken off, so that it does not pass for whole.
    fn cut(&mut self, cause: &str) -> Option<io::Result<Bytes>> {
        self.has_ended = true;
        if self.has_sent_error || self.place.outcome == Outcome::Served {
            return None;
        }
        self.place.broke();
        let model = &self.place.queue.key;
        tracing::warn!(parent: &self.span, %model, cause, "a replica cut an answer short");
        Some(match self.rest.is_stream {
            true => Ok(Refusal::StreamCut.event(self.place.route())),
            false => Err(io::Error::other(cause)),
        })
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let timeout = self.gateway.limits.stream_idle_timeout;
        let short = timeout.mul_f64(SHORT_SILENCE);
        loop {
            ready!(self.silence.as_mut().poll(context));
            let silent = self.last_piece.elapsed();
            let is_urgent = || self.gateway.stopping.is_cancelled() || !self.place.replica_serves();
            if silent >= timeout || silent >= short && is_urgent() {
                return Poll::Ready(());
            }
            self.silence.set(sleep(short.saturating_sub(silent).max(short.min(SILENCE_CHECK))));
        }
    }
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let next = match self.first.take() {
            Some(first) => Some(Ok(self.pass(first))),
            None if self.has_ended => None,
            None => match self.rest.poll_next(context) {
                Poll::Ready(Ok(Some(piece))) => Some(Ok(self.pass(piece))),
                Poll::Ready(Ok(None)) => self.end(),
                Poll::Ready(Err(error)) => self.cut(&error.to_string()),
                Poll::Pending => {
                    ready!(self.poll_silence(context));
                    self.cut("it fell silent")
                }
            },
        };
        Poll::Ready(next.map(|piece| piece.map(Frame::data)))
    }
}
