//! Turns counters and gauges into the rate at which work arrives.
//!
//! A healthy queue is empty at 30% load and at 95% alike. But whatever arrived has been served, is
//! owed to a running answer, is waiting, or was abandoned. That holds at any load, and for clients
//! that go around the gateway.

mod answers;
mod arrivals;
mod backlog;
mod interval;
mod outliers;
mod prices;
mod replica_history;
mod sequence_limit;
mod step_model;

use std::collections::HashMap;

use weir_metrics::{HeldLoad, Reading, RequestTotals};

use crate::tuning::{FULL_AFTER_WAIT_SECONDS, LONGEST_GAP_SECONDS, OUTLIER_FACTOR, ROOM};
use crate::{Learned, Observation, Replica};
use answers::Answers;
use arrivals::Arrivals;
use backlog::QueueChange;
use outliers::PeakRates;
pub(crate) use prices::Prices;
use prices::WorkDone;
use replica_history::{ReplicaHistory, Update};
use sequence_limit::SequenceLimit;
use step_model::StepModel;

/// In replica-seconds, and without flex work unless it says so.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measurement {
    /// Never negative. Unknown when no serving replica could be measured.
    pub arrived: Option<f64>,
    pub flex_arrived: f64,
    /// What the engines served, or began to.
    pub started: f64,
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
    arrivals: Arrivals,
    tracks: HashMap<String, ReplicaHistory>,
    held: Option<HeldLoad>,
    peak_rates: PeakRates,
    sequence_limit: SequenceLimit,
    /// More requests are given up than served, so the engines' time goes to work that shows in
    /// no counter, and teaches nothing.
    is_wasting: bool,
}

/// What changed over the fleet since the last observation.
#[derive(Default)]
struct Changes {
    served: WorkDone,
    queue: QueueChange,
    /// Not a change: the requests that run now.
    running: f64,
    measured: u32,
    unmeasured: u32,
}

impl Meter {
    pub(crate) fn new(learned: &Learned) -> Self {
        Self { model: StepModel::new(learned), prices: Prices::new(learned), ..Self::default() }
    }

    pub(crate) fn learned(&self) -> Learned {
        self.prices.save(Learned { step_seconds: self.model.step_seconds(), ..Learned::default() })
    }

    /// From now on, a replica is full at the batch that still keeps this pace.
    pub(crate) fn set_time_per_output_token(&mut self, seconds: Option<f64>) {
        self.model.longest_step = seconds;
    }

    /// Not where a step takes too long even for one stream.
    pub(crate) fn is_pace_reachable(&self) -> bool {
        self.model.longest_step.is_none() || self.model.seconds_for_tokens().is_some()
    }

    /// What waits in the gateways and the engines, as far as it is believed and will be computed.
    pub(crate) fn backlog(&self, seen: &Observation) -> RequestTotals {
        let believed = |replica: &Replica| {
            let latest = &replica.state.sample()?.reading;
            let reading = self.tracks.get(&replica.id).map_or(latest, ReplicaHistory::reading);
            Some(backlog::in_engine(reading, &self.prices))
        };
        let held = self.prices.to_compute(backlog::at_gateways(&seen.held));
        seen.replicas.iter().filter_map(believed).fold(held, |sum, queue| sum + queue)
    }

    /// The work of the flex requests that wait.
    pub(crate) fn flex_backlog(&self, seen: &Observation) -> f64 {
        self.work_of_tokens(self.prices.to_compute(backlog::flex_at_gateways(&seen.held)))
    }

    /// What happened in the `seconds` since the last call.
    pub(crate) fn measure(
        &mut self,
        seen: &Observation,
        seconds: f64,
        cold_start: f64,
    ) -> Measurement {
        let (mut changes, limit) = (Changes::default(), self.sequence_limit.get());
        for replica in seen.replicas {
            let measured = self.follow(replica, seen, &mut changes);
            changes.unmeasured += u32::from(measured.is_none() && replica.state.is_ready());
        }
        // One that was not read is taken to be like the others. Its counters, when they come back,
        // would bring that work a second time.
        self.tracks.retain(|_, track| std::mem::take(&mut track.was_read));
        self.model.refit();
        if limit.is_none() && self.sequence_limit.get().is_some() {
            // Until now, tokens were priced as if larger batches could share a step's cost.
            self.prices.start_afresh();
        }
        let held = (!seen.gateway_unknown).then_some(seen.held);
        if let (Some(old), Some(new)) = (std::mem::replace(&mut self.held, held), held) {
            changes.queue.add_gateways(&old, &new, &self.prices);
        }
        let Changes { served, queue, running, measured, unmeasured } = changes;
        let abandoned = queue.abandoned();
        self.is_wasting =
            abandoned.requests > served.finished && self.learned().efficiency.is_some();
        if !self.is_wasting {
            self.prices.record(&served, seconds);
            self.answers.learn(&served, self.prices.recent(), seconds);
        }
        let has_served = served.prompt + served.generated > 0.0;
        if measured == 0 && unmeasured > 0 || seconds > LONGEST_GAP_SECONDS {
            return Measurement {
                arrived: None,
                flex_arrived: 0.0,
                started: 0.0,
                served: has_served,
            };
        }
        // Unknown is never zero: a replica that cannot be read is as busy as the others.
        let scale = 1.0 + f64::from(unmeasured) / f64::from(measured.max(1));
        let started = served.work() * scale + self.answers.owe(&served, running * scale, seconds);
        let started = started - self.work_of_tokens(queue.flex_dispatched);
        self.price_waiting_answers(self.backlog(seen));
        // A request runs on one replica, so over a cold start it is work for one at most. The first
        // to wait for a fleet that sleeps needs only the replica that it wakes.
        let work = |queue: RequestTotals| {
            let most_replicas = (queue.requests + f64::from(seen.ready()) - 1.0).max(0.0);
            self.work_of(queue).min(most_replicas * cold_start)
        };
        let queued = work(queue.after + abandoned) - work(queue.before);
        let dispatched = self.work_of(queue.dispatched);
        let arrived = self.arrivals.count(started, queued, dispatched, seen.ready(), seconds);
        let flex_arrived = self.work_of_tokens(queue.flex_arrived);
        Measurement { arrived: Some(arrived), flex_arrived, started, served: has_served }
    }

    /// A waiting answer has the price of a running one, so that no work seems to come or go when
    /// it begins. Its expected tokens, which read low in a surge, only bound that price.
    fn price_waiting_answers(&mut self, queue: RequestTotals) {
        if let Some(work) = self.prices.work(0.0, queue.decode_tokens)
            && queue.requests > 0.0
        {
            let expected = work / queue.requests;
            let (least, most) = (expected / OUTLIER_FACTOR, expected * OUTLIER_FACTOR);
            self.waiting_price = self.answers.price().map(|price| price.max(least).min(most));
        }
    }

    fn work_of(&self, queue: RequestTotals) -> f64 {
        match self.waiting_price {
            Some(price) => {
                self.work_of_tokens(RequestTotals { decode_tokens: 0.0, ..queue })
                    + queue.requests * price
            }
            None => self.work_of_tokens(queue),
        }
    }

    /// Zero until tokens have a price.
    fn work_of_tokens(&self, requests: RequestTotals) -> f64 {
        self.prices.work(requests.prefill_tokens, requests.decode_tokens).unwrap_or(0.0)
    }

    /// Adds what a replica did to `changes`, if that can be known.
    fn follow(
        &mut self,
        replica: &Replica,
        seen: &Observation,
        changes: &mut Changes,
    ) -> Option<()> {
        let sample = replica.state.sample()?;
        let (new, read_at) = (&sample.reading, seen.now.as_secs_f64() - sample.age.as_secs_f64());
        let Some(track) = self.tracks.get_mut(&replica.id) else {
            self.tracks.insert(replica.id.clone(), ReplicaHistory::new(*new, read_at));
            // A pod that has served nothing hides nothing.
            return (new.served.prompt_tokens == 0.0 && new.is_idle()).then_some(());
        };
        let work_held = |reading: &Reading| {
            let answers = reading.requests_running + reading.requests_waiting;
            let (prefill, decode) =
                (reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue);
            let each = self.answers.price().unwrap_or(0.0);
            self.prices.work(prefill, decode).unwrap_or(0.0) + answers * each
        };
        let limit = self.sequence_limit.get();
        match track.update(new, read_at, limit, &mut self.peak_rates, work_held) {
            Update::Restarted => return None,
            Update::Unchanged => {}
            Update::Advanced { old, interval } => {
                let new = *track.reading();
                if new.max_sequences.is_none() {
                    self.sequence_limit.observe(&new, track.is_pinned(), read_at);
                }
                if !self.is_wasting {
                    track.teach(&interval, &mut self.model);
                }
                // A gateway also holds requests while it finds out how many an engine can take.
                let full = track.keeps_requests_waiting()
                    || seen.held.longest_wait_seconds > FULL_AFTER_WAIT_SECONDS
                        && replica.state.is_ready()
                        && new.requests_running <= (1.0 + ROOM) * old.requests_running.max(1.0);
                changes.served += track.served(&interval, &self.model, full);
                let aborted = if full { interval.aborted } else { 0.0 };
                changes.queue.add_engine(&old, &new, aborted, &self.prices);
            }
        }
        changes.running += track.reading().requests_running;
        changes.measured += 1;
        Some(())
    }
}
