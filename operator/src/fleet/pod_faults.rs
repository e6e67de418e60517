//! Why a pod does not come to serve.

use std::time::Duration;

use weir_crds::Reason;

use super::View;
use super::conditions::Problem;
use crate::cluster::{Phase, Pod, UnreadyContainer};

/// Longer than a cloud takes to attach a disk.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A pod that was older than an engine may take to start did not fail for its spec.
const RECENT: Duration = Duration::from_secs(60 * 60);

/// The reasons that [`failure`] and [`evicted`] give.
pub(super) const FAILURES: [Reason; 5] = [
    Reason::EngineFailed,
    Reason::ContainerFailed,
    Reason::ImagePullFailed,
    Reason::PodStuck,
    Reason::PodFailed,
];

pub(super) fn failure(view: &View, pod: &Pod) -> Option<Problem> {
    let (reason, cause) = match &pod.phase {
        Phase::Failing { reason, cause } => (*reason, cause.as_str()),
        // The kubelet gives the cause in an Event only, and we read none.
        Phase::Starting if view.now.age_of(pod.preparing_since?) > PREPARATION_TIMEOUT => (
            Reason::PodStuck,
            "its volumes or its network are not ready; kubectl describe pod says why",
        ),
        Phase::Unready => {
            let UnreadyContainer { name, since } = pod.unready_container.as_deref()?;
            (view.now.age_of(*since) > PREPARATION_TIMEOUT).then_some(())?;
            let message = format!(
                "Pod {}: its engine is ready, but container {name} does not pass its probe; \
                 kubectl describe pod says why.",
                pod.name
            );
            return Some((Reason::PodStuck, message));
        }
        _ => return None,
    };
    Some((reason, format!("Pod {}: {}.", pod.name, cause.trim_end_matches('.'))))
}

/// The recent pods of `template` that a node refused or evicted, and since which none has become
/// Ready. The newest is last.
pub(super) fn evicted(view: &View, template: &str) -> Vec<Problem> {
    let entry = view.cluster.entries.get(&view.subject.key());
    let replaced_until = view.pods().filter(|pod| pod.is_ready()).map(|pod| pod.created).max();
    let mut failed =
        Vec::from_iter(entry.iter().flat_map(|it| &it.failed_pods).filter(|(_, pod)| {
            pod.template.as_deref() == Some(template)
                && view.now.age_of(pod.created) < RECENT
                && Some(pod.created) > replaced_until
        }));
    failed.sort_by_key(|(_, pod)| pod.created);
    let problems = failed.into_iter().map(|(name, pod)| {
        let cause = pod.cause.trim_end_matches('.');
        let remedy = "Check the Model's resources, and the node.";
        (Reason::PodFailed, format!("Pod {name} was ended by its node. {cause}. {remedy}"))
    });
    problems.collect()
}

pub(super) fn unschedulable(pod: &Pod) -> Option<Problem> {
    let Phase::Unschedulable(cause) = &pod.phase else { return None };
    Some((Reason::Unschedulable, format!("No node takes pod {}: {cause}", pod.name)))
}

/// Unschedulable for longer than a node autoscaler should take.
pub(super) fn overdue(view: &View, pod: &Pod) -> Option<Problem> {
    unschedulable(pod).filter(|_| view.now.age_of(pod.created) >= view.provision_timeout())
}

pub(super) fn refused(cause: &str) -> Problem {
    (Reason::PodsRefused, format!("Pods cannot be created: {cause}."))
}
