//! The conditions that every fleet has. docs/operations.md lists the reasons.

use std::time::Duration;

use weir_crds::{ConditionType, ModelStatus, PAUSED_REPLICAS_ANNOTATION, Reason, Scalable};

use super::refused_writes::RefusedWrites;
use super::schedules::Schedules;
use super::size::paused_replicas;
use super::workload::{Control, Workload};
use super::{Cause, Proposal, View, pod_faults};
use crate::cluster::{Phase, Pod};
use crate::manifests::may_surge;
use crate::text::{clipped, counted};

/// A new pod takes a moment to report. The fleet holds its size at once, but says so later.
const MISSING_METRICS_GRACE: Duration = Duration::from_secs(5);
const SINCE_SCALED_TO_ZERO: &str =
    " It has since scaled to zero, and the next request tries again.";

/// All that is known about a fleet at the end of a round.
pub(super) struct Facts<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) proposal: &'a Proposal,
    pub(super) workload: &'a dyn Workload,
    pub(super) schedules: &'a Schedules,
    pub(super) refused_writes: &'a RefusedWrites,
}

#[derive(Clone)]
pub(super) struct Verdict {
    /// `None` is Unknown.
    pub(super) holds: Option<bool>,
    pub(super) reason: Reason,
    pub(super) message: String,
    /// Worth a Warning Event.
    pub(super) is_warning: bool,
}

pub(super) type Problem = (Reason, String);

pub(super) fn normal(holds: bool, reason: Reason, message: impl Into<String>) -> Verdict {
    Verdict { holds: Some(holds), reason, message: message.into(), is_warning: false }
}

pub(super) fn unknown(reason: Reason, message: impl Into<String>) -> Verdict {
    Verdict { holds: None, reason, message: message.into(), is_warning: false }
}

pub(super) fn warning(holds: bool, (reason, message): Problem) -> Verdict {
    Verdict { holds: Some(holds), reason, message, is_warning: true }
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

    /// `kubectl get` shows this reason, so it is that of the gravest of any `problems`.
    pub(super) fn ready(&self, problems: &[Problem], previous: &ModelStatus) -> Verdict {
        let (ready, size) = (self.view.count(Pod::is_ready), self.size());
        if ready > 0 {
            let counts = format!("{ready} of {size} replicas are Ready.");
            return match problems.first() {
                Some((reason, message)) => normal(true, *reason, format!("{counts} {message}")),
                None => normal(true, Reason::Serving, counts),
            };
        }
        let deployed = self.workload.deployed().replicas.is_some();
        let cause = self.refusals().next().filter(|_| size > 0 || !deployed);
        let failure = || self.failure(|_| size > 0).or_else(|| self.past_failure(previous));
        if let Some((reason, message)) = cause.or_else(failure) {
            // Degraded makes the Warning for these.
            normal(false, reason, message)
        } else if size == 0 && self.proposal.cause == Cause::GpuBudget {
            normal(false, Reason::WaitingForGpus, &self.proposal.why)
        } else if size == 0 {
            let noun = if self.view.is_model() { "Model" } else { "workload" };
            normal(true, Reason::ScaledToZero, format!("The {noun} is scaled to zero replicas."))
        } else if let Some(problem) = self.view.pods().find_map(pod_faults::unschedulable) {
            warning(false, problem)
        } else {
            normal(false, Reason::Starting, "No replica is Ready yet.")
        }
    }

    pub(super) fn lacks_metrics(&self) -> bool {
        self.view.unreported().next().is_some() || self.view.gateways.fault.is_some()
    }

    /// `None` leaves the condition as it was.
    pub(super) fn metrics_valid(&self, missing_for: Duration) -> Option<Verdict> {
        const HOLD: &str = "Scale-down is paused until this is fixed.";
        let patient = missing_for < MISSING_METRICS_GRACE;
        let spots = self.view.unreported().filter(|(_, missing)| !(missing.may_pass && patient));
        if let Some((pod, missing)) = spots.min_by_key(|(_, missing)| missing.may_pass) {
            let cause = clipped(missing.cause.trim_end_matches('.'), 800);
            return Some(warning(
                false,
                (missing.reason, format!("Pod {}: {cause}. {HOLD}", pod.name)),
            ));
        }
        if let Some(fault) = self.view.gateways.fault.as_ref().filter(|_| !patient) {
            return Some(warning(false, (Reason::GatewayUnreachable, format!("{fault} {HOLD}"))));
        }
        let is_at_zero = self.size() == 0 && self.proposal.control != Control::Missing;
        let reporting = self.view.count(Pod::is_loaded) > 0 || is_at_zero;
        let message = "Every Ready replica and every gateway reports what scaling needs.";
        (reporting && !self.lacks_metrics()).then(|| normal(true, Reason::Valid, message))
    }

    pub(super) fn scaling_limited(&self) -> Verdict {
        let overdue = || self.view.pods().find_map(|pod| pod_faults::overdue(self.view, pod));
        match self.proposal.limit.clone().or_else(overdue) {
            Some((reason @ (Reason::Paused | Reason::RolloutPending), message)) => {
                normal(true, reason, message)
            }
            Some(limit) => warning(true, limit),
            None => normal(false, Reason::WithinLimits, "No limit is in force."),
        }
    }

    /// All that needs attention, the gravest first.
    pub(super) fn problems(&self, previous: &ModelStatus) -> Vec<Problem> {
        let waiting = self.waiting_rollout();
        let blocked = waiting.filter(|(pod, _)| pod_faults::overdue(self.view, pod).is_some());
        let blocked = blocked.map(|(_, message)| (Reason::RolloutBlocked, message));
        let rollout = blocked.or_else(|| self.failed_rollout());
        let is_failed = matches!(rollout, Some((Reason::RolloutFailed, _)));
        let failure = self.failure(|pod| !(is_failed && self.is_updated(pod)));
        let first =
            [self.invalid_pause(), rollout, failure.or_else(|| self.past_failure(previous))];
        let last = [
            self.ejected_replica(),
            self.name_taken(),
            self.schedules.fault().map(|message| (Reason::InvalidSchedule, message)),
        ];
        let problems = self.refusals().chain(first.into_iter().flatten());
        problems.chain(self.workload.faults(self.view)).chain(last.into_iter().flatten()).collect()
    }

    /// The reason is that of the gravest problem, and the message tells them all.
    pub(super) fn degraded(&self, problems: Vec<Problem>) -> Verdict {
        if let Some(problems) = joined(problems) {
            return warning(true, problems);
        }
        // A node autoscaler may be about to answer, so this is not yet a fault.
        let waiting = self.waiting_rollout().map(|(_, message)| (Reason::RolloutWaiting, message));
        match joined(waiting.into_iter().chain(self.workload.warnings(self.view))) {
            Some(warnings) => warning(false, warnings),
            None => normal(false, Reason::Healthy, "Nothing needs attention."),
        }
    }

    fn refusals(&self) -> impl Iterator<Item = Problem> {
        self.workload.refusals(self.view).into_iter().chain(self.refused_writes.problems())
    }

    fn failure(&self, among: impl Fn(&Pod) -> bool) -> Option<Problem> {
        let pods = || self.view.pods().filter(|pod| among(pod));
        pods().find_map(|pod| pod_faults::failure(self.view, pod)).or_else(|| {
            pods().find(|pod| self.is_updated(pod) && !pod.is_ready())?;
            pod_faults::evicted(self.view, self.workload.deployed().template?).pop()
        })
    }

    /// Scaling to zero removes the pods that fail, and not the fault.
    fn past_failure(&self, previous: &ModelStatus) -> Option<Problem> {
        let generation = self.view.subject.metadata().generation;
        let ready = previous.condition(ConditionType::Ready).filter(|ready| {
            self.size() == 0 && ready.status == "False" && ready.observed_generation == generation
        })?;
        let reason = Reason::parse(&ready.reason).filter(|it| pod_faults::FAILURES.contains(it))?;
        let message = ready.message.trim_end_matches(SINCE_SCALED_TO_ZERO);
        Some((reason, format!("{message}{SINCE_SCALED_TO_ZERO}")))
    }

    fn old_and_ready(&self) -> u32 {
        self.view.count(|pod| pod.is_ready() && !self.is_updated(pod))
    }

    fn failed_rollout(&self) -> Option<Problem> {
        let old = self.old_and_ready();
        let present = self.failure(|pod| self.is_updated(pod)).filter(|_| old > 0);
        let recorded = self.workload.deployed().failed_rollout.map(|it| it.cause.clone());
        let retry = match self.view.subject {
            // Each try would take a working replica down.
            Scalable::Model(it) if recorded.is_some() && !may_surge(it.spec.rollout.as_ref()) => {
                " With maxSurge 0 it is not retried; to retry, change an annotation in podTemplate."
            }
            _ => "",
        };
        let cause = present.map(|(_, message)| message).or(recorded)?;
        let message = format!(
            "The new spec does not start, so the old one serves on {}. Fix or revert it.{retry} \
             {cause}",
            counted(old, "replica")
        );
        Some((Reason::RolloutFailed, message))
    }

    fn waiting_rollout(&self) -> Option<(&Pod, String)> {
        let mut new = self.view.pods().filter(|pod| self.is_updated(pod));
        let (pod, cause) = new.find_map(|pod| match &pod.phase {
            Phase::Unschedulable(cause) => Some((pod, cause)),
            _ => None,
        })?;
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
             keeps its size until the annotation is corrected or removed."
        );
        Some((Reason::InvalidPause, message))
    }

    fn ejected_replica(&self) -> Option<Problem> {
        let ejected = self.view.members.iter().find(|member| member.is_ejected)?;
        let message = format!(
            "Pod {} fails requests that its peers serve, so the gateway sends it only probes and \
             it does not count as a replica. Read its log, and delete it if it does not recover.",
            ejected.pod.name
        );
        Some((Reason::ReplicaEjected, message))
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
            Some((Reason::ServedNameTaken, message))
        })
    }
}

fn joined(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
    problems.into_iter().reduce(|(reason, first), (_, next)| (reason, format!("{first} {next}")))
}
