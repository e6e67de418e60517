//! Keeps the Job alive on which a Model's `rollout.holdEviction` depends.
//!
//! A drain evicts within milliseconds of its cordon, so the PodDisruptionBudget has to refuse
//! evictions beforehand. Left behind by an operator that is gone, it would block drains for good.
//! So its owner is a Job without pods, which Kubernetes deletes when its time to live runs out.

use std::time::Duration;

use crate::clock::Moment;
use crate::cluster::Child;
use crate::manifests::HOLD_LAPSES_AFTER;

/// Two renewals may fail, or a leader change, before the hold lapses.
const RENEWAL: Duration = Duration::from_secs(HOLD_LAPSES_AFTER.as_secs() / 3);

/// The Job's UID, and when it was last renewed.
#[derive(Default)]
pub(super) struct EvictionHold(Option<(String, Duration)>);

impl EvictionHold {
    pub(super) fn job(&self, now: Moment) -> Option<&str> {
        let (uid, _) = self.0.as_ref().filter(|(_, at)| now.since(*at) < HOLD_LAPSES_AFTER)?;
        Some(uid)
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.0.as_ref().is_none_or(|(_, at)| now.since(*at) >= RENEWAL)
    }

    pub(super) fn record(&mut self, job: Option<Child>, now: Moment) {
        self.0 = job.map(|job| (job.uid, now.uptime));
    }
}
