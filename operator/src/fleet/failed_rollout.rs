//! Keeps a Model scaling on the pod template that works, while its new one does not start.
//!
//! Kubernetes shares a change of count among all of a Deployment's templates, broken ones too. So
//! the count changes only while the working template is restored. In between, the failed one runs
//! on a single canary pod, which shows the fault and ends all this if it becomes Ready.
//!
//! The Deployment's annotation holds the state, so a new leader goes on from it.

use std::time::Duration;

use super::View;
use super::pod_faults;
use crate::cluster::{Child, Phase, Pod};
use crate::manifests::FailedRollout;

/// How long the Deployment controller gets to act on a change. It also keeps a burst, which scales
/// every few seconds, from starting a canary after each step.
const SETTLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RolloutGuard {
    pub(super) failed: Option<FailedRollout>,
    /// The Deployment's fingerprint and count, and since when it has had them.
    unchanged: Option<((u64, u32), Duration)>,
    /// Its fingerprint, and when that last changed or an old pod last drained. Either can make room
    /// for a new pod, which then gets another `provisionTimeout` to find a node.
    room_made: Option<(u64, Duration)>,
}

/// What the Deployment needs next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// The working template, at the present count.
    Restore,
    /// The same, and then the new count.
    Scale,
    /// The failed template on one extra pod.
    Canary,
}

impl RolloutGuard {
    pub(super) fn observe(&mut self, view: &View, deployment: Option<&Child>) {
        let Some(deployment) = deployment else { return *self = Self::default() };
        let state = (deployment.fingerprint, deployment.replicas);
        self.unchanged.take_if(|(earlier, _)| *earlier != state);
        self.unchanged.get_or_insert((state, view.now.uptime));
        let is_old = |pod: &Pod| pod.template.as_deref() != deployment.template_digest();
        let is_draining = view.pods().any(|pod| pod.is_draining() && is_old(pod));
        self.room_made.take_if(|(earlier, _)| is_draining || *earlier != deployment.fingerprint);
        self.room_made.get_or_insert((deployment.fingerprint, view.now.uptime));
        let recorded = deployment.failed_rollout.as_deref().cloned();
        let failed = recorded.or_else(|| self.detect(view, deployment));
        self.failed = failed.filter(|it| !pods_of(view, &it.template).any(Pod::is_ready));
    }

    /// `may_surge` is false when there is no room for a canary.
    pub(super) fn step(&self, view: &View, live: &Child, count: u32, may_surge: bool) -> Step {
        let Some(failed) = &self.failed else { return Step::Restore };
        let broken = pods_of(view, &failed.template).count();
        let wants_canary = may_surge && count == live.replicas && count > 0;
        if live.template_digest() == Some(&failed.template) {
            // The controller would fill any gap among the working pods with broken ones.
            let is_whole = live.failed_rollout.is_some()
                || pods_of(view, &failed.working).count() >= count as usize;
            if wants_canary && broken <= 1 && is_whole { Step::Canary } else { Step::Restore }
        } else if count != live.replicas && (broken == 0 || self.has_settled(view)) {
            Step::Scale
        } else if wants_canary
            && self.has_settled(view)
            && view.pods().all(|pod| pod.phase != Phase::Starting)
        {
            Step::Canary
        } else {
            Step::Restore
        }
    }

    /// One failure among many new pods may be its node's, and the rest are left to load.
    fn detect(&self, view: &View, deployment: &Child) -> Option<FailedRollout> {
        let template = deployment.template_digest()?;
        let old =
            view.pods().filter(|it| it.is_ready() && it.template.as_deref() != Some(template));
        let old = old.max_by_key(|pod| pod.created)?;
        let (working, gpus) = (old.template.clone()?, Some(old.gpus));
        let has_waited = view.now.since(self.room_made?.1) >= view.provision_timeout();
        let new = pods_of(view, template).count();
        let faults = pods_of(view, template).filter_map(|pod| {
            let overdue = || pod_faults::overdue(view, pod).filter(|_| has_waited);
            pod_faults::failure(view, pod).or_else(overdue)
        });
        let faults = pod_faults::evicted(view, template).into_iter().chain(faults);
        let mut faults: Vec<_> = faults.map(|(_, message)| message).collect();
        if new == 0 && self.has_settled(view) {
            faults.extend(deployment.pods_refused.as_deref().map(|it| pod_faults::refused(it).1));
        }
        (2 * faults.len() >= new).then_some(())?;
        let (manifest, cause) = (deployment.digest.clone()?, faults.pop()?);
        Some(FailedRollout { manifest, template: template.to_owned(), working, gpus, cause })
    }

    fn has_settled(&self, view: &View) -> bool {
        self.unchanged.is_some_and(|(_, since)| view.now.since(since) >= SETTLE)
    }
}

fn pods_of<'a>(view: &View<'a>, template: &'a str) -> impl Iterator<Item = &'a Pod> {
    view.pods().filter(move |pod| !pod.is_draining() && pod.template.as_deref() == Some(template))
}
