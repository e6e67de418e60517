//! Starts a replacement for each of a Model's pods on a cordoned node.
//!
//! The Deployment gets that many replicas on top of the fleet's size. Once enough are Ready on
//! other nodes it loses them again, and the cordoned pods are the ones to go.

use std::time::Duration;

use jiff::Timestamp;
use weir_crds::Reason;

use super::View;
use super::conditions::Problem;
use crate::cluster::{Phase, Pod};

/// How much of the workload's count is replacements, and not the fleet's size.
#[derive(Default)]
pub(super) struct Replacements(Option<u32>);

impl Replacements {
    /// A new leader tells them from the size that the status has `recorded`.
    pub(super) fn in_count(&mut self, view: &View, count: u32, recorded: i32) -> u32 {
        let above_size = count.saturating_sub(recorded.max(0) as u32);
        *self.0.get_or_insert_with(|| above_size.min(view.count(|pod| is_leaving(view, pod))))
    }

    /// Those that are no longer granted stay in the count until it has fallen.
    pub(super) fn adopt(&mut self, granted: u32, size: u32, count: u32) {
        let lingering = self.0.unwrap_or(0).min(count.saturating_sub(size));
        self.0 = Some(granted.max(lingering));
    }
}

/// All stay until all are Ready, since a ReplicaSet that shrinks drops starting pods first.
pub(super) fn wanted(view: &View, size: u32) -> u32 {
    let staying = view.count(|pod| pod.is_ready() && !is_leaving(view, pod));
    if staying >= size { 0 } else { view.count(|pod| is_leaving(view, pod)).min(size) }
}

/// A pod that came after the cordon tolerates it, and so would its replacement.
pub(super) fn is_leaving(view: &View, pod: &Pod) -> bool {
    cordoned_since(view, pod).is_some_and(|since| pod.created <= since)
}

/// A pod that is still on a cordoned node after `provisionTimeout`.
pub(super) fn overdue(view: &View) -> Option<Problem> {
    let timeout = view.provision_timeout();
    let (pod, node) = cordoned_for(view, timeout)?;
    let message = format!(
        "Pod {pod} on cordoned node {node} has had no Ready replacement for {} s, so a drain no \
         longer waits for one. Add capacity, or uncordon the node.",
        timeout.as_secs()
    );
    Some((Reason::ReplacementOverdue, message))
}

pub(super) fn under_way(view: &View) -> Option<Problem> {
    let (pod, node) = cordoned_for(view, Duration::ZERO)?;
    let mut message =
        format!("Pod {pod} is on cordoned node {node}, and leaves once a replacement is Ready.");
    if let Some((_, cause)) = view.pods().find_map(super::pod_faults::unschedulable) {
        message = format!("{message} {cause}");
    }
    Some((Reason::NodeDraining, message))
}

fn cordoned_for<'a>(view: &View<'a>, time: Duration) -> Option<(&'a str, &'a str)> {
    let has_waited = |since| view.now.age_of(since) >= time;
    // Also one that tolerates the cordon and gets no replacement, or it would be held for good.
    let pod = view.pods().find(|pod| cordoned_since(view, pod).is_some_and(has_waited))?;
    Some((&pod.name, pod.node.as_deref()?))
}

/// Only for a Model's pod that serves, or is about to.
fn cordoned_since(view: &View, pod: &Pod) -> Option<Timestamp> {
    let is_useful = pod.is_loaded() || pod.phase == Phase::Starting;
    let node = pod.node.as_ref().filter(|_| is_useful && view.is_model())?;
    view.cluster.cordoned.get(node).copied()
}
