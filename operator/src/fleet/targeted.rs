//! An Autoscaler's workload: the user owns it, and Weir sets at most its count.

use std::time::Duration;

use weir_crds::{
    AUTOSCALER_ANNOTATION, Autoscaler, AutoscalerCondition, Mode, ModelKey, ModelStatus, Reason,
    ScaleTargetRef, ScrapedEngine,
};

use super::View;
use super::children::WATCH_LAG;
use super::conditions::{Problem, Verdict, normal, warning};
use super::draining;
use super::status::set;
use super::target_faults::explain;
use super::workload::{Control, Deployed, Workload};
use crate::clock::Moment;
use crate::cluster::{Target, TargetFault, Tracked};
use crate::config::Config;
use crate::writes::{EventNote, Write, WriteResult};

pub(super) struct Targeted {
    key: ModelKey,
    reference: ScaleTargetRef,
    /// As last seen or written.
    target: Result<Target, Problem>,
    /// When `target` came from our own write, which the watch has yet to show.
    written_at: Option<Duration>,
    is_replaced: bool,
    /// Why Weir only observes, if it does.
    observes_because: Option<Verdict>,
    has_gateway: bool,
    /// The settings under which a pod has given a valid reading.
    proven: Option<ScrapedEngine>,
    is_unreadable: bool,
    /// That of the newest pod.
    template: Option<String>,
    gpus: u32,
    drain: Duration,
}

impl Targeted {
    pub(super) fn new(autoscaler: &Autoscaler) -> Self {
        let reference = autoscaler.spec.scale_target_ref.clone();
        Self {
            key: autoscaler.key(),
            target: Err(explain(&TargetFault::NotFound, &reference)),
            reference,
            written_at: None,
            is_replaced: false,
            observes_because: None,
            has_gateway: false,
            proven: None,
            is_unreadable: false,
            template: None,
            gpus: 0,
            drain: Duration::ZERO,
        }
    }

    fn follow(&mut self, watched: &Result<Target, TargetFault>, now: Moment) {
        let watched = watched.as_ref().map_err(|fault| explain(fault, &self.reference));
        let both = self.target.as_ref().ok().zip(watched.as_ref().ok());
        let same = both.filter(|(old, new)| old.uid == new.uid);
        self.is_replaced = same.is_none();
        let lagging = same.is_some_and(|(old, new)| new.version < old.version);
        self.written_at.take_if(|at| !lagging || now.since(*at) > WATCH_LAG);
        if self.written_at.is_none() {
            self.target = watched.cloned();
        }
    }

    fn observes_because(&self, view: &View, tracked: &Tracked, config: &Config) -> Option<Verdict> {
        let reference = &self.reference;
        let problem = if tracked.autoscaler.spec.mode != Mode::Scale {
            let message = format!(
                "Weir writes nothing to {reference}. status.desiredReplicas is the size that it \
                 would choose."
            );
            return Some(normal(false, Reason::Observing, message));
        } else if config.observe_only {
            let message = "This installation may change no workload, so Weir only observes. Set \
                           the chart's autoscalers.observeOnly to false.";
            (Reason::ObserveOnly, message.to_owned())
        } else if let Some(rival) = view.rivals.of(tracked) {
            let mut message = format!(
                "{rival} has the same target, so Weir only observes. Once that is deleted, Weir \
                 takes over {reference} at its present size, or cuts it at once to what \
                 maxReplicas and any GPU budget allow."
            );
            if !tracked.is_permitted() {
                message += &format!(" {}", self.not_permitted("Even then it only observes").1);
            }
            (Reason::Rival, message)
        } else if !view.cluster.knows_hpas() {
            let message = "The operator cannot list HorizontalPodAutoscalers, and one may have \
                           the same target, so Weir only observes. Upgrade the chart's RBAC.";
            (Reason::RivalsUnknown, message.to_owned())
        } else if !tracked.is_permitted() {
            self.not_permitted("Weir only observes")
        } else {
            return None;
        };
        Some(warning(false, problem))
    }

    fn not_permitted(&self, outcome: &str) -> Problem {
        let Self { key: ModelKey { namespace, name }, reference, .. } = self;
        let message = format!(
            "{outcome} until someone who may edit {reference} permits it: kubectl annotate \
             --overwrite --namespace {namespace} {} {} {AUTOSCALER_ANNOTATION}={name}",
            reference.kind.to_lowercase(),
            reference.name
        );
        (Reason::NotPermitted, message)
    }

    fn observe_pods(&mut self, view: &View, engine: &ScrapedEngine) {
        let newest = view.pods().filter(|pod| !pod.is_draining()).max_by_key(|pod| pod.created);
        self.template = newest.and_then(|pod| pod.template.clone());
        // A kind that we do not know may keep its template anywhere.
        let in_template = self.target.as_ref().ok().map(|it| it.gpus).filter(|gpus| *gpus > 0);
        self.gpus = in_template.or(newest.map(|pod| pod.gpus)).unwrap_or(self.gpus);
        self.drain = newest.map_or(self.drain, draining::shortest_drain);

        let loaded = || view.members.iter().filter(|member| member.pod.is_loaded());
        self.proven.take_if(|proven| proven != engine || self.is_replaced);
        if self.proven.is_none() && loaded().any(|member| member.sample.is_ok()) {
            self.proven = Some(engine.clone());
        }
        let is_proven = self.proven.is_some();
        self.is_unreadable = match loaded().next() {
            Some(_) => {
                loaded().all(|it| it.sample.is_err_and(|missing| !(missing.may_pass && is_proven)))
            }
            // Only a gateway sees the requests that find no pod.
            None => {
                !view.gateways.installed && self.target.as_ref().is_ok_and(|it| it.replicas > 0)
            }
        };
    }
}

impl Workload for Targeted {
    fn observe(&mut self, view: &View, _: &ModelStatus, config: &Config) {
        let Some(tracked) = view.cluster.autoscalers.get(&self.key) else { return };
        let Some(watched) = &tracked.target else { return };
        self.reference.clone_from(&tracked.autoscaler.spec.scale_target_ref);
        self.follow(watched, view.now);
        self.observes_because = self.observes_because(view, tracked, config);
        self.has_gateway = config.gateway_selector.is_some();
        self.observe_pods(view, &tracked.autoscaler.spec.engine);
    }

    fn deployed(&self) -> Deployed<'_> {
        let Ok(target) = &self.target else {
            return Deployed { control: Control::Missing, ..Deployed::default() };
        };
        Deployed {
            control: if self.observes_because.is_some() {
                Control::Observe
            } else {
                Control::Scale
            },
            replicas: Some(target.replicas),
            is_replaced: self.is_replaced,
            is_unreadable: self.is_unreadable,
            chooses_victims: !target.lets_us_choose_pods(),
            template: self.template.as_deref(),
            live_template: self.template.as_deref(),
            failed_rollout: None,
            gpus_per_replica: self.gpus,
            drain: self.drain,
        }
    }

    fn writes(&mut self, _: &View, count: u32, _: u32) -> Vec<Write> {
        let Some(target) = self.target.as_ref().ok().filter(|it| it.replicas != count) else {
            return Vec::new();
        };
        vec![Write::ScaleTarget {
            resource: target.resource.clone(),
            name: self.reference.name.clone(),
            uid: target.uid.clone(),
            replicas: count,
        }]
    }

    fn record(&mut self, write: Write, result: WriteResult, now: Moment) -> Option<EventNote> {
        let Write::ScaleTarget { uid, replicas, .. } = write else { return None };
        let target = self.target.as_mut().ok().filter(|target| target.uid == uid)?;
        (target.replicas, target.version) = (replicas, result.ok()??.version);
        self.written_at = Some(now.uptime);
        None
    }

    fn refusals(&self, _: &View) -> Vec<Problem> {
        Vec::from_iter(self.target.as_ref().err().cloned())
    }

    fn faults(&self, view: &View) -> Vec<Problem> {
        let Some(tracked) = view.cluster.autoscalers.get(&self.key) else { return Vec::new() };
        let asks = !tracked.autoscaler.spec.served_names.is_empty() && self.target.is_ok();
        let unrouted = (!self.has_gateway).then(|| {
            let message = "servedNames has no effect, because no gateway is installed. Set the \
                           chart's gateway.enabled, or remove it.";
            (Reason::NoGateway, message.to_owned())
        });
        let forbidden = (!tracked.is_permitted())
            .then(|| self.not_permitted("The gateway routes none of servedNames"));
        Vec::from_iter(unrouted.or(forbidden).filter(|_| asks))
    }

    fn conditions(&self, view: &View) -> Vec<(&'static str, Option<Verdict>)> {
        let active = match (&self.target, &self.observes_because) {
            // Degraded makes the Warning for these.
            (Err((reason, message)), _) => normal(false, *reason, message),
            (_, Some(observes_because)) => observes_because.clone(),
            _ => {
                normal(true, Reason::Scaling, format!("Weir sets the size of {}.", self.reference))
            }
        };
        vec![
            (AutoscalerCondition::ScalingActive.as_str(), Some(active)),
            (AutoscalerCondition::ScaleDownSafe.as_str(), draining::scale_down_safe(view)),
        ]
    }

    fn describe(&self, _: &View, status: &mut ModelStatus) -> bool {
        set(&mut status.selector, self.target.as_ref().ok().map(|it| it.selector.clone()))
    }
}
