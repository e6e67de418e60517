//! A pod that the user's own workload made, about which Weir can assume little.

use std::time::Duration;

use k8s_openapi::api::core::v1::{self as core, LifecycleHandler};
use kube::ResourceExt;
use weir_crds::Autoscaler;
use weir_scrape::{HostNetwork, Target};

use super::pod::{condition, containers};
use super::{Phase, Pod};

/// The labels in which workloads name a pod's template.
const TEMPLATE_LABELS: [&str; 4] = [
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "controller-revision-hash",
];
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserPod {
    pub(crate) scrape: Result<Option<Target>, HostNetwork>,
    /// From its deletion until it is killed.
    pub(crate) grace: Duration,
    pub(crate) pre_stop: PreStop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PreStop {
    None,
    Sleep(Duration),
    /// Taken to wait for the requests to end.
    Other,
}

impl Pod {
    /// `None` for a pod that is no replica of the Autoscaler's workload.
    pub(crate) fn summarise_for(pod: &core::Pod, autoscaler: &Autoscaler) -> Option<Self> {
        let summary = Self::summarise(pod)?;
        let spec = pod.spec.as_ref()?;
        let hooks =
            spec.containers.iter().filter_map(|it| it.lifecycle.as_ref()?.pre_stop.as_ref());
        let user = UserPod {
            scrape: Target::of(pod, &autoscaler.spec.engine),
            grace: seconds(spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)),
            pre_stop: hooks.map(pre_stop).max().unwrap_or(PreStop::None),
        };
        let template = TEMPLATE_LABELS.iter().find_map(|label| pod.labels().get(*label));
        autoscaler.spec.scale_target_ref.may_own(&pod.metadata).then(|| Self {
            // Two Autoscalers may read one pod, each in its own way.
            uid: format!("{}/{}", autoscaler.name_any(), summary.uid),
            phase: phase(pod, &summary),
            template: Some(template.cloned().unwrap_or_default()),
            user: Some(Box::new(user)),
            ..summary
        })
    }
}

fn phase(pod: &core::Pod, summary: &Pod) -> Phase {
    match &summary.phase {
        Phase::Unready if !has_been_ready(pod) => Phase::Starting,
        // Whoever reads the Autoscaler may have no right to the pod's log.
        Phase::Failing { reason, .. } => {
            let cause = "a container cannot run; kubectl describe pod says why".to_owned();
            Phase::Failing { reason: *reason, cause }
        }
        phase => phase.clone(),
    }
}

/// Without a startup probe, a container counts as started while its engine loads. But a pod that
/// has served became unready after its containers began to run.
fn has_been_ready(pod: &core::Pod) -> bool {
    let unready = condition(pod, "Ready", "False").and_then(|it| it.last_transition_time.as_ref());
    let began = containers(pod).map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    began.flatten().max().is_some_and(|began| unready > Some(began))
}

fn pre_stop(hook: &LifecycleHandler) -> PreStop {
    let command = hook.exec.as_ref().and_then(|exec| exec.command.as_ref());
    let command = command.map(|words| words.join(" ")).unwrap_or_default();
    let in_command = match command.split_whitespace().collect::<Vec<_>>()[..] {
        [sleep, time] | [_, "-c", sleep, time] if sleep.ends_with("sleep") => time.parse().ok(),
        _ => None,
    };
    let sleep = hook.sleep.as_ref().map(|sleep| sleep.seconds).or(in_command);
    sleep.map_or(PreStop::Other, |time| PreStop::Sleep(seconds(time)))
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, i32::MAX.into()) as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn phase_of(container: Value, unready_since: &str) -> Phase {
        let spec = json!({"scaleTargetRef": {"name": "chat"}, "autoscaling": {"maxReplicas": 2}});
        let unready =
            json!({"type": "Ready", "status": "False", "lastTransitionTime": unready_since});
        let pod = json!({
            "metadata": {"name": "p", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"},
            "spec": {"containers": []},
            "status": {"conditions": [unready], "containerStatuses": [container]},
        });
        let autoscaler = Autoscaler::new("chat", from_value(spec).unwrap());
        Pod::summarise_for(&from_value(pod).unwrap(), &autoscaler).unwrap().phase
    }

    #[test]
    fn a_pod_without_a_startup_probe_is_starting_until_it_has_been_ready() {
        let state = json!({"running": {"startedAt": "2026-01-01T00:00:02Z"}});
        let running = json!({"name": "vllm", "started": true, "state": state});
        assert_eq!(phase_of(running.clone(), "2026-01-01T00:00:00Z"), Phase::Starting);
        assert_eq!(phase_of(running, "2026-01-01T00:09:00Z"), Phase::Unready);
    }

    #[test]
    fn the_log_of_a_crashed_container_is_not_quoted() {
        let state = json!({"terminated": {"exitCode": 1, "message": "a secret"}});
        let phase = phase_of(json!({"name": "vllm", "state": state}), "2026-01-01T00:00:00Z");
        assert!(matches!(phase, Phase::Failing { cause, .. } if !cause.contains("secret")));
    }

    #[test]
    fn a_hook_that_only_sleeps_is_read_in_each_of_its_forms() {
        let read = |hook| pre_stop(&from_value(hook).unwrap());
        let five = PreStop::Sleep(Duration::from_secs(5));
        assert_eq!(read(json!({"sleep": {"seconds": 5}})), five);
        assert_eq!(read(json!({"exec": {"command": ["/bin/sleep", "5"]}})), five);
        assert_eq!(read(json!({"exec": {"command": ["sh", "-c", "sleep 5"]}})), five);
        assert_eq!(
            read(json!({"exec": {"command": ["sh", "-c", "drain; sleep 5"]}})),
            PreStop::Other
        );
    }
}
