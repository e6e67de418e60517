//! Passes an engine's answer to the client piece by piece, as it comes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::Response;
use hyper::body::{Body as HttpBody, Frame, Incoming};
use weir_service::ApiError;

use crate::estimate::Usage;
use crate::metrics::Outcome;
use crate::queue::Place;
use crate::refusal::Refusal;

const DATA_FIELD: &[u8] = b"data:";
const ERROR_EVENT: &[u8] = b"data: {\"error\"";
const LAST_EVENT: &[u8] = b"data: [DONE]";

/// An engine's response, with the first piece of its body in hand.
pub(crate) struct Answer {
    response: Response<Incoming>,
    first: Option<Bytes>,
}

impl Answer {
    pub(crate) fn new(response: Response<Incoming>, first: Option<Bytes>) -> Self {
        Self { response, first }
    }

    /// A stream has sent its status before it can fail, and says so in an event instead.
    pub(crate) fn is_server_error(&self) -> bool {
        self.response.status().is_server_error()
            || self.first.as_ref().is_some_and(|first| first.starts_with(ERROR_EVENT))
    }

    pub(crate) fn relay(self, mut place: Place) -> Response {
        if self.is_server_error() {
            place.outcome = Outcome::Failed;
        } else if self.response.status() != StatusCode::OK {
            place.outcome = Outcome::Invalid;
        }
        let content_type = self.response.headers().get(header::CONTENT_TYPE);
        let is_stream =
            content_type.is_some_and(|t| t.as_bytes().starts_with(b"text/event-stream"));
        self.response.map(|rest| {
            Body::new(Relay {
                first: self.first,
                rest: Some(rest),
                is_stream,
                has_begun: false,
                usage: Usage::default(),
                place,
                span: tracing::Span::current(),
            })
        })
    }
}

/// A client that disconnects drops this, which closes the engine's connection in turn.
struct Relay {
    first: Option<Bytes>,
    /// `None` once the engine's side has ended.
    rest: Option<Incoming>,
    is_stream: bool,
    has_begun: bool,
    usage: Usage,
    place: Place,
    /// Carries the request's id into the log.
    span: tracing::Span,
}

impl Relay {
    fn pass(&mut self, piece: Bytes) -> Frame<Bytes> {
        self.usage.scan(&piece, self.is_stream);
        if self.is_stream && piece.starts_with(ERROR_EVENT) {
            self.place.outcome = Outcome::Failed;
        }
        if !self.has_begun && (!self.is_stream || has_data(&piece)) {
            self.begin();
        }
        // Nobody need ask for the end of a body that is plainly whole.
        let last_event = self.is_stream && piece.trim_ascii_end().ends_with(LAST_EVENT);
        if last_event || self.rest.as_ref().is_some_and(Incoming::is_end_stream) {
            self.complete();
        }
        Frame::data(piece)
    }

    fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) && self.is_good() {
            self.place.began();
        }
    }

    /// A request counts as cancelled until something else becomes of it.
    fn is_good(&self) -> bool {
        self.place.outcome == Outcome::Cancelled
    }

    fn complete(&mut self) {
        self.begin();
        if self.is_good() {
            self.place.served(self.usage);
        }
    }

    /// A stream ends with an event that OpenAI clients raise as an error. Any other body can
    /// only be broken off, so that it does not pass for whole.
    fn cut(&mut self, error: hyper::Error) -> Result<Frame<Bytes>, hyper::Error> {
        self.rest = None;
        self.place.outcome = Outcome::Failed;
        let model = &self.place.queue.key;
        tracing::warn!(parent: &self.span, %model, %error, "a replica cut an answer short");
        if !self.is_stream {
            return Err(error);
        }
        let event = format!("\n\ndata: {}\n\n", ApiError::from(Refusal::StreamCut).body());
        Ok(Frame::data(event.into()))
    }
}

/// Engines send their first event with their first token. Before it there are only comments, which
/// keep the connection alive.
fn has_data(piece: &[u8]) -> bool {
    piece.split(|byte| *byte == b'\n').any(|line| line.starts_with(DATA_FIELD))
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(Some(Ok(self.pass(first))));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        Poll::Ready(match ready!(Pin::new(rest).poll_frame(context)) {
            Some(Ok(frame)) => {
                Some(Ok(frame.into_data().map_or_else(|f| f, |data| self.pass(data))))
            }
            Some(Err(error)) => Some(self.cut(error)),
            None => {
                self.complete();
                None
            }
        })
    }
}
