//! What each of a Model's conditions says. docs/operations.md lists the reasons.

use std::time::Duration;

use weir_crds::{PAUSED_REPLICAS_ANNOTATION, child_name};

use super::children::Children;
use super::corruption::Corruption;
use super::schedules::Schedules;
use super::size::paused_replicas;
use super::{Cause, Proposal, View};
use crate::cluster::{ChildKind, Phase, Pod};
use crate::manifests::{Blueprint, InvalidSpec};
use crate::text::{clipped, counted};
use crate::writes::Failure;

/// A new pod takes a moment to report. The fleet holds its size at once, but says so later.
const BLIND_GRACE: Duration = Duration::from_secs(5);
/// `provisionTimeout`, for a Model of fixed size.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Longer than a cloud takes to attach a disk.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// All that is known about a Model at the end of a round.
pub(super) struct Facts<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) proposal: &'a Proposal,
    pub(super) url: &'a str,
    pub(super) blueprint: &'a Result<Blueprint, InvalidSpec>,
    pub(super) children: &'a Children,
    pub(super) corruption: &'a Corruption,
    pub(super) schedules: &'a Schedules,
}

pub(super) struct Verdict {
    /// `None` is Unknown.
    pub(super) holds: Option<bool>,
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// Worth a Warning Event.
    pub(super) alarming: bool,
}

type Problem = (&'static str, String);

pub(super) fn calm(holds: bool, reason: &'static str, message: impl Into<String>) -> Verdict {
    Verdict { holds: Some(holds), reason, message: message.into(), alarming: false }
}

pub(super) fn unknown(reason: &'static str, message: impl Into<String>) -> Verdict {
    Verdict { holds: None, reason, message: message.into(), alarming: false }
}

pub(super) fn alarm(holds: bool, (reason, message): Problem) -> Verdict {
    Verdict { holds: Some(holds), reason, message, alarming: true }
}

impl Facts<'_> {
    pub(super) fn is_updated(&self, pod: &Pod) -> bool {
        let template = self.blueprint.as_ref().ok().map(|blueprint| &blueprint.template_digest);
        !pod.is_draining() && template.is_some() && pod.template.as_ref() == template
    }

    pub(super) fn ready(&self) -> Verdict {
        let (ready, size) = (self.view.count(Pod::is_ready), self.proposal.replicas);
        if ready > 0 {
            return calm(true, "Serving", format!("{ready} of {size} replicas are Ready."));
        }
        let deployed = self.children.live(ChildKind::Deployment).is_some();
        let cause = self.refusals().next().filter(|_| size > 0 || !deployed);
        if let Some((reason, message)) = cause.or_else(|| self.failure(|_| size > 0)) {
            // Degraded raises the alarm for these.
            calm(false, reason, message)
        } else if size == 0 && self.proposal.cause == Cause::GpuBudget {
            calm(false, "WaitingForGpus", &self.proposal.why)
        } else if size == 0 {
            calm(true, "ScaledToZero", "The Model rests at zero replicas.")
        } else if let Some((pod, cause)) = self.unschedulable(|_| true) {
            alarm(false, ("Unschedulable", format!("No node takes pod {}: {cause}", pod.name)))
        } else {
            calm(false, "Starting", "No replica is Ready yet.")
        }
    }

    pub(super) fn is_blind(&self) -> bool {
        self.view.blind_spots().next().is_some() || self.view.gateways.fault.is_some()
    }

    /// `None` leaves the condition as it was.
    pub(super) fn metrics_valid(&self, blind_for: Duration) -> Option<Verdict> {
        const HOLD: &str = "The fleet does not shrink until this is mended.";
        let patient = blind_for < BLIND_GRACE;
        let spots = self.view.blind_spots().filter(|(_, blind)| !(blind.may_pass && patient));
        if let Some((pod, blind)) = spots.min_by_key(|(_, blind)| blind.may_pass) {
            let cause = clipped(blind.cause.trim_end_matches('.'), 800);
            return Some(alarm(
                false,
                (blind.reason, format!("Pod {}: {cause}. {HOLD}", pod.name)),
            ));
        }
        if let Some(fault) = self.view.gateways.fault.as_ref().filter(|_| !patient) {
            return Some(alarm(false, ("GatewayUnreachable", format!("{fault} {HOLD}"))));
        }
        let reporting = self.view.count(Pod::is_loaded) > 0 || self.proposal.replicas == 0;
        let message = "Every Ready replica and every gateway reports what scaling needs.";
        (reporting && !self.is_blind()).then(|| calm(true, "Valid", message))
    }

    /// `None` leaves the condition as it was: only a running sidecar can judge.
    pub(super) fn dashboards_valid(&self) -> Option<Verdict> {
        let mut ready = self.view.members.iter().filter(|member| member.pod.is_ready());
        if let Some(member) = ready.clone().find(|member| !member.dashboard_faults.is_empty()) {
            return Some(alarm(false, ("BrokenQueries", member.dashboard_faults.join(" "))));
        }
        let message = "Every query finds its metrics.";
        ready.any(|member| member.sample.is_ok()).then(|| calm(true, "Valid", message))
    }

    pub(super) fn scaling_limited(&self) -> Verdict {
        let overdue = || {
            let (pod, cause) = self.unschedulable(|pod| self.is_overdue(pod))?;
            Some(("Unschedulable", format!("No node takes pod {}: {cause}", pod.name)))
        };
        match self.proposal.limit.clone().or_else(overdue) {
            Some((reason @ ("Paused" | "RolloutPending"), message)) => calm(true, reason, message),
            Some(limit) => alarm(true, limit),
            None => calm(false, "WithinLimits", "Nothing holds the fleet back."),
        }
    }

    /// The reason is that of the gravest problem, and the message tells them all.
    pub(super) fn degraded(&self) -> Verdict {
        let waiting = self.waiting_rollout();
        let blocked = waiting.as_ref().filter(|(pod, _)| self.is_overdue(pod));
        let others = [
            self.invalid_pause(),
            self.failed_rollout().or_else(|| self.failure(|_| true)),
            blocked.map(|(_, message)| ("RolloutBlocked", message.clone())),
            self.corrupted_output(),
            self.ejected_replica(),
            self.name_taken(),
            self.schedules.fault().map(|message| ("InvalidSchedule", message)),
        ];
        let problems = self.refusals().chain(others.into_iter().flatten());
        match problems.reduce(|(reason, first), (_, next)| (reason, format!("{first} {next}"))) {
            Some(problems) => alarm(true, problems),
            // A node autoscaler may be about to answer, so this is not yet a fault.
            None => match waiting {
                Some((_, message)) => alarm(false, ("RolloutWaiting", message)),
                None => calm(false, "Healthy", "Nothing needs attention."),
            },
        }
    }

    /// Why the spec has not become objects, or the objects no pods.
    fn refusals(&self) -> impl Iterator<Item = Problem> {
        let invalid = self.blueprint.as_ref().err();
        let invalid =
            invalid.map(|error| ("InvalidSpec", format!("The spec is refused: {error}.")));
        let children = self.children.refusals().map(|(kind, failure)| {
            let name = child_name(&self.view.model.key().name);
            match failure {
                Failure::Foreign => (
                    "NameConflict",
                    format!(
                        "{kind:?} {name} exists and is not owned by this Model, so it is left \
                         alone. Delete it, or give the Model another name."
                    ),
                ),
                _ => ("InvalidSpec", format!("The API server refuses {kind:?} {name}: {failure}.")),
            }
        });
        let pods = self.children.live(ChildKind::Deployment).and_then(|d| d.pods_refused.as_ref());
        let pods = pods.map(|cause| ("PodsRefused", format!("Pods cannot be created: {cause}.")));
        invalid.into_iter().chain(children).chain(pods)
    }

    fn failure(&self, among: impl Fn(&Pod) -> bool) -> Option<Problem> {
        self.view.pods().filter(|pod| among(pod)).find_map(|pod| match &pod.phase {
            Phase::Failing { reason, cause } => {
                Some((*reason, format!("Pod {}: {}.", pod.name, cause.trim_end_matches('.'))))
            }
            // The kubelet gives the cause in an Event only, and we read none.
            Phase::Starting if self.view.now.age_of(pod.preparing_since?) > PREPARATION_TIMEOUT => {
                let cause =
                    "its volumes or its network are not ready; kubectl describe pod says why";
                Some(("PodStuck", format!("Pod {}: {cause}.", pod.name)))
            }
            _ => None,
        })
    }

    fn unschedulable(&self, among: impl Fn(&Pod) -> bool) -> Option<(&Pod, &str)> {
        self.view.pods().filter(|pod| among(pod)).find_map(|pod| match &pod.phase {
            Phase::Unschedulable(cause) => Some((pod, cause.as_str())),
            _ => None,
        })
    }

    fn is_overdue(&self, pod: &Pod) -> bool {
        let autoscaling = self.view.model.spec.autoscaling.as_ref();
        let timeout = autoscaling.map_or(PROVISION_TIMEOUT, |spec| spec.provision_timeout.get());
        self.view.now.age_of(pod.created) >= timeout
    }

    fn old_and_ready(&self) -> u32 {
        self.view.count(|pod| pod.is_ready() && !self.is_updated(pod))
    }

    fn failed_rollout(&self) -> Option<Problem> {
        let (_, failure) = self.failure(|pod| self.is_updated(pod))?;
        let old = Some(self.old_and_ready()).filter(|old| *old > 0)?;
        let old = counted(old, "replica");
        let message =
            format!("The new spec does not start, so the old one serves on {old}. {failure}");
        Some(("RolloutFailed", message))
    }

    fn waiting_rollout(&self) -> Option<(&Pod, String)> {
        let (pod, cause) = self.unschedulable(|pod| self.is_updated(pod))?;
        (self.old_and_ready() > 0).then(|| {
            let remedy = "With no spare GPU, set spec.rollout to {maxSurge: 0, maxUnavailable: 1}.";
            (pod, format!("The rollout waits for unschedulable pod {}. {remedy} {cause}", pod.name))
        })
    }

    fn invalid_pause(&self) -> Option<Problem> {
        let text = clipped(paused_replicas(self.view.model)?.err()?, 32);
        let message = format!(
            "{PAUSED_REPLICAS_ANNOTATION} must be a number of replicas, got {text:?}. The fleet \
             keeps its size until the annotation is mended or removed."
        );
        Some(("InvalidPause", message))
    }

    fn corrupted_output(&self) -> Option<Problem> {
        let suspects = Some(self.corruption.unexplained(self.view)).filter(|count| *count > 0)?;
        let message = format!(
            "Corrupted requests (NaN logits) keep coming from {}, and no peer runs clean, so none \
             is replaced. Check the checkpoint, and its dtype or quantization.",
            counted(suspects, "replica")
        );
        Some(("CorruptedOutput", message))
    }

    fn ejected_replica(&self) -> Option<Problem> {
        let ejected = self.view.members.iter().find(|member| member.is_ejected)?;
        let message = format!(
            "Pod {} fails requests that its peers serve, so the gateway sends it only probes and \
             it does not count as a replica. Read its log, and delete it if it does not recover.",
            ejected.pod.name
        );
        Some(("ReplicaEjected", message))
    }

    fn name_taken(&self) -> Option<Problem> {
        let View { model, name_owners, .. } = self.view;
        model.routed_names().find_map(|name| {
            let owner = name_owners.get(name.as_str())?;
            (owner.metadata.uid != model.metadata.uid).then(|| {
                let message = format!(
                    "The gateway routes the name {name:?} to Model {}, which claimed it first. \
                     Choose another in spec.servedNames or spec.adapterNames.",
                    owner.key()
                );
                ("ServedNameTaken", message)
            })
        })
    }
}
