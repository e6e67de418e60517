//! Turns counters and gauges into the rate at which work arrives.
//!
//! A healthy queue is empty at 30% load and at 95% alike. What arrived is what was served plus
//! what the queue grew by, and the growth of what running answers owe. That holds at any load.

use std::collections::HashMap;

use weir_metrics::{HeldLoad, Reading};

use crate::answers::Answers;
use crate::interval::Interval;
use crate::prices::{Prices, Served};
use crate::step_model::{Shares, StepModel};
use crate::{Learned, Observation, ReplicaState, Sample};

/// Across a longer gap between readings, the work cannot be placed in time.
const LONGEST_GAP_SECONDS: f64 = 10.0;
/// Readings in a row with requests waiting, after which a replica is full whatever its gauges say.
const FULL_AFTER_READINGS: u32 = 3;
/// Likewise every replica, once the gateway has found no room for so long.
const FULL_AFTER_HELD_SECONDS: f64 = 0.5;
/// Intervals rebuilt from gauges are rough, so they are pooled up to this much busy time.
const POOLED_SECONDS: f64 = 4.0;
/// The most by which a waiting answer's price may differ from that of its expected tokens.
const EXPECTATION_ERROR: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Measure {
    /// In replicas. Unknown when no serving replica could be measured.
    pub demand: Option<f64>,
    /// Some token was served, perhaps for a request that came and went between two readings.
    pub served: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Meter {
    model: StepModel,
    pub prices: Prices,
    answers: Answers,
    /// What a waiting answer cost when one last waited.
    waiting_price: Option<f64>,
    tracks: HashMap<String, Track>,
    held: Option<HeldLoad>,
    /// Found from a replica whose running count stood still while requests waited.
    sequence_limit: Option<f64>,
}

/// One replica since its last reading.
#[derive(Clone, Debug, Default)]
struct Track {
    reading: Reading,
    read_at: f64,
    waiting_streak: u32,
    pinned_streak: u32,
    unlearned: Interval,
    /// The last known, for intervals in which no counter moves.
    shares: Shares,
}

/// What changed over the fleet since the last observation.
#[derive(Default)]
struct Changes {
    served: Served,
    queued_prefill: f64,
    queued_decode: f64,
    queued_requests: f64,
    /// Not a change: the requests that run now.
    running: f64,
    measured: u32,
}

impl Meter {
    pub(crate) fn new(learned: &Learned) -> Self {
        Self { model: StepModel::new(learned), prices: Prices::new(learned), ..Self::default() }
    }

    pub(crate) fn learned(&self) -> Learned {
        self.prices.save(Learned { step_seconds: self.model.step_seconds(), ..Learned::default() })
    }

    /// What happened in the `seconds` since the last call.
    pub(crate) fn measure(&mut self, seen: &Observation, seconds: f64) -> Measure {
        let now = seen.now.as_secs_f64();
        let gateway_is_stuck = seen.held.longest_wait_seconds > FULL_AFTER_HELD_SECONDS;
        let (mut changes, mut unmeasured) = (Changes::default(), 0);
        for replica in seen.replicas {
            let measured = replica.state.sample().and_then(|sample| {
                let crowded = gateway_is_stuck && matches!(replica.state, ReplicaState::Ready(_));
                self.follow(&replica.id, sample, now, crowded, &mut changes)
            });
            unmeasured += u32::from(measured.is_none() && replica.state.is_ready());
        }
        self.tracks.retain(|_, track| now - track.read_at <= LONGEST_GAP_SECONDS);
        self.prices.record(&changes.served, seconds);
        self.answers.learn(&changes.served, self.prices.recent(), changes.running, seconds);

        let held = (!seen.gateway_unknown).then_some(seen.held);
        if let (Some(old), Some(new)) = (std::mem::replace(&mut self.held, held), held) {
            changes.queued_prefill += new.prefill_tokens_in_queue - old.prefill_tokens_in_queue;
            changes.queued_decode += new.decode_tokens_in_queue - old.decode_tokens_in_queue;
            changes.queued_requests += new.requests_waiting - old.requests_waiting;
        }
        let known = (changes.measured > 0 || unmeasured == 0) && seconds <= LONGEST_GAP_SECONDS;
        Measure {
            demand: known.then(|| self.work_arrived(seen, &changes, unmeasured, seconds) / seconds),
            served: changes.served.prompt + changes.served.generated > 0.0,
        }
    }

    fn work_arrived(
        &mut self,
        seen: &Observation,
        changes: &Changes,
        unmeasured: u32,
        seconds: f64,
    ) -> f64 {
        // Unknown is never zero: a replica that cannot be read is as busy as the others.
        let scale = 1.0 + f64::from(unmeasured) / f64::from(changes.measured.max(1));
        let served = (changes.served.prefill_work + changes.served.decode_work) * scale;
        let owed = self.answers.owe(&changes.served, changes.running * scale, seconds);
        served + owed + self.work_queued(seen, changes).unwrap_or(0.0)
    }

    /// A waiting answer has the price of a running one, so that no work seems to come or go when
    /// it begins. Its expected tokens, which read low in a surge, only bound that price.
    fn work_queued(&mut self, seen: &Observation, changes: &Changes) -> Option<f64> {
        let waiting = seen.requests_waiting();
        if waiting > 0.0 {
            let expected = self.prices.work(0.0, seen.tokens_in_queue().1)? / waiting;
            let (least, most) = (expected / EXPECTATION_ERROR, expected * EXPECTATION_ERROR);
            self.waiting_price = self.answers.price().map(|price| price.max(least).min(most));
        }
        let answers = match self.waiting_price {
            Some(price) => changes.queued_requests * price,
            None => self.prices.work(0.0, changes.queued_decode)?,
        };
        Some(self.prices.work(changes.queued_prefill, 0.0)? + answers)
    }

    /// Adds what a replica did to `changes`, if that can be known.
    fn follow(
        &mut self,
        id: &str,
        sample: &Sample,
        now: f64,
        crowded: bool,
        changes: &mut Changes,
    ) -> Option<()> {
        let (new, read_at) = (sample.reading, now - sample.age.as_secs_f64());
        let Some(track) = self.tracks.get_mut(id) else {
            self.tracks.insert(id.to_owned(), Track { reading: new, read_at, ..Track::default() });
            // A pod that has served nothing hides nothing.
            return (new.served.prompt_tokens == 0.0 && new.is_idle()).then_some(());
        };
        let seconds = (read_at - track.read_at).max(0.0);
        let old = track.advance(new, seconds);
        if track.pinned_streak >= FULL_AFTER_READINGS || self.sequence_limit.is_some() {
            self.sequence_limit =
                Some(self.sequence_limit.unwrap_or(1.0).max(new.requests_running));
        }
        let interval = Interval::between(&old, &new, seconds, self.sequence_limit)?;

        track.unlearned += interval;
        let pooled = if new.cost.is_some() { 0.0 } else { POOLED_SECONDS };
        if track.unlearned.has_tokens() && track.unlearned.busy_seconds > pooled {
            self.model.learn(&std::mem::take(&mut track.unlearned));
            self.model.refit();
        }
        track.shares = self.model.shares(&interval).unwrap_or(track.shares);
        let used = track.shares.prefill + track.shares.decode;
        let full = crowded || track.waiting_streak >= FULL_AFTER_READINGS;
        let busy = interval.busy_seconds / if full && used > 0.0 { used } else { 1.0 };
        changes.add(&old, &new, &interval, busy, track.shares);
        Some(())
    }
}

impl Changes {
    fn add(
        &mut self,
        old: &Reading,
        new: &Reading,
        interval: &Interval,
        busy: f64,
        shares: Shares,
    ) {
        let (served, Shares { prefill, decode, fixed }) = (&mut self.served, shares);
        let running = new.requests_running - old.requests_running;
        let finished = new.served.requests_finished.zip(old.served.requests_finished);
        let finished = finished.map_or(0.0, |(new, old)| (new - old).max(0.0));
        served.prompt += interval.prompt;
        served.generated += interval.generated;
        served.prefill_work += busy * prefill;
        served.decode_work += busy * decode;
        served.fixed_work += busy * fixed;
        served.started += finished + running;
        served.finished += finished;
        self.queued_prefill += new.prefill_tokens_in_queue - old.prefill_tokens_in_queue;
        self.queued_decode += new.decode_tokens_in_queue - old.decode_tokens_in_queue;
        self.queued_requests += new.requests_waiting - old.requests_waiting;
        self.running += new.requests_running;
        self.measured += 1;
    }
}

impl Track {
    /// Takes a new reading, and returns the one before.
    fn advance(&mut self, new: Reading, seconds: f64) -> Reading {
        // A poll may bring the same scrape twice, and that is no second opinion.
        if seconds > 0.1 {
            let waiting = new.requests_waiting > 0.0;
            let pinned = waiting && new.requests_running == self.reading.requests_running;
            self.waiting_streak = if waiting { self.waiting_streak.saturating_add(1) } else { 0 };
            self.pinned_streak = if pinned { self.pinned_streak.saturating_add(1) } else { 0 };
        }
        self.read_at += seconds;
        std::mem::replace(&mut self.reading, new)
    }
}
