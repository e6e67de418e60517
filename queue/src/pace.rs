//! How fast one replica is offered work.
//!
//! An engine refuses at once, but accepts in silence: an answer that is not streamed has no
//! headers until it is complete. So offers go out in rounds, a round without a refusal counts
//! as accepted, and the next may be twice as large. A backlog of thousands then reaches a new
//! replica a few requests at a time.

use std::time::{Duration, Instant};

/// Why a replica did not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// It has enough waiting work.
    Full,
    /// It said no, and not why. Either it is full, or it will not take this request.
    Declined,
    /// It does not know the request's model yet, as during a rollout.
    UnknownModel,
    /// It could not be reached, is shutting down, or dropped the connection.
    Down,
    /// It answered with a server error. The request may be to blame, so nobody else waits.
    Errored,
}

/// A round must be long enough for a refusal to come back, or offers pile up where no gauge
/// counts them. It stretches for an engine that is short of CPU, and shrinks back by halves.
const SHORTEST_ROUND: Duration = Duration::from_millis(25);
const LONGEST_ROUND: Duration = Duration::from_secs(1);
const FIRST_WINDOW: u32 = 8;
const LARGEST_WINDOW: u32 = 64;

/// A pause doubles while setbacks follow each other, up to `1 << MOST_DOUBLINGS` times these.
const FULL_PAUSE: Duration = Duration::from_millis(20);
const DOWN_PAUSE: Duration = Duration::from_millis(100);
const MOST_DOUBLINGS: u32 = 4;

#[derive(Debug)]
pub(crate) struct DispatchRate {
    /// The offers that one round may hold.
    window: u32,
    /// The offers of this round that have had no answer.
    unanswered: u32,
    round: Duration,
    round_ends: Option<Instant>,
    pause: Option<(Setback, Instant)>,
    setbacks_in_a_row: u32,
}

impl Default for DispatchRate {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            unanswered: 0,
            round: SHORTEST_ROUND,
            round_ends: None,
            pause: None,
            setbacks_in_a_row: 0,
        }
    }
}

impl DispatchRate {
    /// `None` when the replica may have an offer now.
    pub(crate) fn closed_until(&self, now: Instant) -> Option<Instant> {
        let round = self.round_ends.filter(|_| self.unanswered >= self.window);
        let pause = self.pause.map(|(_, until)| until);
        round.max(pause).filter(|until| *until > now)
    }

    pub(crate) fn offered(&mut self, now: Instant) {
        if self.round_ends.is_none_or(|end| end <= now) {
            if self.unanswered > 0 {
                self.widen(self.unanswered);
                self.round = (self.round / 2).max(SHORTEST_ROUND);
            }
            self.unanswered = 0;
            self.round_ends = Some(now + self.round);
        }
        self.unanswered += 1;
    }

    pub(crate) fn answered(&mut self) {
        self.widen(1);
        self.room_made();
    }

    /// A request left the replica's queue or its batch, so a refusal is out of date.
    pub(crate) fn room_made(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.pause.take_if(|(cause, _)| *cause == Setback::Full);
    }

    pub(crate) fn set_back(&mut self, setback: Setback, offered: Instant, now: Instant) {
        let shortest = match setback {
            Setback::Full => FULL_PAUSE,
            Setback::Down => DOWN_PAUSE,
            Setback::Errored | Setback::Declined | Setback::UnknownModel => {
                return self.room_made();
            }
        };
        if setback == Setback::Full {
            self.round = (2 * (now - offered)).clamp(SHORTEST_ROUND, LONGEST_ROUND);
        }
        self.window = 1;
        self.unanswered = 0;
        // The offers of one round fail together, and count as one setback.
        if self.pause.is_none_or(|(_, until)| until <= now) {
            let length = shortest * (1 << self.setbacks_in_a_row);
            self.pause = Some((setback, now + length));
            self.setbacks_in_a_row = (self.setbacks_in_a_row + 1).min(MOST_DOUBLINGS);
        }
    }

    fn widen(&mut self, accepted: u32) {
        self.window = (self.window + accepted).min(LARGEST_WINDOW);
        self.setbacks_in_a_row = 0;
    }
}
