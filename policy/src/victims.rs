//! Which replicas go when the fleet shrinks.

use crate::{Replica, ReplicaState};

/// The replicas that are not draining already, the cheapest to lose first: those that serve
/// nothing yet, then the idlest, and last those whose load is unknown.
pub fn removal_order(replicas: &[Replica]) -> Vec<&Replica> {
    let mut costed: Vec<_> =
        replicas.iter().filter_map(|replica| Some((cost(&replica.state)?, replica))).collect();
    costed.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    costed.into_iter().map(|(_, replica)| replica).collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Unschedulable,
    Failing,
    Starting,
    Serving,
    Unknown,
}

/// A rank, and a cost within it.
fn cost(state: &ReplicaState) -> Option<(Rank, f64)> {
    Some(match state {
        ReplicaState::Unschedulable { age } => (Rank::Unschedulable, age.as_secs_f64()),
        ReplicaState::Failing => (Rank::Failing, 0.0),
        ReplicaState::Starting { age } => (Rank::Starting, age.as_secs_f64()),
        ReplicaState::Ready(Some(sample)) => {
            (Rank::Serving, sample.reading.requests_running + sample.reading.requests_waiting)
        }
        ReplicaState::Ready(None) => (Rank::Unknown, 0.0),
        ReplicaState::Draining(_) => return None,
    })
}
