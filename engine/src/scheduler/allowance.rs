//! How much prefill one step may hold. Every stream waits for the whole step, and on a CPU the
//! token budget alone allows steps of several seconds.

use std::time::Duration;

/// What a step's prefill should take at most. A GPU seldom comes near it.
const PREFILL_TIME: Duration = Duration::from_millis(300);
/// Until a step has been timed.
const FIRST_WORK: f64 = 128.0;
/// With less, a step would spend most of its time reading the weights.
const LEAST_WORK: f64 = 32.0;

/// Work is counted in tokens at the start of a sequence. Later ones cost more, for attention.
pub(super) struct Allowance {
    work: f64,
    attention_share: f64,
}

/// What is left of a step for prefill.
#[derive(Clone, Copy)]
pub(super) struct Room {
    tokens: usize,
    work: f64,
}

impl Allowance {
    pub(super) fn new(attention_share: f64) -> Self {
        Self { work: FIRST_WORK, attention_share }
    }

    pub(super) fn room(&self, tokens: usize) -> Room {
        Room { tokens, work: self.work }
    }

    /// The work of one token that has `position` others before it.
    pub(super) fn weight(&self, position: usize) -> f64 {
        1.0 + self.attention_share * position as f64
    }

    /// Learns from a step with prefill in it. A short step says nothing unless the allowance
    /// kept it short, as most of its time may have been overhead.
    pub(super) fn observe(&mut self, work: f64, took: Duration) {
        if took > PREFILL_TIME || work >= self.work {
            let took = took.max(Duration::from_millis(1));
            self.work = (work * PREFILL_TIME.div_duration_f64(took)).max(LEAST_WORK);
        }
    }
}

impl Room {
    /// How many tokens of this weight fit.
    pub(super) fn fits(self, weight: f64) -> usize {
        self.tokens.min((self.work / weight).ceil() as usize)
    }

    pub(super) fn is_empty(self) -> bool {
        self.fits(1.0) == 0
    }

    pub(super) fn spend(&mut self, tokens: usize, weight: f64) {
        self.tokens -= tokens;
        self.work -= tokens as f64 * weight;
    }

    /// Takes half of the room away, rounded down.
    pub(super) fn split(&mut self) -> Self {
        let half = Self { tokens: self.tokens / 2, work: self.work / 2.0 };
        self.tokens -= half.tokens;
        self.work -= half.work;
        half
    }

    pub(super) fn join(&mut self, unused: Self) {
        self.tokens += unused.tokens;
        self.work += unused.work.max(0.0);
    }
}
