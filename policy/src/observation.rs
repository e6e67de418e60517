//! All that the law sees of a fleet.

use std::time::Duration;

use weir_metrics::{HeldLoad, Reading};

/// One Model at one moment. The law expects one about every second.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// Time on any clock that never goes back.
    pub now: Duration,
    /// The size that is asked of Kubernetes now, whoever chose it.
    pub desired: u32,
    /// Every pod of the Model.
    pub replicas: &'a [Replica],
    /// The sum over the gateways that answered; the default where there is no gateway.
    pub held: HeldLoad,
    /// Some gateway did not answer, so `held` may be too low.
    pub gateway_unknown: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    /// The same for as long as the pod lives, and never reused.
    pub id: String,
    pub state: ReplicaState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaState {
    /// No node has room for it. `age` counts from the pod's creation.
    Unschedulable { age: Duration },
    /// On its way to Ready. `age` counts from the pod's creation.
    Starting { age: Duration },
    /// Serving. Without a fresh, valid sample its load is unknown.
    Ready(Option<Sample>),
    /// Crashing, or unable to pull its image.
    Failing,
    /// Deleted, and finishing its requests.
    Draining(Option<Sample>),
}

/// A reading, and how long before `Observation::now` the engine gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub reading: Reading,
    pub age: Duration,
}

impl ReplicaState {
    pub(crate) fn sample(&self) -> Option<&Sample> {
        match self {
            Self::Ready(sample) | Self::Draining(sample) => {
                sample.as_ref().filter(|s| s.is_believable())
            }
            _ => None,
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }
}

impl Sample {
    fn is_believable(&self) -> bool {
        let Reading { served, .. } = self.reading;
        let (reading, cost) = (&self.reading, self.reading.cost.unwrap_or_default());
        are_counts(&[
            reading.prefill_tokens_in_queue,
            reading.decode_tokens_in_queue,
            reading.requests_running,
            reading.requests_waiting,
            reading.token_capacity.unwrap_or(0.0),
            reading.kv_cache_usage.unwrap_or(0.0),
            served.prompt_tokens,
            served.generated_tokens,
            served.requests_finished.unwrap_or(0.0),
            cost.steps,
            cost.busy_seconds,
            cost.context_tokens,
        ])
    }
}

/// One absurd number would stay in the law's averages for ever, so it counts as unknown.
fn are_counts(numbers: &[f64]) -> bool {
    numbers.iter().all(|number| (0.0..1e18).contains(number))
}

impl Observation<'_> {
    pub(crate) fn believable(&self) -> Self {
        let held = &self.held;
        let counts = [
            held.prefill_tokens_in_queue,
            held.decode_tokens_in_queue,
            held.requests_waiting,
            held.longest_wait_seconds,
        ];
        match are_counts(&counts) {
            true => *self,
            false => Self { held: HeldLoad::default(), gateway_unknown: true, ..*self },
        }
    }

    fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.replicas.iter().filter_map(|replica| replica.state.sample()).map(|s| &s.reading)
    }

    pub(crate) fn count(&self, wanted: impl Fn(&ReplicaState) -> bool) -> u32 {
        self.replicas.iter().filter(|replica| wanted(&replica.state)).count() as u32
    }

    pub(crate) fn ready(&self) -> u32 {
        self.count(ReplicaState::is_ready)
    }

    /// Some load may be hidden.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.gateway_unknown || self.count(|state| state.is_ready() && state.sample().is_none()) > 0
    }

    /// Prefill and decode.
    pub(crate) fn tokens_in_queue(&self) -> (f64, f64) {
        let held = (self.held.prefill_tokens_in_queue, self.held.decode_tokens_in_queue);
        self.readings().fold(held, |(prefill, decode), reading| {
            (prefill + reading.prefill_tokens_in_queue, decode + reading.decode_tokens_in_queue)
        })
    }

    pub(crate) fn requests_waiting(&self) -> f64 {
        self.held.requests_waiting + self.readings().map(|r| r.requests_waiting).sum::<f64>()
    }

    pub(crate) fn has_waiting(&self) -> bool {
        self.held.requests_waiting > 0.0 || self.tokens_in_queue() != (0.0, 0.0)
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.has_waiting()
            || self.held.requests_in_flight > 0.0
            || self.readings().any(|reading| !reading.is_idle())
    }
}
