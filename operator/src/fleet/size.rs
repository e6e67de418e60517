//! The size that a fleet asks for: the autoscaler's or `spec.replicas`, unless it is paused.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use weir_crds::{
    Autoscaling, DurationText, ModelStatus, Objective, PAUSED_REPLICAS_ANNOTATION, Reason,
    Scalable, Scale,
};
use weir_policy::{Decision, LimitReason, Observation, Settings, Target};

use super::learning::Learning;
use super::schedules::Schedules;
use super::workload::{Control, Deployed};
use super::{Cause, Proposal, View};
use crate::clock::Moment;
use crate::text::counted;

/// The CRD's limit on every count.
const MAX_REPLICAS: u32 = 10_000;
/// A recommendation that is not followed has no present size to lean on, and would flicker.
const RECOMMENDATION_HOLD: Duration = Duration::from_secs(15);
/// How long a workload that Weir takes over keeps its size, unless `scaleDownDelay` says.
const TAKEOVER_HOLD: Duration = Duration::from_secs(60);

pub(super) struct Sizer {
    pub(super) learning: Learning,
    pub(super) schedules: Schedules,
    /// The size last decided. A new leader reads it from the live Deployment.
    size: Option<u32>,
    /// What the autoscaler last asked for, and why, whether or not it was granted.
    last_asked: (u32, String),
    /// `status.desiredReplicas`: where to start without a Deployment, if the Model has run before.
    recorded: Option<u32>,
    /// What the autoscaler was given in this round, if it was asked.
    pub(super) settings: Option<Settings>,
    /// The last round in which Weir only observed, or could read no pod.
    observed_at: Option<Duration>,
    /// While Weir only observes: the recommendation, and when the autoscaler last asked for as much.
    recommended: Option<(u32, Duration)>,
}

impl Sizer {
    const REGAINED: &str = "Demand still calls for the replicas that it was denied.";

    pub(super) fn new(status: &ModelStatus) -> Self {
        Self {
            learning: Learning::new(status),
            schedules: Schedules::default(),
            size: None,
            last_asked: (0, String::new()),
            recorded: status.observed_generation.map(|_| count(status.desired_replicas)),
            settings: None,
            observed_at: None,
            recommended: None,
        }
    }

    /// `shrinking` says that a shrink has been decided, and has not reached the count yet.
    pub(super) fn propose(&mut self, view: &View, deployed: Deployed, shrinking: bool) -> Proposal {
        let control = deployed.control;
        // Otherwise the workload's own count is the truth, and not our last decision.
        let is_ours = control == Control::Scale
            && self.recommended.is_none()
            && !(deployed.is_replaced || deployed.is_unreadable);
        self.size = self.size.filter(|_| is_ours).or(deployed.replicas);
        self.learning.observe(view, deployed.live_template);
        self.schedules.observe(view.subject, self.learning.scaler.longest_cold_start(), view.now);
        self.settings = None;
        let current = self.size.unwrap_or(0);
        let proposal = match (view.subject.autoscaling(), view.subject) {
            _ if control == Control::Missing => {
                let last = self.recorded.unwrap_or(0);
                return Proposal { control, ..Proposal::fixed(current, last) };
            }
            (Some(autoscaling), _) if !deployed.is_unreadable => {
                let mut proposal = self.autoscale(view, autoscaling, deployed);
                let max = count(autoscaling.max_replicas);
                veto_unsafe_shrink(&mut proposal, view, deployed, shrinking, max);
                self.hold_after_takeover(&mut proposal, control, autoscaling, view.now);
                proposal
            }
            (None, Scalable::Model(model)) => Proposal::fixed(current, count(model.spec.replicas)),
            _ => {
                self.observed_at = Some(view.now.uptime);
                let why = "No pod can be read, so the size stays as it is.".to_owned();
                Proposal { why, ..Proposal::fixed(current, current) }
            }
        };
        let mut proposal = Proposal { control, ..proposal };
        if let Some(paused) = paused_replicas(view.subject) {
            // Whoever mistyped it still meant the fleet to stand still.
            let replicas = paused.unwrap_or(self.size.unwrap_or(proposal.replicas));
            let size = counted(replicas, "replica");
            let message = format!("Held at {size} by the annotation {PAUSED_REPLICAS_ANNOTATION}.");
            proposal.hold_at(replicas, Cause::Paused, (Reason::Paused, message));
            proposal.minimum = replicas;
        }
        if control == Control::Observe {
            self.recommend(&mut proposal, view.now);
        } else {
            self.recommended = None;
        }
        proposal
    }

    fn recommend(&mut self, proposal: &mut Proposal, now: Moment) {
        if proposal.replicas == proposal.current && proposal.cause == Cause::Demand {
            "The present size fits.".clone_into(&mut proposal.why);
        }
        proposal.why.insert_str(0, "Recommended, and not applied. ");
        self.recommended.take_if(|(size, at)| {
            proposal.replicas >= *size || now.since(*at) >= RECOMMENDATION_HOLD
        });
        proposal.replicas = self.recommended.get_or_insert((proposal.replicas, now.uptime)).0;
        self.observed_at = Some(now.uptime);
    }

    /// Whoever sized the workload until now may have known of something that we have not seen.
    /// And after an outage, clients take a while to come back.
    fn hold_after_takeover(
        &self,
        proposal: &mut Proposal,
        control: Control,
        spec: &Autoscaling,
        now: Moment,
    ) {
        let hold = spec.scale_down_delay.as_ref().map_or(TAKEOVER_HOLD, DurationText::get);
        if control == Control::Scale && self.observed_at.is_some_and(|at| now.since(at) <= hold) {
            proposal.replicas =
                proposal.replicas.max(proposal.current.min(count(spec.max_replicas)));
        }
    }

    /// Takes the size as decided. A Model's first size is no change of size.
    pub(super) fn adopt(&mut self, proposal: &Proposal, now: Moment) -> Option<Scale> {
        let from = match proposal.control {
            Control::Scale => self.size.replace(proposal.replicas),
            Control::Observe => self.recorded.or(self.size),
            Control::Missing => return None,
        };
        self.recorded = Some(proposal.replicas);
        let from = from.filter(|from| *from != proposal.replicas)?;
        Some(Scale {
            time: Time(now.wall),
            from: from as i32,
            to: proposal.replicas as i32,
            reason: proposal.why.clone(),
        })
    }

    fn autoscale(
        &mut self,
        view: &View,
        autoscaling: &Autoscaling,
        deployed: Deployed,
    ) -> Proposal {
        let mut settings = settings(autoscaling, self.schedules.minimum.replicas());
        let cannot_wake = settings.min_replicas == 0 && !view.gateways.installed;
        settings.min_replicas += u32::from(cannot_wake);
        self.settings = Some(settings);
        // Even a Model that may rest at zero starts once, to prove its spec and to be timed.
        let desired = self.size.or(self.recorded).unwrap_or(settings.min_replicas.max(1));
        let seen = Observation {
            now: view.now.uptime,
            desired,
            // A canary's failure says nothing of the pods that growth would add.
            replicas: &view.replicas(deployed.failed_rollout.map(|it| &*it.template)),
            held: view.held_and_ejected(),
            gateway_unknown: view.gateways.fault.is_some(),
        };
        let decision = self.learning.scaler.decide(&settings, &seen);
        let (replicas, why) = self.keep_asking(&decision, desired, settings.max_replicas);
        let Decision { limit, target_tokens_in_queue, longest_wait, .. } = decision;
        let no_gateway = match view.is_model() {
            true => {
                "Only the gateway can wake a Model, and none is installed, so this one keeps a \
                 replica."
            }
            false => {
                "Only the gateway can wake a workload, and it routes none of spec.servedNames to \
                 this one, which therefore keeps a replica. Set them, and the chart's gateway.enabled."
            }
        };
        let limit = limit.map(|limit| {
            let reason = match limit.reason {
                LimitReason::MaxReplicas => Reason::MaxReplicas,
                LimitReason::Unschedulable => Reason::Unschedulable,
            };
            (reason, limit.message)
        });
        let is_scheduled = replicas > desired.max(settings.min_replicas)
            && replicas == settings.scheduled_replicas;
        Proposal {
            minimum: settings.min_replicas.max(settings.scheduled_replicas),
            cause: if is_scheduled { Cause::Schedule } else { Cause::Demand },
            why,
            limit: limit
                .or_else(|| cannot_wake.then(|| (Reason::NoGateway, no_gateway.to_owned()))),
            target_tokens_in_queue,
            longest_wait,
            ..Proposal::fixed(self.size.unwrap_or(0), replicas)
        }
    }

    /// The autoscaler paces its steps, and takes each as made. One that a budget has yet to grant must
    /// stay claimed while demand lasts, or the GPUs being drained for it would go back.
    fn keep_asking(&mut self, decision: &Decision, desired: u32, max: u32) -> (u32, String) {
        let (asked, why) = &self.last_asked;
        let unmet = decision.wanted.min(*asked).min(max);
        self.last_asked = if unmet > desired.max(decision.replicas) {
            (unmet, why.clone())
        } else {
            (decision.replicas, decision.reason.clone().unwrap_or(Self::REGAINED.to_owned()))
        };
        self.last_asked.clone()
    }
}

/// The pause annotation's count, or its text if that is no count.
pub(super) fn paused_replicas(subject: Scalable<'_>) -> Option<Result<u32, &str>> {
    let text = subject.annotation(PAUSED_REPLICAS_ANNOTATION)?;
    Some(text.trim().parse().ok().filter(|replicas| *replicas <= MAX_REPLICAS).ok_or(text))
}

/// A lowered `maxReplicas` is an order, and is obeyed whatever is unknown.
fn veto_unsafe_shrink(
    proposal: &mut Proposal,
    view: &View,
    deployed: Deployed,
    shrinking: bool,
    max: u32,
) {
    let standing = deployed.replicas.filter(|_| shrinking).unwrap_or(0).max(proposal.current);
    if proposal.replicas < standing.min(max) && !view.is_complete() {
        proposal.replicas = standing.min(max);
        proposal.why = "A replica or a gateway is not reporting, so scale-down is paused.".into();
    } else if proposal.replicas < proposal.current.min(max)
        && deployed.failed_rollout.is_none()
        && only_old_pods_serve(view, deployed.template)
    {
        // Kubernetes would share the cut among old and new, and may take the last that work.
        let message = "Scale-down is paused until a replica of the new spec is Ready.";
        let limit = (Reason::RolloutPending, message.to_owned());
        proposal.hold_at(proposal.current.min(max), Cause::Spec, limit);
    }
}

fn only_old_pods_serve(view: &View, template: Option<&str>) -> bool {
    let mut ready = view.pods().filter(|pod| pod.is_ready()).peekable();
    let rolling = view.pods().any(|pod| pod.template.as_deref() == template && !pod.is_draining());
    rolling && ready.peek().is_some() && ready.all(|pod| pod.template.as_deref() != template)
}

fn settings(spec: &Autoscaling, scheduled_replicas: u32) -> Settings {
    let defaults = Settings::new(count(spec.max_replicas));
    let tokens = spec.target_tokens_in_queue.map(|tokens| Target::TokensInQueue(tokens as f64));
    let delay = spec.max_queue_delay.as_ref().map(|delay| Target::QueueDelay(delay.get()));
    Settings {
        scheduled_replicas,
        objective: spec.objective.as_ref().map(Objective::get),
        min_replicas: count(spec.min_replicas),
        target: tokens.or(delay).unwrap_or(defaults.target),
        scale_down_delay: spec.scale_down_delay.as_ref().map(DurationText::get),
        idle_timeout: spec.idle_timeout.get(),
        provision_timeout: spec.provision_timeout.get(),
        ..defaults
    }
}

fn count(replicas: i32) -> u32 {
    replicas.max(0) as u32
}
