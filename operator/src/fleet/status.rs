//! The counts and the gauges in a fleet's status.

use weir_crds::ModelStatus;
use weir_metrics::Reading;

use super::conditions::Facts;
use super::size::Sizer;
use crate::cluster::Pod;

/// The fields that change with the fleet's state. Returns whether any did.
pub(super) fn set_state(status: &mut ModelStatus, facts: &Facts, sizer: &Sizer) -> bool {
    let view = facts.view;
    let scheduled = facts.schedules.minimum.replicas();
    set(&mut status.observed_generation, view.subject.metadata().generation)
        | set(&mut status.replicas, view.count(|pod| !pod.is_draining()) as i32)
        | set(&mut status.ready_replicas, view.count(Pod::is_ready) as i32)
        | set(&mut status.updated_replicas, view.count(|pod| facts.is_updated(pod)) as i32)
        | set(&mut status.desired_replicas, facts.proposal.replicas as i32)
        | set(&mut status.scheduled_replicas, (scheduled > 0).then_some(scheduled as i32))
        | set(&mut status.cold_start_seconds, sizer.learning.last_cold_start)
        | set(&mut status.served_names, view.served_names().cloned().collect())
        | facts.workload.describe(view, status)
}

/// The fields that change with the traffic. Returns whether any did.
pub(super) fn set_gauges(status: &mut ModelStatus, facts: &Facts) -> bool {
    let view = facts.view;
    let whole = |tokens: Option<f64>| tokens.map(|tokens| tokens.round() as i64);
    let queued = match (view.tokens_at_gateways(), view.total(Reading::tokens_in_queue)) {
        (Some(held), Some(in_engines)) => Some(held + in_engines),
        (held, in_engines) => held.or(in_engines).filter(|at_least| *at_least > 0.0),
    };
    let ready = || view.readings().filter(|(pod, _)| pod.is_ready());
    let capacity: Option<f64> = ready().map(|(_, reading)| reading.token_capacity).sum();
    let capacity = capacity.filter(|_| view.unreported().next().is_none());
    let newest = ready().max_by_key(|(pod, _)| pod.created);
    let load_seconds = newest.and_then(|(_, reading)| reading.model_load_seconds);
    let load_seconds = load_seconds.map(|seconds| (seconds * 100.0).round() / 100.0);
    set(&mut status.tokens_in_queue, whole(queued))
        | set(&mut status.tokens_in_batch, whole(view.total(|reading| reading.tokens_in_batch)))
        | set(&mut status.token_capacity, whole(capacity))
        | load_seconds.is_some_and(|seconds| set(&mut status.model_load_seconds, Some(seconds)))
}

pub(super) fn set<T: PartialEq>(field: &mut T, value: T) -> bool {
    let changed = *field != value;
    *field = value;
    changed
}
