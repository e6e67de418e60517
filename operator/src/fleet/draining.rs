//! Whether a user's pod can finish its streams when it is removed.

use std::time::Duration;

use weir_crds::Reason;

use super::View;
use super::conditions::{Verdict, normal, warning};
use crate::cluster::{Pod, PreStop};

/// Kubernetes' default grace period. Less than this cuts everyday answers.
const ENOUGH: Duration = Duration::from_secs(30);

/// The condition `ScaleDownSafe`. `None` until a pod has said which engine it runs.
pub(super) fn scale_down_safe(view: &View) -> Option<Verdict> {
    let read = view.members.iter().filter(|member| !member.pod.is_draining());
    let read = read.filter_map(|member| Some((member.pod, member.engine?)));
    let (pod, engine) = read.max_by_key(|(pod, _)| pod.created)?;
    let user = pod.user.as_ref()?;
    let time = match user.pre_stop {
        _ if engine.launch().drains_itself => user.grace,
        PreStop::None => Duration::ZERO,
        PreStop::Sleep(sleep) => sleep.min(user.grace),
        PreStop::Other => user.grace,
    };
    let seconds = time.as_secs();
    if time >= ENOUGH {
        let message = format!("A pod that is removed has {seconds} s to finish its streams.");
        return Some(normal(true, Reason::Drains, message));
    }
    let message = format!(
        "A pod that is removed has {seconds} s to finish its streams, and {engine} may then cut \
         them. Give its container lifecycle: {{preStop: {{sleep: {{seconds: 120}}}}}}, and the pod \
         terminationGracePeriodSeconds: 130, or as long as your longest answer takes."
    );
    Some(warning(false, (Reason::StreamsWouldBeCut, message)))
}

/// How long the pod stays after its deletion, even if it is idle.
pub(super) fn shortest_drain(pod: &Pod) -> Duration {
    match pod.user.as_ref().map(|user| (user.pre_stop, user.grace)) {
        Some((PreStop::Sleep(sleep), grace)) => sleep.min(grace),
        _ => Duration::ZERO,
    }
}
