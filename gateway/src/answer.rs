//! An engine's response, read far enough to tell whether it is one for the client.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Bytes, HttpBody};
use axum::http::Response;
use hyper::body::Incoming;

use crate::events::{self, Event};
use crate::reply::Reply;
use crate::route::Route;

/// An event that is longer than this is passed on in parts.
const LONGEST_HELD_BYTES: usize = 256 << 10;

pub(crate) struct Answer {
    pub(crate) response: Response<ResponseChunks>,
    pub(crate) first: Bytes,
    pub(crate) reply: Reply,
}

impl Answer {
    /// Comments, and events that only open an answer, are held back until its first token, so that the request
    /// can still go elsewhere. A refusal's short body is read too, which keeps its connection usable.
    pub(crate) async fn read(response: Response<Incoming>, route: Route) -> hyper::Result<Self> {
        let is_stream = events::is_stream(response.headers());
        let mut response = response.map(|body| ResponseChunks::new(body, is_stream));
        // What a stream means if it ends before its first token.
        let (mut first, mut in_body) = (Vec::new(), Reply::ServerError);
        while let Some(piece) = poll_fn(|context| response.body_mut().poll_next(context)).await? {
            first.extend_from_slice(&piece);
            let mut events = events::parse(route, &piece).filter(|_| is_stream);
            in_body = match events.find(|event| *event != Event::Structure) {
                Some(Event::Error(data)) => Reply::of_error_event(data),
                None if is_stream && first.len() < LONGEST_HELD_BYTES => continue,
                _ => Reply::Good,
            };
            break;
        }
        let reply = match Reply::of_status(response.status(), &first) {
            Reply::Good if is_stream => in_body,
            reply => reply,
        };
        Ok(Self { response, first: first.into(), reply })
    }
}

/// A response's body. A stream comes in whole events, so that if it is cut the client has no half
/// of one before our error.
pub(crate) struct ResponseChunks {
    body: Incoming,
    pub(crate) is_stream: bool,
    /// The start of the next event.
    pub(crate) unfinished: Vec<u8>,
}

impl ResponseChunks {
    fn new(body: Incoming, is_stream: bool) -> Self {
        Self { body, is_stream, unfinished: Vec::new() }
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.body.is_end_stream()
    }

    pub(crate) fn poll_next(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<hyper::Result<Option<Bytes>>> {
        while let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) {
            let Ok(data) = frame?.into_data() else { continue };
            if let Some(piece) = self.whole_events(data) {
                return Poll::Ready(Ok(Some(piece)));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn whole_events(&mut self, data: Bytes) -> Option<Bytes> {
        let is_whole =
            || self.unfinished.is_empty() && events::whole_length(&data) == Some(data.len());
        if !self.is_stream || is_whole() {
            return Some(data);
        }
        // The blank line may have begun in the last piece.
        let searched = self.unfinished.len().saturating_sub(b"\n\r".len());
        self.unfinished.extend_from_slice(&data);
        let length = match events::whole_length(&self.unfinished[searched..]) {
            Some(length) => searched + length,
            None if self.unfinished.len() > LONGEST_HELD_BYTES => self.unfinished.len(),
            None => return None,
        };
        let rest = self.unfinished.split_off(length);
        Some(std::mem::replace(&mut self.unfinished, rest).into())
    }
}
