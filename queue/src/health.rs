//! Finds the replica that fails while its peers do not.
//!
//! ```text
//! sound ──3 failures in a row──► suspect ──one more, and a sound peer has served──► ejected
//!   ▲                         (used last)                                      (probes only)
//!   └───────────────────────────────── one whole answer ─────────────────────────────┘
//! ```
//!
//! Failing at once makes a replica look idle, so without this it would be sent everything. An error
//! before the first byte counts only once another replica has served the same request. One in
//! mid-answer cannot be tried elsewhere, so where the peers often have those too, it takes a longer run.

use std::time::{Duration, Instant};

const FAILURES_TO_SUSPECT: f64 = 3.0;
/// A run of failures must also be this unlikely, at the share that the best of the peers has.
const CHANCE_OF_RUN: f64 = 1e-4;
/// That share is over about a hundred answers.
const DECAY: f64 = 0.99;
/// The pause between probes doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A probe is a client's request, so without traffic nothing is known of a replica after this.
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    /// Since its last whole answer: its errors, and those of them that were its own fault.
    pub(crate) errors: u32,
    failures: u32,
    first_error: Option<Instant>,
    last_served: Option<Instant>,
    /// Decaying counts, up to its last whole answer.
    past_failures: f64,
    past_answers: f64,
    /// A client that repeats a request which breaks any replica must not break this one's record.
    pub(crate) failed_conversation: Option<u64>,
    probe: Option<Probe>,
    is_ejected: bool,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    due: Instant,
    pause: Duration,
}

/// How a sound replica has done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HealthRecord {
    last_served: Instant,
    failure_share: f64,
}

impl HealthRecord {
    pub(crate) fn best(self, other: Self) -> Self {
        Self {
            last_served: self.last_served.max(other.last_served),
            failure_share: self.failure_share.min(other.failure_share),
        }
    }
}

impl Health {
    pub(crate) fn served(&mut self, now: Instant) {
        *self = Self {
            last_served: Some(now),
            past_failures: DECAY * self.past_failures + f64::from(self.failures),
            past_answers: DECAY * self.past_answers + 1.0,
            ..Self::default()
        };
    }

    /// The request may be to blame.
    pub(crate) fn errored(&mut self, now: Instant) {
        self.errors = self.errors.saturating_add(1);
        self.first_error.get_or_insert(now);
    }

    /// One of its errors is held against it.
    pub(crate) fn blame(&mut self, peers: Option<HealthRecord>, now: Instant) {
        if self.failures >= self.errors {
            return;
        }
        self.failures += 1;
        self.is_ejected |= self.is_suspect() && peers.map(|it| it.last_served) > self.first_error;
        let usual_run = peers.map_or(0.0, |peers| CHANCE_OF_RUN.log(peers.failure_share));
        if f64::from(self.failures) >= usual_run.max(FAILURES_TO_SUSPECT) {
            self.probe.get_or_insert(Probe { due: now + FIRST_PAUSE, pause: FIRST_PAUSE });
        }
    }

    pub(crate) fn offered(&mut self, now: Instant) {
        if let Some(probe) = self.probe.as_mut().filter(|probe| probe.due <= now) {
            probe.pause = (2 * probe.pause).min(LONGEST_PAUSE);
            probe.due = now + probe.pause;
        }
    }

    /// `None` unless it has served, and has not been suspect since.
    pub(crate) fn record(&self) -> Option<HealthRecord> {
        let last_served = self.last_served.filter(|_| !self.is_suspect())?;
        let failure_share = self.past_failures / (self.past_failures + self.past_answers);
        Some(HealthRecord { last_served, failure_share })
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.probe.is_some()
    }

    pub(crate) fn is_probe_due(&self, now: Instant) -> bool {
        self.probe.is_some_and(|probe| probe.due <= now)
    }

    /// `None` when it may have a request now.
    pub(crate) fn closed_until(&self, now: Instant) -> Option<Instant> {
        self.probe.map(|probe| probe.due).filter(|due| self.is_ejected && *due > now)
    }

    pub(crate) fn is_ejected(&self, now: Instant) -> bool {
        self.is_ejected && self.probe.is_some_and(|probe| now < probe.due + EVIDENCE_LIFETIME)
    }
}
