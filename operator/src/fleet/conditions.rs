//! The conditions that every fleet has. docs/operations.md lists the reasons.

use std::time::Duration;

use weir_crds::PAUSED_REPLICAS_ANNOTATION;

use super::schedules::Schedules;
use super::size::paused_replicas;
use super::workload::{Control, Workload};
use super::{Cause, Proposal, View};
use crate::cluster::{Phase, Pod};
use crate::text::{clipped, counted};

/// A new pod takes a moment to report. The fleet holds its size at once, but says so later.
const BLIND_GRACE: Duration = Duration::from_secs(5);
/// `provisionTimeout`, for a Model of fixed size.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Longer than a cloud takes to attach a disk.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// All that is known about a fleet at the end of a round.
pub(super) struct Facts<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) proposal: &'a Proposal,
    pub(super) workload: &'a dyn Workload,
    pub(super) schedules: &'a Schedules,
}

#[derive(Clone)]
pub(super) struct Verdict {
    /// `None` is Unknown.
    pub(super) holds: Option<bool>,
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// Worth a Warning Event.
    pub(super) alarming: bool,
}

pub(super) type Problem = (&'static str, String);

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
        let template = self.workload.deployed().template;
        !pod.is_draining() && template.is_some() && pod.template.as_deref() == template
    }

    /// The size that the workload has been given, by Weir or by another.
    fn size(&self) -> u32 {
        let Proposal { control, current, replicas, .. } = *self.proposal;
        if control == Control::Scale { replicas } else { current }
    }

    pub(super) fn ready(&self) -> Verdict {
        let (ready, size) = (self.view.count(Pod::is_ready), self.size());
        if ready > 0 {
            return calm(true, "Serving", format!("{ready} of {size} replicas are Ready."));
        }
        let deployed = self.workload.deployed().replicas.is_some();
        let cause = self.refusals().next().filter(|_| size > 0 || !deployed);
        if let Some((reason, message)) = cause.or_else(|| self.failure(|_| size > 0)) {
            // Degraded raises the alarm for these.
            calm(false, reason, message)
        } else if size == 0 && self.proposal.cause == Cause::GpuBudget {
            calm(false, "WaitingForGpus", &self.proposal.why)
        } else if size == 0 {
            let noun = if self.view.is_model() { "Model" } else { "workload" };
            calm(true, "ScaledToZero", format!("The {noun} rests at zero replicas."))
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
        let rests = self.size() == 0 && self.proposal.control != Control::Missing;
        let reporting = self.view.count(Pod::is_loaded) > 0 || rests;
        let message = "Every Ready replica and every gateway reports what scaling needs.";
        (reporting && !self.is_blind()).then(|| calm(true, "Valid", message))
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
            self.workload.fault(self.view),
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

    fn refusals(&self) -> impl Iterator<Item = Problem> {
        self.workload.refusals(self.view).into_iter()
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
        let autoscaling = self.view.subject.autoscaling();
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
            let field = if self.view.is_model() { "spec.rollout" } else { "its rollingUpdate" };
            let remedy =
                format!("With no spare GPU, set {field} to {{maxSurge: 0, maxUnavailable: 1}}.");
            (pod, format!("The rollout waits for unschedulable pod {}. {remedy} {cause}", pod.name))
        })
    }

    fn invalid_pause(&self) -> Option<Problem> {
        let text = clipped(paused_replicas(self.view.subject)?.err()?, 32);
        let message = format!(
            "{PAUSED_REPLICAS_ANNOTATION} must be a number of replicas, got {text:?}. The fleet \
             keeps its size until the annotation is mended or removed."
        );
        Some(("InvalidPause", message))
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
        let View { subject, name_owners, .. } = self.view;
        let fields = if self.view.is_model() { " or spec.adapterNames" } else { "" };
        subject.routed_names().find_map(|name| {
            let owner = name_owners.get(name.as_str()).filter(|owner| !owner.is(*subject))?;
            let message = format!(
                "The gateway routes the name {name:?} to {owner}, which claimed it first. Choose \
                 another in spec.servedNames{fields}."
            );
            Some(("ServedNameTaken", message))
        })
    }
}
