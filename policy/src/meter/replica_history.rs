//! One replica from reading to reading.
//!
//! Counters that are impossible, and gauges that alone would change the fleet's size, are set
//! aside. If the next reading agrees with them, that cost a second. If not, they never happened.

use weir_metrics::Reading;

use super::interval::Interval;
use super::outliers::PeakRates;
use super::prices::WorkDone;
use super::step_model::{Shares, StepModel};
use crate::tuning::{FULL_AFTER_WAIT_SECONDS, SAME_MOMENT_SECONDS, SETTLING_SECONDS};

/// A change in the work that a replica holds, in its own seconds, that needs a second reading.
/// It is the default target, so less cannot grow an idle fleet.
const SURPRISING_WORK: f64 = 2.0;

#[derive(Clone, Debug, Default)]
pub(super) struct ReplicaHistory {
    /// Since the meter last looked.
    pub was_read: bool,
    /// The last that was believed.
    reading: Reading,
    read_at: f64,
    /// When the counters that are set aside were read.
    doubted_at: Option<f64>,
    /// The last gauges were a surprise, so another confirms it.
    was_surprised: bool,
    /// How long requests have run with no step ending. A long step is counted all at once.
    step_seconds: f64,
    /// Readings in a row, which come each second.
    waiting_streak: u32,
    pinned_streak: u32,
    unlearned: Interval,
    /// The last known, for intervals in which no counter moves.
    shares: Shares,
}

#[allow(clippy::large_enum_variant, reason = "it is returned and matched, never stored")]
pub(super) enum Update {
    /// There is no news, or none that is believed yet.
    Unchanged,
    Advanced {
        old: Reading,
        interval: Interval,
    },
    /// The counters have started again or leapt, so what it did meanwhile is unknown.
    Restarted,
}

impl ReplicaHistory {
    pub(super) fn new(reading: Reading, read_at: f64) -> Self {
        Self { reading, read_at, was_read: true, ..Self::default() }
    }

    pub(super) fn reading(&self) -> &Reading {
        &self.reading
    }

    pub(super) fn is_pinned(&self) -> bool {
        f64::from(self.pinned_streak) >= SETTLING_SECONDS
    }

    /// `work_held` prices the requests that a reading shows.
    pub(super) fn update(
        &mut self,
        new: &Reading,
        read_at: f64,
        sequence_limit: Option<f64>,
        peak_rates: &mut PeakRates,
        work_held: impl Fn(&Reading) -> f64,
    ) -> Update {
        self.was_read = true;
        if read_at - self.doubted_at.unwrap_or(self.read_at) < SAME_MOMENT_SECONDS {
            return Update::Unchanged;
        }
        let seconds = read_at - self.read_at;
        let counted = Interval::between(&self.reading, new, seconds, sequence_limit)
            .filter(|it| it.busy_seconds <= seconds + self.step_seconds + SETTLING_SECONDS);
        let possible = counted.filter(|interval| peak_rates.allow(interval));
        if self.doubted_at.take().is_none() && possible.is_none() {
            self.doubted_at = Some(read_at);
            return Update::Unchanged;
        }
        counted.inspect(|interval| peak_rates.learn(interval));
        self.read_at = read_at;
        let Some(mut interval) = possible else {
            self.reading = *new;
            return Update::Restarted;
        };
        // Answers that ended need not have been replaced, so such a fall is no surprise.
        let ran = self.reading.requests_running;
        let requests_running = new.requests_running.clamp(ran - interval.finished, ran);
        let expected =
            Reading { requests_running, served: new.served, cost: new.cost, ..self.reading };
        let surprising = (work_held(new) - work_held(&expected)).abs() > SURPRISING_WORK;
        let mut new = *new;
        if !std::mem::replace(&mut self.was_surprised, surprising) && surprising {
            new = expected;
            interval =
                Interval::between(&self.reading, &new, seconds, sequence_limit).unwrap_or(interval);
        }
        let old = std::mem::replace(&mut self.reading, new);

        let in_step = interval.busy_seconds == 0.0 && !new.is_idle();
        self.step_seconds = if in_step { self.step_seconds + seconds } else { 0.0 };
        // By Little's law. Requests that only wait for a step to end show no lack of room.
        let waiting =
            new.requests_waiting > FULL_AFTER_WAIT_SECONDS * interval.started.max(0.0) / seconds;
        let pinned = new.requests_waiting > 0.0 && new.requests_running == old.requests_running;
        self.waiting_streak = if waiting { self.waiting_streak.saturating_add(1) } else { 0 };
        self.pinned_streak = if pinned { self.pinned_streak.saturating_add(1) } else { 0 };
        Update::Advanced { old, interval }
    }

    pub(super) fn teach(&mut self, interval: &Interval, model: &mut StepModel) {
        self.unlearned += *interval;
        // Estimated counters lag each other, so their intervals are pooled.
        let is_exact = self.reading.cost.is_some() && !self.reading.estimated;
        let pooled = if is_exact { 0.0 } else { SETTLING_SECONDS };
        if self.unlearned.has_tokens() && self.unlearned.busy_seconds > pooled {
            model.learn(&std::mem::take(&mut self.unlearned));
        }
    }

    pub(super) fn keeps_requests_waiting(&self) -> bool {
        f64::from(self.waiting_streak) >= SETTLING_SECONDS
    }

    /// All the time of a replica that is `full` is work.
    pub(super) fn served(
        &mut self,
        interval: &Interval,
        model: &StepModel,
        full: bool,
    ) -> WorkDone {
        self.shares = model.shares(interval).unwrap_or(self.shares);
        let Shares { prefill, decode, fixed } = self.shares;
        let full = full && prefill + decode > 0.0;
        let busy = interval.busy_seconds / if full { (prefill + decode).min(1.0) } else { 1.0 };
        WorkDone {
            prompt: interval.prompt,
            cached: interval.cached,
            generated: interval.generated,
            prefill_work: busy * prefill,
            decode_work: busy * decode,
            fixed_work: busy * fixed,
            started: interval.started,
            finished: interval.finished,
        }
    }
}
