//! All that the autoscaler sees of a fleet.

use std::time::Duration;

use weir_metrics::{HeldLoad, Reading};

/// One Model at one moment. The autoscaler expects one about every second.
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
                sample.as_ref().filter(|s| s.reading.is_plausible())
            }
            _ => None,
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }
}

impl Observation<'_> {
    /// One absurd number would stay in the autoscaler's averages for ever, so it counts as unknown.
    pub(crate) fn believable(&self) -> Self {
        match self.held.is_plausible() {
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

    pub(crate) fn has_waiting(&self) -> bool {
        self.held.requests_waiting + self.held.tokens_in_queue() > 0.0
            || self.readings().any(|reading| reading.tokens_in_queue() > 0.0)
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.has_waiting()
            || self.held.requests_in_flight > 0.0
            || self.readings().any(|reading| !reading.is_idle())
    }
}
