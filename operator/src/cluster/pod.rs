//! A pod, reduced to what it means for serving.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, ContainerStateTerminated, ContainerStatus};
use kube::ResourceExt;
use weir_crds::{DEFAULT_GPU_RESOURCE, ENGINE_CONTAINER, GPU_RESOURCE_ANNOTATION, Reason};

use super::{UserPod, crash_log};
use crate::manifests::DIGEST_ANNOTATION;
use crate::text::clipped;

pub(crate) const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";
const CRASH_LOOP: &str = "CrashLoopBackOff";
const CAUSE_BYTES: usize = 500;
/// Of a pod, and of a replica's other pods.
pub(super) const MOST_GPUS: u32 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) node: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) phase: Phase,
    /// The digest of the template that it was made from.
    pub(crate) template: Option<String>,
    pub(crate) gpus: u32,
    pub(crate) deletion_cost: Option<i32>,
    /// A container has restarted, so its time to Ready is no cold start.
    pub(crate) restarted: bool,
    /// Since when its node has been setting up its volumes and network, if it still is.
    pub(crate) preparing_since: Option<Timestamp>,
    /// For a Model's pod.
    pub(crate) unready_container: Option<Box<UnreadyContainer>>,
    /// For a pod of an Autoscaler's workload.
    pub(crate) user: Option<Box<UserPod>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// With the scheduler's explanation.
    Unschedulable(String),
    Starting,
    Ready {
        since: Timestamp,
    },
    /// Its server has started and may have requests, but the pod takes no new ones.
    Unready,
    Failing {
        reason: Reason,
        cause: String,
    },
    Draining,
}

/// A running container that keeps a pod unready although its engine is ready.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UnreadyContainer {
    pub(crate) name: String,
    /// When we first saw that. A pod does not say since when its engine has been ready, and until
    /// then the container may only have waited for it.
    pub(crate) since: Timestamp,
}

/// A pod that its node refused or evicted, such as for want of disk. Its ReplicaSet makes another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FailedPod {
    pub(crate) created: Timestamp,
    pub(crate) template: Option<String>,
    pub(crate) cause: String,
}

impl FailedPod {
    pub(crate) fn summarise(pod: &core::Pod) -> Option<Self> {
        let status = pod.status.as_ref().filter(|it| it.phase.as_deref() == Some("Failed"))?;
        let reason =
            status.reason.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        let cause = format!("{reason}: {}", status.message.as_deref().unwrap_or_default().trim());
        Some(Self {
            created: pod.creation_timestamp()?.0,
            template: pod.annotations().get(DIGEST_ANNOTATION).cloned(),
            cause: clipped(&cause, CAUSE_BYTES),
        })
    }
}

impl Pod {
    /// `None` for a pod that has ended, and holds nothing any more.
    pub(crate) fn summarise(pod: &core::Pod) -> Option<Self> {
        let status = pod.status.as_ref();
        if matches!(status.and_then(|s| s.phase.as_deref()), Some("Succeeded" | "Failed")) {
            return None;
        }
        let annotation = |key| pod.annotations().get(key);
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid()?,
            ip: status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            created: pod.creation_timestamp()?.0,
            phase: phase(pod),
            template: annotation(DIGEST_ANNOTATION).cloned(),
            gpus: pod.spec.as_ref().map_or(0, |spec| {
                gpus(spec, annotation(GPU_RESOURCE_ANNOTATION).map(String::as_str))
            }),
            deletion_cost: annotation(DELETION_COST_ANNOTATION).and_then(|cost| cost.parse().ok()),
            restarted: containers(pod).any(|container| container.restart_count > 0),
            preparing_since: condition(pod, "PodReadyToStartContainers", "False")
                .and_then(|sandbox| Some(sandbox.last_transition_time.as_ref()?.0)),
            unready_container: None,
            user: None,
        })
    }

    /// For a Model's pod, as seen `now`.
    pub(crate) fn summarise_replica(pod: &core::Pod, now: Timestamp) -> Option<Self> {
        let is_engine_ready = containers(pod).any(|it| it.name == ENGINE_CONTAINER && it.ready);
        let runs = |it: &ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
        let unready = containers(pod).find(|it| is_engine_ready && runs(it) && !it.ready);
        let unready = unready.map(|it| UnreadyContainer { name: it.name.clone(), since: now });
        Some(Self { unready_container: unready.map(Box::new), ..Self::summarise(pod)? })
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready { .. })
    }

    /// Its server has started and is not leaving, so scaling needs its numbers.
    pub(crate) fn is_loaded(&self) -> bool {
        self.is_ready() || self.phase == Phase::Unready
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.phase == Phase::Draining
    }
}

fn phase(pod: &core::Pod) -> Phase {
    if pod.metadata.deletion_timestamp.is_some() {
        Phase::Draining
    } else if let Some(ready) = condition(pod, "Ready", "True") {
        let since = ready.last_transition_time.as_ref();
        Phase::Ready { since: since.map(|time| time.0).unwrap_or_default() }
    } else if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        Phase::Unschedulable(clipped(unscheduled.message.as_deref().unwrap_or(""), CAUSE_BYTES))
    } else if server_has_started(pod) {
        // A container that has crashed once is restarted at once, and the server keeps its work.
        let is_stuck = |it: &&ContainerStatus| {
            it.restart_count > 1 || it.state.as_ref().is_some_and(|state| state.waiting.is_some())
        };
        containers(pod).filter(is_stuck).find_map(failure).unwrap_or(Phase::Unready)
    } else {
        containers(pod).find_map(failure).unwrap_or(Phase::Starting)
    }
}

/// The server of a Model's pod is its engine. A gateway's pod has no other container of ours.
fn server_has_started(pod: &core::Pod) -> bool {
    let started = |container: &ContainerStatus| container.started == Some(true);
    let engine = containers(pod).find(|container| container.name == ENGINE_CONTAINER);
    engine.map_or_else(|| containers(pod).any(started), started)
}

pub(super) fn condition<'a>(
    pod: &'a core::Pod,
    kind: &str,
    status: &str,
) -> Option<&'a core::PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind && condition.status == status)
}

pub(super) fn containers(pod: &core::Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|s| [&s.container_statuses, &s.init_container_statuses]);
    lists.flatten().flatten()
}

/// A container that has crashed counts as failing until it has started again, or else a crash
/// loop would pass for supply during each attempt.
fn failure(container: &ContainerStatus) -> Option<Phase> {
    let state = container.state.as_ref()?;
    let waits_for = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    if let Some((waiting, reason)) = state.waiting.as_ref().zip(waits_for.and_then(waiting_fault)) {
        let detail = clipped(waiting.message.as_deref().or(waits_for)?, CAUSE_BYTES);
        let cause = format!("container {} cannot start: {detail}", container.name);
        return Some(Phase::Failing { reason, cause });
    }
    let earlier = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let exit = state.terminated.as_ref().or(earlier).filter(|_| container.started != Some(true))?;
    let is_engine = container.name == ENGINE_CONTAINER;
    (is_engine || exit.exit_code != 0 || waits_for == Some(CRASH_LOOP)).then(|| Phase::Failing {
        reason: if is_engine { Reason::EngineFailed } else { Reason::ContainerFailed },
        cause: describe_exit(&container.name, exit),
    })
}

/// The kubelet has many reasons for a container that cannot start, and two for one that will.
fn waiting_fault(reason: &str) -> Option<Reason> {
    match reason {
        "" | "ContainerCreating" | "PodInitializing" => None,
        // Its last exit says more.
        CRASH_LOOP => None,
        _ if reason.contains("Image") || reason == "RegistryUnavailable" => {
            Some(Reason::ImagePullFailed)
        }
        _ => Some(Reason::ContainerFailed),
    }
}

fn describe_exit(container: &str, exit: &ContainerStateTerminated) -> String {
    if exit.reason.as_deref() == Some("OOMKilled") {
        return format!("container {container} ran out of memory; raise its memory limit");
    }
    let summary = format!("container {container} exited with code {}", exit.exit_code);
    // The message is the end of the container's log.
    match exit.message.as_deref().and_then(crash_log::cause) {
        Some(cause) => format!("{summary}: {}", clipped(&cause, CAUSE_BYTES)),
        None => summary,
    }
}

pub(super) fn gpus(spec: &core::PodSpec, resource: Option<&str>) -> u32 {
    let resource = resource.unwrap_or(DEFAULT_GPU_RESOURCE);
    (spec.containers.iter())
        .filter_map(|container| container.resources.as_ref()?.limits.as_ref()?.get(resource))
        .filter_map(|quantity| quantity.0.parse::<u16>().ok())
        .map(u32::from)
        .sum::<u32>()
        .min(MOST_GPUS)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn summary(status: Value) -> Option<Pod> {
        let metadata =
            json!({"name": "p", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"});
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status}));
        Pod::summarise(&pod.unwrap())
    }

    fn with_engine(mut engine: Value) -> Phase {
        engine["name"] = "engine".into();
        summary(json!({"containerStatuses": [engine]})).unwrap().phase
    }

    #[test]
    fn the_last_line_of_a_crashed_engine_is_its_cause_even_while_it_tries_again() {
        let exit = json!({"exitCode": 1, "message": "loading\nno config.json in /models\n\n"});
        let cause = "container engine exited with code 1: no config.json in /models".to_owned();
        let expected = Phase::Failing { reason: Reason::EngineFailed, cause };
        for state in [json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"running": {}})] {
            let engine = json!({"state": state, "lastState": {"terminated": exit}});
            assert_eq!(with_engine(engine), expected);
        }
    }

    #[test]
    fn an_engine_that_is_loading_is_starting_and_one_that_has_loaded_is_not() {
        let engine = |started| json!({"state": {"running": {}}, "started": started});
        assert_eq!(with_engine(engine(false)), Phase::Starting);
        assert_eq!(with_engine(engine(true)), Phase::Unready);
    }

    #[test]
    fn a_running_gateway_that_is_not_ready_has_started_but_a_sidecar_alone_has_not() {
        let running = |name| json!({"name": name, "state": {"running": {}}, "started": true});
        let gateway = json!({"containerStatuses": [running("gateway")]});
        assert_eq!(summary(gateway).unwrap().phase, Phase::Unready);
        let loading = json!({"containerStatuses": [{"name": "engine"}, running("sidecar")]});
        assert_eq!(summary(loading).unwrap().phase, Phase::Starting);
    }

    #[test]
    fn an_image_that_cannot_be_pulled_is_a_failure() {
        let waiting = json!({"reason": "ImagePullBackOff", "message": "no such image"});
        let cause = "container engine cannot start: no such image".to_owned();
        let expected = Phase::Failing { reason: Reason::ImagePullFailed, cause };
        assert_eq!(with_engine(json!({"state": {"waiting": waiting}})), expected);
    }

    #[test]
    fn a_second_container_that_cannot_start_fails_a_pod_whose_engine_runs() {
        let engine = json!({"name": "engine", "state": {"running": {}}, "started": true});
        for (waits_for, expected) in [
            ("ImagePullBackOff", Some(Reason::ImagePullFailed)),
            ("RunContainerError", Some(Reason::ContainerFailed)),
            (CRASH_LOOP, Some(Reason::ContainerFailed)),
            ("ContainerCreating", None),
        ] {
            let second = json!({"name": "proxy", "state": {"waiting": {"reason": waits_for}},
                "lastState": {"terminated": {"exitCode": 0}}});
            let reason =
                match summary(json!({"containerStatuses": [engine, second]})).unwrap().phase {
                    Phase::Failing { reason, cause } if cause.contains("proxy") => Some(reason),
                    _ => None,
                };
            assert_eq!(reason, expected, "{waits_for}");
        }
    }

    #[test]
    fn an_evicted_pod_is_no_replica() {
        assert_eq!(summary(json!({"phase": "Failed"})), None);
    }
}
