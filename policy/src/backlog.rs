//! The size that a queue over its target calls for.

use crate::queue::Queue;
use crate::tuning::RECENT_SECONDS;
use crate::{Observation, ReplicaState, Target, sizing};

/// A queue that has been over its target since some moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    since: f64,
    ready_before: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplicaNeed {
    pub replicas: u32,
    pub basis: Basis,
}

/// What a need follows from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Basis {
    /// Demand arrives at `rate`, and `work_left` replica-seconds will still wait when a replica
    /// started now is ready. Serving both takes `exact` replicas.
    Work { rate: f64, work_left: f64, exact: f64 },
    /// The tokens in queue over the target for each replica.
    Tokens,
    /// One more than were ready when the queue passed its target.
    OneMore,
    /// One more for each request that waits, which is all that they can use.
    Requests,
}

impl Backlog {
    pub(crate) fn begin(seen: &Observation) -> Self {
        Self { since: seen.now.as_secs_f64(), ready_before: seen.ready() }
    }

    pub(crate) fn need(
        &self,
        seen: &Observation,
        queue: &Queue,
        rate: f64,
        cold_start: f64,
        catch_up: f64,
    ) -> ReplicaNeed {
        let for_work = queue.work.map(|work| {
            // Pods that cannot start make the backlog grow, and more of them would not shrink it.
            let work_left = match has_stuck_pods(seen, cold_start) {
                true => 0.0,
                false => (work + rate * cold_start - supply(seen, cold_start)).max(0.0),
            };
            let exact = sizing::for_backlog(rate, work_left, cold_start, catch_up);
            // A short backlog may be chance. One that stands is not, though clients that wait for
            // each answer show little more demand than the fleet serves.
            let stands = seen.now.as_secs_f64() - self.since > RECENT_SECONDS.min(cold_start);
            let replicas = if stands { exact.ceil() } else { exact.round() } as u32;
            ReplicaNeed { replicas, basis: Basis::Work { rate, work_left, exact } }
        });
        let one_more = ReplicaNeed { replicas: self.ready_before + 1, basis: Basis::OneMore };
        // A target in tokens is taken at its word, and so is any while tokens have no price.
        let need = match (queue.target, for_work) {
            (Target::QueueDelay(_), Some(need)) => need,
            (Target::TokensInQueue(_), Some(need)) if need.replicas > self.ready_before => need,
            (Target::TokensInQueue(each), None) => ReplicaNeed {
                replicas: (queue.tokens / each.max(1.0)).ceil() as u32,
                basis: Basis::Tokens,
            },
            _ => one_more,
        };
        // A request runs on one replica, however large it is.
        let one_each = (f64::from(seen.ready()) + queue.requests.max(1.0)).ceil() as u32;
        if need.replicas > one_each {
            ReplicaNeed { replicas: one_each, basis: Basis::Requests }
        } else {
            need
        }
    }
}

/// The work that the pods already asked for will do within one cold start.
fn supply(seen: &Observation, cold_start: f64) -> f64 {
    let seconds = seen.replicas.iter().map(|replica| match replica.state {
        ReplicaState::Ready(_) => cold_start,
        ReplicaState::Starting { age } | ReplicaState::Unschedulable { age } => {
            age.as_secs_f64().min(cold_start)
        }
        ReplicaState::Failing | ReplicaState::Draining(_) => 0.0,
    });
    seconds.sum()
}

pub(crate) fn has_stuck_pods(seen: &Observation, cold_start: f64) -> bool {
    let is_stuck = |state: &ReplicaState| match state {
        ReplicaState::Starting { age } => age.as_secs_f64() > 2.0 * cold_start,
        ReplicaState::Unschedulable { .. } | ReplicaState::Failing => true,
        ReplicaState::Ready(_) | ReplicaState::Draining(_) => false,
    };
    seen.count(is_stuck) > seen.held.replicas_ejected
}
