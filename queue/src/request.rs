//! What the queue knows of one request.

use std::net::SocketAddr;
use std::time::Instant;

use weir_metrics::RequestTotals;

use crate::Conversation;

/// A request's place in the queue. Lower tickets go first, unless they are late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// Its arrival, or a little later for a large request.
    pub(crate) turn: Instant,
    /// Counts up with each arrival.
    pub(crate) number: u64,
}

/// What a request is expected to cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub prefill_tokens: u64,
    pub decode_tokens: u64,
    /// What an engine's request gauges count it as: one for each choice, prompt or input.
    pub sequences: u64,
    /// The memory that it takes while it waits.
    pub bytes: u64,
    pub conversation: Option<Conversation>,
    /// Its tokens are sent as they come, so the first can be timed.
    pub streamed: bool,
}

impl Demand {
    pub(crate) fn tokens(&self) -> u64 {
        self.prefill_tokens + self.decode_tokens
    }

    pub(crate) fn totals(&self) -> RequestTotals {
        RequestTotals {
            requests: 1.0,
            prefill_tokens: self.prefill_tokens as f64,
            decode_tokens: self.decode_tokens as f64,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Request {
    pub demand: Demand,
    pub arrived: Instant,
    pub last_offered: Instant,
    /// When its first token came or, if it is not streamed, its answer.
    pub began: Option<Instant>,
    /// The replica that last failed it.
    pub failed_on: Option<SocketAddr>,
    /// No replica was ready when it arrived.
    pub found_no_replica: bool,
}
