//! Steers a shrink toward the pods on cordoned nodes, and then the idlest.
//!
//! The ReplicaSet picks the pods, by their deletion cost, and can miss a cost written just
//! before. So the Deployment's count follows a decision to shrink by a moment.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use weir_policy::{ReplicaState, removal_order};

use super::{View, replacements};
use crate::cluster::Pod;
use crate::writes::Write;

/// Two rounds, with room for their jitter.
const NOTICE: Duration = Duration::from_millis(1500);
/// After this the shrink goes ahead unmarked. Any pod drains safely; an idle one is only sooner.
const PATIENCE: Duration = Duration::from_secs(10);
/// The costs that Weir gives to a user's pods. Nobody would pick one, so any other is the user's.
const OUR_COSTS: Range<i32> = -1_934_800_000..-1_934_700_000;

#[derive(Default)]
pub(super) struct Victims {
    pending: Option<Shrink>,
}

struct Shrink {
    size: u32,
    since: Duration,
    /// By pod UID. Below zero, which is what an unmarked pod costs.
    costs: HashMap<String, i32>,
}

impl Victims {
    pub(super) fn are_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// The count that the Deployment should have now on its way from `live` to `size`, and the
    /// marks to write or to wipe.
    pub(super) fn count_now(&mut self, view: &View, size: u32, live: u32) -> (u32, Vec<Write>) {
        if size >= live || size == 0 {
            self.pending = None;
            // While there are pods too many, the ReplicaSet has yet to read the marks.
            let settled = view.count(|pod| !pod.is_draining()) <= size;
            return (size, if settled { marks(view, &HashMap::new()) } else { Vec::new() });
        }
        let earlier = self.pending.take();
        let since = earlier.as_ref().map_or(view.now.uptime, |shrink| shrink.since);
        let shrink = earlier.filter(|shrink| shrink.size == size);
        let shrink = shrink.unwrap_or_else(|| Shrink { size, since, costs: costs(view, size) });
        let shrink = self.pending.insert(shrink);
        let writes = marks(view, &shrink.costs);
        let waited = view.now.since(since);
        let seen = writes.is_empty() && (waited >= NOTICE || shrink.costs.is_empty());
        (if seen || waited >= PATIENCE { size } else { live }, writes)
    }
}

fn has_users_cost(pod: &Pod) -> bool {
    pod.user.is_some() && pod.deletion_cost.is_some_and(|cost| !OUR_COSTS.contains(&cost))
}

/// Pods that are not Ready go first whatever their cost, and need no mark. A user who sets costs
/// has chosen the order.
fn costs(view: &View, size: u32) -> HashMap<String, i32> {
    if view.pods().any(|pod| !pod.is_draining() && has_users_cost(pod)) {
        return HashMap::new();
    }
    let top = if view.is_model() { 0 } else { OUR_COSTS.end };
    let replicas = view.replicas(None);
    let leaving = view.pods().filter(|pod| replacements::is_leaving(view, pod));
    let leaving: HashSet<_> = leaving.map(|pod| &pod.uid).collect();
    let mut order = removal_order(&replicas);
    order.sort_by_key(|it| (matches!(it.state, ReplicaState::Ready(_)), !leaving.contains(&it.id)));
    let victims = order[..order.len().saturating_sub(size as usize)].iter().rev();
    let ejected = view.members.iter().filter(|member| member.is_ejected);
    let ready = victims.filter(|victim| {
        matches!(victim.state, ReplicaState::Ready(_))
            || ejected.clone().any(|member| member.pod.uid == victim.id)
    });
    ready.zip(1..).map(|(victim, rank): (_, i32)| (victim.id.clone(), top - rank)).collect()
}

fn marks(view: &View, costs: &HashMap<String, i32>) -> Vec<Write> {
    let mark = |pod: &Pod| {
        let cost = costs.get(&pod.uid).copied();
        (pod.deletion_cost.filter(|cost| *cost < 0) != cost)
            .then(|| Write::DeletionCost { pod: pod.name.clone(), cost })
    };
    view.pods().filter(|pod| !pod.is_draining() && !has_users_cost(pod)).filter_map(mark).collect()
}
