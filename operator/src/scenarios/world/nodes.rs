//! Cordons, evictions and the expiry of Jobs in the fake cluster.

use serde_json::{from_value, json};

use super::World;
use crate::cluster::{Change, Child, ChildKind, Pod};
use crate::manifests::HOLD_LAPSES_AFTER;

impl World {
    /// Cordons the node that has every pod so far. New pods go to another.
    pub(in crate::scenarios) fn cordon(&mut self) {
        self.cluster.apply(Change::Node(self.node.to_owned(), Some(self.now().wall)));
        self.node = "b";
    }

    /// Evicts the pod, if it is still there and the PodDisruptionBudget allows it.
    pub(in crate::scenarios) fn try_to_evict(&mut self, name: &str, pod: &str) {
        let spare = self.budgets.get(name).map(|it| it["spec"]["maxUnavailable"].as_u64().unwrap());
        let ready = self.pods(name, Pod::is_ready);
        let is_allowed = spare.is_none_or(|spare| ready.len() as u64 + spare > self.size(name));
        if is_allowed && ready.iter().any(|it| it == pod) {
            self.drain(name, pod);
        }
    }

    pub(super) fn renew_hold(&mut self, name: &str) -> Child {
        self.holds.insert(name.to_owned(), self.second + HOLD_LAPSES_AFTER.as_secs());
        Child::summarise(from_value(json!({"metadata": {"uid": "job"}})).unwrap())
    }

    pub(super) fn expire_holds(&mut self) {
        let expired: Vec<_> = self.holds.extract_if(.., |_, at| *at <= self.second).collect();
        for (name, _) in expired {
            if self.budgets[&name]["metadata"]["ownerReferences"][0]["uid"] == "job" {
                self.budgets.remove(&name);
                self.entry(&name).children[ChildKind::PodDisruptionBudget as usize] = None;
            }
        }
    }
}
