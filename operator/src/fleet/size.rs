//! The one writer of a fleet's size: the law, `spec.replicas`, or a pause.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use weir_crds::{
    Autoscaling, DurationText, Model, ModelStatus, Objective, PAUSED_REPLICAS_ANNOTATION, Scale,
};
use weir_policy::{Decision, Observation, Settings, Target};

use super::View;
use super::learning::Learning;
use super::schedules::Schedules;
use crate::clock::Moment;
use crate::text::counted;

/// The CRD's limit on every count.
const MAX_REPLICAS: u32 = 10_000;

/// The size that a Model asks for in one round.
#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// The size until now; 0 for a Model that has no Deployment yet.
    pub(crate) current: u32,
    pub(crate) replicas: u32,
    /// What a GPU budget grants before it looks at priorities.
    pub(crate) minimum: u32,
    pub(crate) cause: Cause,
    /// A sentence, for when the size changes.
    pub(crate) why: String,
    /// The reason and the message of `ScalingLimited`.
    pub(crate) limit: Option<(&'static str, String)>,
    pub(crate) target_tokens_in_queue: Option<f64>,
    pub(crate) longest_wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Demand,
    Schedule,
    Spec,
    Paused,
    GpuBudget,
}

impl Cause {
    pub(crate) const ALL: [Self; 5] =
        [Self::Demand, Self::Schedule, Self::Spec, Self::Paused, Self::GpuBudget];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Demand => "Demand",
            Self::Schedule => "Schedule",
            Self::Spec => "Spec",
            Self::Paused => "Paused",
            Self::GpuBudget => "GpuBudget",
        }
    }
}

impl Proposal {
    fn fixed(current: u32, replicas: u32) -> Self {
        Self {
            current,
            replicas,
            minimum: replicas,
            cause: Cause::Spec,
            why: format!("spec.replicas is {replicas}."),
            limit: None,
            target_tokens_in_queue: None,
            longest_wait: Duration::ZERO,
        }
    }

    /// Overrules the size, and says so.
    pub(crate) fn hold_at(&mut self, replicas: u32, cause: Cause, limit: (&'static str, String)) {
        (self.replicas, self.cause, self.why) = (replicas, cause, limit.1.clone());
        self.limit = Some(limit);
    }
}

/// Where the Deployment stands.
#[derive(Clone, Copy)]
pub(super) struct Deployed<'a> {
    /// Its count, if it exists.
    pub(super) replicas: Option<u32>,
    /// A shrink has been decided, and has not reached that count yet.
    pub(super) shrinking: bool,
    /// The digest of the current spec's pods.
    pub(super) template: Option<&'a str>,
    /// That of the pods which it makes now. They differ until the spec has been applied.
    pub(super) live_template: Option<&'a str>,
}

pub(super) struct Sizer {
    pub(super) learning: Learning,
    pub(super) schedules: Schedules,
    /// The size last decided. A new leader reads it from the live Deployment.
    size: Option<u32>,
    /// What the law last asked for, and why, whether or not it was granted.
    last_asked: (u32, String),
    /// Where to start without a Deployment, if the Model has run before.
    recorded: Option<u32>,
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
        }
    }

    pub(super) fn propose(&mut self, view: &View, deployed: Deployed) -> Proposal {
        self.size = self.size.or(deployed.replicas);
        self.learning.observe(view, deployed.live_template);
        self.schedules.observe(view.model, self.learning.scaler.longest_cold_start(), view.now);
        let current = self.size.unwrap_or(0);
        let mut proposal = match &view.model.spec.autoscaling {
            None => Proposal::fixed(current, count(view.model.spec.replicas)),
            Some(autoscaling) => {
                let mut proposal = self.consult_the_law(view, autoscaling);
                veto_unsafe_shrink(&mut proposal, view, deployed, count(autoscaling.max_replicas));
                proposal
            }
        };
        if let Some(paused) = paused_replicas(view.model) {
            // Whoever mistyped it still meant the fleet to stand still.
            let replicas = paused.unwrap_or(self.size.unwrap_or(proposal.replicas));
            let size = counted(replicas, "replica");
            let message = format!("Held at {size} by the annotation {PAUSED_REPLICAS_ANNOTATION}.");
            proposal.hold_at(replicas, Cause::Paused, ("Paused", message));
            proposal.minimum = replicas;
        }
        proposal
    }

    /// Takes the size as decided. A Model's first size is no change of size.
    pub(super) fn adopt(&mut self, proposal: &Proposal, now: Moment) -> Option<Scale> {
        let from =
            self.size.replace(proposal.replicas).filter(|from| *from != proposal.replicas)?;
        Some(Scale {
            time: Time(now.wall),
            from: from as i32,
            to: proposal.replicas as i32,
            reason: proposal.why.clone(),
        })
    }

    fn consult_the_law(&mut self, view: &View, autoscaling: &Autoscaling) -> Proposal {
        let mut settings = settings(autoscaling, self.schedules.minimum.replicas());
        let cannot_wake = settings.min_replicas == 0 && !view.gateways.installed;
        settings.min_replicas += u32::from(cannot_wake);
        // Even a Model that may rest at zero starts once, to prove its spec and to be timed.
        let desired = self.size.or(self.recorded).unwrap_or(settings.min_replicas.max(1));
        let seen = Observation {
            now: view.now.uptime,
            desired,
            replicas: &view.replicas(),
            held: view.held_and_ejected(),
            gateway_unknown: view.gateways.fault.is_some(),
        };
        let decision = self.learning.scaler.decide(&settings, &seen);
        let (replicas, why) = self.keep_asking(&decision, desired, settings.max_replicas);
        let Decision { limit, target_tokens_in_queue, longest_wait, .. } = decision;
        let no_gateway = "Only the gateway can wake a Model, and none is installed, so this one \
                          keeps a replica.";
        let limit = limit.map(|limit| (limit.reason.as_str(), limit.message));
        let is_scheduled = replicas > desired.max(settings.min_replicas)
            && replicas == settings.scheduled_replicas;
        Proposal {
            current: self.size.unwrap_or(0),
            replicas,
            minimum: settings.min_replicas.max(settings.scheduled_replicas),
            cause: if is_scheduled { Cause::Schedule } else { Cause::Demand },
            why,
            limit: limit.or_else(|| cannot_wake.then(|| ("NoGateway", no_gateway.to_owned()))),
            target_tokens_in_queue,
            longest_wait,
        }
    }

    /// The law paces its steps, and takes each as made. One that a budget has yet to grant must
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
pub(super) fn paused_replicas(model: &Model) -> Option<Result<u32, &str>> {
    let text = model.annotations().get(PAUSED_REPLICAS_ANNOTATION)?;
    Some(text.trim().parse().ok().filter(|replicas| *replicas <= MAX_REPLICAS).ok_or(text))
}

/// A lowered `maxReplicas` is an order, and is obeyed whatever is unknown.
fn veto_unsafe_shrink(proposal: &mut Proposal, view: &View, deployed: Deployed, max: u32) {
    let standing = deployed.replicas.filter(|_| deployed.shrinking).unwrap_or(proposal.current);
    if proposal.replicas < standing.min(max) && !view.is_complete() {
        proposal.replicas = standing.min(max);
        proposal.why =
            "A replica or a gateway is not reporting, so no pod goes that need not.".into();
    } else if proposal.replicas < proposal.current.min(max)
        && only_old_pods_serve(view, deployed.template)
    {
        // Kubernetes would share the cut among old and new, and may take the last that work.
        let message = "The fleet does not shrink until a replica of the new spec is Ready.";
        let limit = ("RolloutPending", message.to_owned());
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
