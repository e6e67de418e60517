//! A Model's workload: the objects that Weir makes, and keeps as its spec says.

use kube::ResourceExt;
use weir_crds::{
    ConditionType, Model, ModelKey, ModelStatus, PAUSED_REPLICAS_ANNOTATION, Pinned, Reason,
    child_name,
};

use super::children::Children;
use super::conditions::{Problem, Verdict, normal, warning};
use super::corruption::Corruption;
use super::eviction_hold::EvictionHold;
use super::failed_rollout::{RolloutGuard, Step};
use super::status::set;
use super::workload::{Deployed, Workload};
use super::{View, pod_faults, replacements};
use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Cluster, Entry, Pod};
use crate::config::Config;
use crate::manifests::{Blueprint, Evictions, History, InvalidSpec, hold_job, may_surge, selector};
use crate::text::counted;
use crate::writes::{EventNote, Failure, Write, WriteResult};

pub(super) struct Owned {
    key: ModelKey,
    uid: String,
    url: String,
    /// The generation that `blueprint` was drawn from.
    generation: Option<i64>,
    blueprint: Result<Blueprint, InvalidSpec>,
    gpus: u32,
    has_gateway: bool,
    children: Children,
    corruption: Corruption,
    rollout: RolloutGuard,
    /// The working template cannot be restored, so a new count goes to all templates.
    is_restore_refused: bool,
    hold: EvictionHold,
    /// For the hold's Job.
    image: String,
}

impl Owned {
    pub(super) fn new(model: &Model, cluster: &Cluster, config: &Config) -> Self {
        let (key, uid) = (model.key(), model.uid().unwrap_or_default());
        let entry = &cluster.entries[&key];
        let deployment = entry.children[ChildKind::Deployment as usize].as_ref();
        let deployment = deployment.filter(|child| child.is_owned_by(&uid));
        let pinned = model.status.as_ref().and_then(|status| status.pinned.as_ref());
        let history = history(pinned, deployment, entry);
        Self {
            url: config.url(&key),
            key,
            uid,
            generation: model.metadata.generation,
            blueprint: Blueprint::new(model, &history, config.pod_defaults(&model.spec)),
            gpus: 0,
            has_gateway: false,
            children: Children::default(),
            corruption: Corruption::default(),
            rollout: RolloutGuard::default(),
            is_restore_refused: false,
            hold: EvictionHold::default(),
            image: config.pod_defaults(&model.spec).defaults.sidecar_image,
        }
    }

    fn model<'a>(&self, view: &View<'a>) -> Option<(&'a Model, &'a Entry)> {
        let entry = view.cluster.entries.get(&self.key)?;
        Some((entry.model.as_deref()?, entry))
    }

    /// The Service and the PodDisruptionBudget.
    fn support_writes(&mut self, view: &View, model: &Model, replacements: u32) -> Vec<Write> {
        let blueprint = self.blueprint.as_ref().ok();
        if blueprint.is_none() && self.children.live(ChildKind::Deployment).is_none() {
            return Vec::new();
        }
        let (now, kind) = (view.now, ChildKind::Service);
        let mut writes = Vec::from_iter(blueprint.and_then(|it| {
            self.children.apply(kind, it.digest(kind), now, || it.manifest(kind, model, 0))
        }));

        let kind = ChildKind::PodDisruptionBudget;
        let live = self.children.live(kind);
        let holds = holds_eviction(model)
            && view.cluster.knows_nodes
            && live.is_some()
            && replacements::overdue(view).is_none()
            && self.corruption.eviction(view).is_none();
        if !holds {
            self.hold = EvictionHold::default();
        }
        let is_held = live.and_then(|it| it.digest.as_deref()).is_some_and(Evictions::are_held_by);
        let evictions = match self.hold.job(now) {
            Some(job) => Some(Evictions::Held { job }),
            // A new leader leaves a hold in place while it looks the Job up.
            None if holds && is_held => None,
            None => Some(Evictions::Allowed { replacements }),
        };
        writes.extend(evictions.and_then(|it| {
            self.children.apply(kind, &it.digest(model), now, || it.manifest(model))
        }));
        if holds && self.hold.is_due(now) {
            writes.push(Write::RenewHold { manifest: hold_job(model, &self.image) });
        }
        writes
    }

    fn apply_deployment(&mut self, model: &Model, count: u32, now: Moment) -> Option<Write> {
        let (blueprint, kind) = (self.blueprint.as_ref().ok()?, ChildKind::Deployment);
        if blueprint.keeps_deployment {
            self.children.forget_refusal(kind);
            return None;
        }
        let manifest = || blueprint.manifest(kind, model, count);
        self.children.apply(kind, blueprint.digest(kind), now, manifest)
    }

    /// The Deployment's writes during a failed rollout, or `None` if there is none.
    fn failed_rollout_writes(
        &mut self,
        view: &View,
        model: &Model,
        count: u32,
    ) -> Option<Vec<Write>> {
        let (kind, now) = (ChildKind::Deployment, view.now);
        let (failed, live) = (self.rollout.failed.as_ref()?, self.children.live(kind)?);
        let present = live.replicas;
        let blueprint = self.blueprint.as_ref().ok();
        let newer = blueprint.map(|it| it.digest(kind)).filter(|it| *it != failed.manifest);
        if newer.is_some_and(|digest| !self.children.is_refused(kind, digest, now)) {
            return Some(Vec::from_iter(self.apply_deployment(model, present, now)));
        }
        let blueprint = blueprint.filter(|_| newer.is_none());
        let has_room = blueprint.is_some() && may_surge(model.spec.rollout.as_ref());
        let step = self.rollout.step(view, live, count, has_room);
        if let (Step::Canary, Some(blueprint)) = (step, blueprint) {
            let manifest = || failed.canary(model, blueprint, present);
            let canary = self.children.apply(kind, &failed.canary_digest(), now, manifest);
            return Some(Vec::from_iter(canary));
        }
        let is_restored = self.children.matches(kind, &failed.restored_digest());
        let restore = (!is_restored).then(|| Write::Restore {
            manifest: failed.restored(model, present, view.count(Pod::is_ready)),
            template: failed.working.clone(),
        });
        let scales = step == Step::Scale || self.is_restore_refused && count != present;
        Some(
            restore.into_iter().chain(scales.then_some(Write::Scale { replicas: count })).collect(),
        )
    }

    fn edit_reverted(&self, kind: ChildKind) -> EventNote {
        let note = format!(
            "{kind:?} {} was edited by someone else, and Weir reverted the edit. Change the \
             Model's spec instead; to undo a rollout, apply the earlier spec.",
            child_name(&self.key.name)
        );
        EventNote { warning: true, reason: "EditReverted".to_owned(), note }
    }
}

impl Workload for Owned {
    fn observe(&mut self, view: &View, status: &ModelStatus, config: &Config) {
        let Some((model, entry)) = self.model(view) else { return };
        self.corruption.observe(view);
        self.children.observe(entry, &self.uid, view.now);
        let deployment = self.children.live(ChildKind::Deployment);
        let kept = self.blueprint.as_ref().is_ok_and(|plan| plan.keeps_deployment);
        if self.generation != model.metadata.generation || kept && deployment.is_none() {
            let history = history(status.pinned.as_ref(), deployment, entry);
            self.blueprint = Blueprint::new(model, &history, config.pod_defaults(&model.spec));
            self.generation = model.metadata.generation;
        }
        let is_ours = !self.blueprint.as_ref().is_ok_and(|plan| plan.keeps_deployment);
        self.rollout.observe(view, deployment.filter(|_| is_ours));
        let failed = self.rollout.failed.as_ref();
        self.is_restore_refused &= failed.is_some();
        self.gpus = failed.and_then(|it| it.gpus).unwrap_or(model.spec.gpus.max(0) as u32);
        self.has_gateway = config.gateway_selector.is_some();
    }

    fn deployed(&self) -> Deployed<'_> {
        let live = self.children.live(ChildKind::Deployment);
        Deployed {
            replicas: live.map(|live| live.replicas),
            template: self.blueprint.as_ref().ok().map(|plan| plan.template_digest.as_str()),
            live_template: live.and_then(Child::template_digest),
            failed_rollout: self.rollout.failed.as_ref(),
            gpus_per_replica: self.gpus,
            ..Deployed::default()
        }
    }

    fn writes(&mut self, view: &View, count: u32, replacements: u32) -> Vec<Write> {
        let Some((model, _)) = self.model(view) else { return Vec::new() };
        let live = self.deployed().replicas;
        let guarded = self.failed_rollout_writes(view, model, count);
        let is_guarded = guarded.is_some();
        let scale =
            live.is_some_and(|live| live != count).then_some(Write::Scale { replicas: count });
        let mut writes = guarded.unwrap_or(Vec::from_iter(scale));
        writes.extend(self.support_writes(view, model, replacements));
        // No pod starts for a Model whose other names are taken.
        let is_blocked = live.is_none()
            && self.children.refusals().any(|(kind, _)| kind != ChildKind::Deployment);
        if !is_guarded && !is_blocked {
            writes.extend(self.apply_deployment(model, count, view.now));
        }
        writes.extend(self.corruption.eviction(view));
        writes
    }

    fn record(&mut self, write: Write, result: WriteResult, now: Moment) -> Option<EventNote> {
        match (write, result) {
            (Write::Apply { kind, manifest, .. }, result) => {
                let reverted = self.children.record_apply(kind, &manifest, result, now);
                return reverted.then(|| self.edit_reverted(kind));
            }
            (Write::Restore { .. }, result) => {
                self.is_restore_refused = matches!(result, Err(Failure::Rejected(_)));
                let reverted = self.children.record_restore(result.ok()?, now);
                return reverted.then(|| self.edit_reverted(ChildKind::Deployment));
            }
            (Write::RenewHold { .. }, Ok(job)) => self.hold.record(job, now),
            (Write::Scale { .. }, result) => self.children.record_scale(result, now),
            (Write::Evict { pod }, Ok(_)) => {
                return Some(self.corruption.record_eviction(&pod, now));
            }
            _ => {}
        }
        None
    }

    fn refusals(&self, _: &View) -> Vec<Problem> {
        let invalid = self.blueprint.as_ref().err();
        let invalid =
            invalid.map(|error| (Reason::InvalidSpec, format!("The spec is refused: {error}.")));
        let children = self.children.refusals().map(|(kind, failure)| {
            let name = child_name(&self.key.name);
            match failure {
                Failure::Foreign => (
                    Reason::NameConflict,
                    format!(
                        "{kind:?} {name} exists and is not owned by this Model, so it is left \
                         alone. Delete it, or give the Model another name."
                    ),
                ),
                _ => (
                    Reason::InvalidSpec,
                    format!("The API server refuses {kind:?} {name}: {failure}."),
                ),
            }
        });
        let pods = self.children.live(ChildKind::Deployment).and_then(|d| d.pods_refused.as_ref());
        let pods = pods.map(|cause| pod_faults::refused(cause));
        invalid.into_iter().chain(children).chain(pods).collect()
    }

    fn faults(&self, view: &View) -> Vec<Problem> {
        let suspects = self.corruption.unexplained(view);
        let corrupted = (suspects > 0).then(|| {
            let message = format!(
                "Corrupted requests (NaN logits) keep coming from {}, and no peer runs clean, so \
                 none is replaced. Check the checkpoint, and its dtype or quantization.",
                counted(suspects, "replica")
            );
            (Reason::CorruptedOutput, message)
        });
        let asks = self.model(view).is_some_and(|(model, _)| holds_eviction(model));
        let unheld = (asks && !view.cluster.knows_nodes).then(|| {
            let message = "rollout.holdEviction has no effect, because the operator may not list \
                           nodes. Give its service account list and watch on nodes, or unset it.";
            (Reason::NodesUnknown, message.to_owned())
        });
        [corrupted, replacements::overdue(view), unheld].into_iter().flatten().collect()
    }

    fn warnings(&self, view: &View) -> Vec<Problem> {
        let Some((Model { spec, .. }, _)) = self.model(view) else { return Vec::new() };
        let ignored = (spec.autoscaling.is_some() && spec.replicas != 1).then(|| {
            let message = format!(
                "spec.replicas is {}, as kubectl scale sets it, and is ignored under autoscaling. \
                 Remove it, and set autoscaling.minReplicas or the annotation \
                 {PAUSED_REPLICAS_ANNOTATION}.",
                spec.replicas
            );
            (Reason::ReplicasIgnored, message)
        });
        let unrouted = (!spec.adapter_names.is_empty() && !self.has_gateway).then(|| {
            let message = "adapterNames has no effect, because no gateway is installed. Set the \
                           chart's gateway.enabled, or remove it.";
            (Reason::NoGateway, message.to_owned())
        });
        [replacements::under_way(view), ignored, unrouted].into_iter().flatten().collect()
    }

    fn conditions(&self, view: &View) -> Vec<(&'static str, Option<Verdict>)> {
        vec![(ConditionType::DashboardsValid.as_str(), dashboards_valid(view))]
    }

    fn describe(&self, view: &View, status: &mut ModelStatus) -> bool {
        let url = self.children.live(ChildKind::Service).map(|_| self.url.clone());
        // Defaults that never gave a Ready pod stay open, so that a wrong registry can be corrected.
        let proven = self.blueprint.as_ref().ok().filter(|plan| {
            let template = Some(&plan.template_digest);
            view.pods().any(|pod| pod.is_ready() && pod.template.as_ref() == template)
        });
        set(&mut status.url, url)
            | set(&mut status.selector, Some(selector(&self.key.name)))
            | proven.is_some_and(|plan| set(&mut status.pinned, Some(plan.pinned.clone())))
    }
}

fn holds_eviction(model: &Model) -> bool {
    model.spec.rollout.as_ref().is_some_and(|rollout| rollout.hold_eviction)
}

/// Only a running sidecar can judge.
fn dashboards_valid(view: &View) -> Option<Verdict> {
    let mut ready = view.members.iter().filter(|member| member.pod.is_ready());
    if let Some(member) = ready.clone().find(|member| !member.dashboard_faults.is_empty()) {
        return Some(warning(false, (Reason::BrokenQueries, member.dashboard_faults.join(" "))));
    }
    let message = "Every query finds its metrics.";
    ready.any(|member| member.sample.is_ok()).then(|| normal(true, Reason::Valid, message))
}

fn history<'a>(
    pinned: Option<&'a Pinned>,
    deployment: Option<&'a Child>,
    entry: &'a Entry,
) -> History<'a> {
    let live = deployment.and_then(|child| child.template.as_deref());
    let pods = || entry.pods.values();
    let serving = live.filter(|live| {
        pods().any(|pod| pod.is_ready() && pod.template.as_ref() == Some(&live.digest))
    });
    let templates = pods().filter_map(|pod| pod.template.as_deref());
    History {
        pinned,
        serving,
        templates: templates.chain(live.map(|live| &*live.digest)).collect(),
    }
}
