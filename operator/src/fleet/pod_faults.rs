//! Why a pod does not come to serve.

use std::time::Duration;

use weir_crds::Reason;

use super::View;
use super::conditions::Problem;
use crate::cluster::{Phase, Pod};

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
        _ => return None,
    };
    Some((reason, format!("Pod {}: {}.", pod.name, cause.trim_end_matches('.'))))
}

/// A recent pod of `template` that its node refused or evicted, if none has become Ready since.
pub(super) fn evicted(view: &View, template: &str) -> Option<Problem> {
    let failed = view.cluster.entries.get(&view.subject.key())?.failed_pods.iter();
    let failed = failed.filter(|(_, pod)| pod.template.as_deref() == Some(template));
    let (name, pod) = failed.max_by_key(|(_, pod)| pod.created)?;
    let is_replaced = |it: &Pod| it.is_ready() && it.created >= pod.created;
    (view.now.age_of(pod.created) < RECENT && !view.pods().any(is_replaced)).then(|| {
        let cause = pod.cause.trim_end_matches('.');
        let remedy = "Check the Model's resources, and the node.";
        (Reason::PodFailed, format!("Pod {name} was ended by its node. {cause}. {remedy}"))
    })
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
