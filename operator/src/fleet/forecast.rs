//! What Weir would have run, had it been obeyed.
//!
//! The recommendation cannot say: it answers the real fleet, whose backlog or spare room Weir's
//! own would not have had. So a second autoscaler sizes a simulated fleet, which serves the
//! measured demand as a fluid, and whose replicas take the measured cold start to come. Without the
//! gateway, work stays at the replica that it was sent to, however idle a newer one is.

use std::time::Duration;

use weir_crds::Usage;
use weir_metrics::{CostCounters, GatewayCounters, HeldLoad, Outcomes, Reading};
use weir_policy::{Learned, Observation, Replica, ReplicaState, Sample, Scaler, Settings, Target};

/// The simulated engine has one kind of token, and every step is full.
const TOKENS_PER_SECOND: f64 = 10_000.0;
const TOKENS_PER_STEP: f64 = 1000.0;
const ASSUMED_COLD_START: Duration = Duration::from_secs(Usage::ASSUMED_COLD_START_SECONDS);
/// Clients do not wait for ever, so a fleet at its maximum sheds what would wait longer.
const LONGEST_WAIT_SECONDS: f64 = 600.0;

/// One round of the real fleet.
pub(super) struct Measured {
    pub(super) now: Duration,
    pub(super) settings: Settings,
    /// In replicas.
    pub(super) demand: f64,
    /// Those that were judged against the objective.
    pub(super) requests: f64,
    /// What one real replica serves, if that is known.
    pub(super) tokens_per_second: Option<f64>,
    pub(super) cold_start: Option<Duration>,
    pub(super) drain: Duration,
    pub(super) has_gateway: bool,
}

pub(super) struct Forecast {
    scaler: Scaler,
    /// Oldest first. Those that drain are not among them.
    pods: Vec<Pod>,
    /// When each of those is gone.
    draining: Vec<Duration>,
    created: u64,
    /// The work that no replica has yet, in replica-seconds.
    held: f64,
    now: Duration,
}

#[derive(Default)]
struct Pod {
    id: u64,
    /// `None` once it is Ready.
    starting_since: Option<Duration>,
    busy_seconds: f64,
    /// In seconds.
    queue: f64,
}

impl Forecast {
    /// Starts at `size`, with what the real autoscaler has learned of the traffic.
    pub(super) fn new(size: u32, real: Learned, now: Duration) -> Self {
        let learned = Learned {
            cold_start_seconds: real.cold_start_seconds,
            history: real.history,
            prefill_token_seconds: Some(1.0 / TOKENS_PER_SECOND),
            ..Learned::default()
        };
        let pods = (0..size.into()).map(|id| Pod { id, ..Pod::default() });
        Self {
            scaler: Scaler::new(learned),
            pods: pods.collect(),
            draining: Vec::new(),
            created: size.into(),
            held: 0.0,
            now,
        }
    }

    /// Starting and draining ones included.
    pub(super) fn replicas(&self) -> u32 {
        (self.pods.len() + self.draining.len()) as u32
    }

    /// Plays the time since the last call. Returns how many replicas became Ready.
    pub(super) fn advance(&mut self, real: &Measured) -> u32 {
        let seconds = real.now.saturating_sub(std::mem::replace(&mut self.now, real.now));
        self.serve(real, seconds.as_secs_f64());
        if let Some(objective) = real.settings.objective {
            let late_share = self.late_share(objective.time_to_first_token.as_secs_f64());
            let (requests, late) = (real.requests, real.requests * late_share);
            self.scaler.record_outcomes(Outcomes { requests, late, ..Outcomes::default() });
        }
        let started = self.age_pods(real.cold_start.unwrap_or(ASSUMED_COLD_START));
        let queue = self.held + self.ready().map(|pod| pod.queue).sum::<f64>();
        let seen = Observation {
            now: real.now,
            desired: self.pods.len() as u32,
            replicas: &self.pods.iter().map(|pod| pod.describe(real.now)).collect::<Vec<_>>(),
            held: HeldLoad {
                decode_tokens_in_queue: queue * TOKENS_PER_SECOND,
                requests_waiting: queue.ceil(),
                // Only with these does the plan count on the gateway's queue.
                counters: real.has_gateway.then(GatewayCounters::default),
                ..HeldLoad::default()
            },
            gateway_unknown: false,
        };
        let size = self.scaler.decide(&in_our_tokens(real), &seen).replicas;
        self.resize(size as usize, real.drain);
        started
    }

    fn ready(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.starting_since.is_none())
    }

    fn serve(&mut self, real: &Measured, seconds: f64) {
        self.held += real.demand * seconds;
        let ready = self.ready().count().max(1) as f64;
        let even_share = self.held / ready;
        let sent = if real.has_gateway { even_share.min(seconds) } else { even_share };
        for pod in self.pods.iter_mut().filter(|pod| pod.starting_since.is_none()) {
            let work = (pod.queue + sent).min(seconds);
            pod.queue = (pod.queue + sent - work).min(LONGEST_WAIT_SECONDS);
            pod.busy_seconds += work;
        }
        let left = ready * even_share - self.ready().count() as f64 * sent;
        self.held = left.min(ready * LONGEST_WAIT_SECONDS);
    }

    /// Of the requests that arrive now.
    fn late_share(&self, deadline_seconds: f64) -> f64 {
        let ready = self.ready().count().max(1) as f64;
        let on_time = self.ready().filter(|pod| pod.queue + self.held / ready <= deadline_seconds);
        1.0 - on_time.count() as f64 / ready
    }

    fn age_pods(&mut self, cold_start: Duration) -> u32 {
        self.draining.retain(|gone_at| *gone_at > self.now);
        let mut started = 0;
        for pod in &mut self.pods {
            if pod.starting_since.take_if(|since| *since + cold_start <= self.now).is_some() {
                self.scaler.record_cold_start(cold_start);
                started += 1;
            }
        }
        started
    }

    fn resize(&mut self, size: usize, drain: Duration) {
        let leaving = self.pods.drain(size.min(self.pods.len())..);
        self.draining.extend(leaving.map(|_| self.now + drain).filter(|_| !drain.is_zero()));
        while self.pods.len() < size {
            let starting_since = Some(self.now);
            self.pods.push(Pod { id: self.created, starting_since, ..Pod::default() });
            self.created += 1;
        }
    }
}

impl Pod {
    fn describe(&self, now: Duration) -> Replica {
        let tokens = self.busy_seconds * TOKENS_PER_SECOND;
        let (steps, busy_seconds) = (tokens / TOKENS_PER_STEP, self.busy_seconds);
        let mut reading = Reading {
            batch_token_budget: Some(TOKENS_PER_STEP),
            max_sequences: Some(TOKENS_PER_STEP),
            cost: Some(CostCounters { steps, busy_seconds, context_tokens: 0.0 }),
            ..Reading::default()
        };
        reading.served.prompt_tokens = tokens;
        let state = match self.starting_since {
            Some(since) => ReplicaState::Starting { age: now - since },
            None => ReplicaState::Ready(Some(Sample { reading, age: Duration::ZERO })),
        };
        Replica { id: self.id.to_string(), state }
    }
}

/// A target in tokens stands for the same wait here as on the real engine.
fn in_our_tokens(&Measured { settings, tokens_per_second, .. }: &Measured) -> Settings {
    match (settings.target, tokens_per_second) {
        (Target::TokensInQueue(each), Some(rate)) => {
            Settings { target: Target::TokensInQueue(each / rate * TOKENS_PER_SECOND), ..settings }
        }
        _ => settings,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two replicas meet a demand of six. Returns the seconds for which requests were late.
    fn late_seconds(has_gateway: bool) -> f64 {
        let mut forecast = Forecast::new(2, Learned::default(), Duration::ZERO);
        let late = (1..600).map(|second| {
            forecast.advance(&Measured {
                now: Duration::from_secs(second),
                settings: Settings::new(20),
                demand: 6.0,
                requests: 0.0,
                tokens_per_second: None,
                cold_start: Some(Duration::from_secs(30)),
                drain: Duration::ZERO,
                has_gateway,
            });
            f64::from(forecast.late_share(5.0) > 0.0)
        });
        late.sum()
    }

    #[test]
    fn a_backlog_moves_to_new_replicas_only_through_the_gateway() {
        let (with, without) = (late_seconds(true), late_seconds(false));
        assert!(with > 0.0 && without > 1.5 * with, "{with} s with it, {without} s without");
    }
}
