//! What the gateway knows of one replica, and how much work it may hold.

use std::net::SocketAddr;
use std::time::Instant;

use weir_metrics::Reading;

use super::pace::Pace;

/// Where a ready pod listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub engine: SocketAddr,
    pub sidecar: SocketAddr,
    /// The engine honours the admission header. Others are held to a cap instead.
    pub admits: bool,
}

/// The cap of an engine that has reported nothing yet, or nothing running.
const FIRST_CAP: u64 = 8;
/// A broken sidecar must not throttle a healthy engine: after this many failed readings in a
/// row, the cap opens to vLLM's usual number of sequences.
const PATIENCE: u32 = 10;
const BLIND_CAP: u64 = 256;

#[derive(Debug)]
pub(crate) struct Replica {
    endpoint: Endpoint,
    pub(crate) ready: bool,
    pub(crate) requests_in_flight: u64,
    pub(crate) tokens_in_flight: u64,
    pub(crate) pace: Pace,
    /// The most requests in flight, for an engine that takes whatever it is sent.
    cap: u64,
    asking: bool,
    has_reported: bool,
    readings_missed: u32,
}

impl Replica {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            ready: true,
            requests_in_flight: 0,
            tokens_in_flight: 0,
            pace: Pace::default(),
            cap: FIRST_CAP,
            asking: false,
            has_reported: false,
            readings_missed: 0,
        }
    }

    pub(crate) fn has_room(&self, now: Instant) -> bool {
        self.ready
            && (self.endpoint.admits || self.requests_in_flight < self.cap)
            && self.pace.closed_until(now).is_none()
    }

    pub(crate) fn is_drained(&self) -> bool {
        !self.ready && self.requests_in_flight == 0
    }

    pub(crate) fn take(&mut self, tokens: u64, now: Instant) {
        self.requests_in_flight += 1;
        self.tokens_in_flight += tokens;
        self.pace.offered(now);
    }

    pub(crate) fn release(&mut self, tokens: u64) {
        self.requests_in_flight -= 1;
        self.tokens_in_flight -= tokens;
    }

    /// An engine that admits is asked only for its shape, which never changes.
    pub(crate) fn ask(&mut self) -> Option<Endpoint> {
        let known = self.endpoint.admits && self.has_reported;
        let due = self.ready && !self.asking && !known;
        self.asking |= due;
        due.then_some(self.endpoint)
    }

    pub(crate) fn observe(&mut self, reading: Option<&Reading>) {
        self.asking = false;
        match reading {
            Some(reading) => {
                self.has_reported = true;
                self.readings_missed = 0;
                self.cap = cap(reading, self.requests_in_flight);
            }
            None if self.readings_missed < PATIENCE => self.readings_missed += 1,
            None => self.cap = self.cap.max(BLIND_CAP),
        }
    }
}

/// Just above the running count once requests wait, and double it while none does, less what
/// other gateways and direct clients have there.
fn cap(reading: &Reading, ours: u64) -> u64 {
    let (running, waiting) = (reading.requests_running, reading.requests_waiting);
    let just_above = |count: f64| count + (count / 8.0).max(1.0);
    let keeping_up = waiting == 0.0 || running == 0.0;
    let total =
        if keeping_up { (2.0 * running).max(FIRST_CAP as f64) } else { just_above(running) };
    let total = reading.max_sequences.map_or(total, |most| total.min(just_above(most)));
    let others = (running + waiting - ours as f64).max(0.0);
    (total - others).max(1.0) as u64
}

/// The limits of a Model's engines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    step_tokens: f64,
    max_sequences: f64,
}

impl Default for Shape {
    fn default() -> Self {
        Self { step_tokens: 2048.0, max_sequences: 32.0 }
    }
}

impl Shape {
    pub(crate) fn learn(&mut self, reading: &Reading) {
        self.step_tokens = reading.batch_token_budget.unwrap_or(self.step_tokens);
        self.max_sequences = reading.max_sequences.unwrap_or(self.max_sequences);
    }

    /// The waiting tokens past which an engine should refuse: two steps' worth, and no more
    /// than would refill an eighth of its batch. With 4 sequences, two steps of short prompts
    /// would be ten whole batches, stuck behind each other where no new replica can help.
    pub(crate) fn queue_allowance(&self, request_tokens: f64) -> u64 {
        (2.0 * self.step_tokens).min(request_tokens * self.max_sequences / 8.0) as u64
    }
}
