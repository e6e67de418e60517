//! A Model's workload: the objects that Weir makes, and keeps as its spec says.

use kube::ResourceExt;
use weir_crds::{ConditionType, Model, ModelKey, ModelStatus, Pinned, child_name};

use super::View;
use super::children::Children;
use super::conditions::{Problem, Verdict, alarm, calm};
use super::corruption::Corruption;
use super::status::set;
use super::workload::{Deployed, Workload};
use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Cluster, Entry};
use crate::config::Config;
use crate::manifests::{Blueprint, History, InvalidSpec, selector};
use crate::text::counted;
use crate::writes::{Failure, Notice, Write, WriteResult};

pub(super) struct Owned {
    key: ModelKey,
    uid: String,
    url: String,
    /// The generation that `blueprint` was drawn from.
    generation: Option<i64>,
    blueprint: Result<Blueprint, InvalidSpec>,
    gpus: u32,
    children: Children,
    corruption: Corruption,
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
            children: Children::default(),
            corruption: Corruption::default(),
        }
    }

    fn model<'a>(&self, view: &View<'a>) -> Option<(&'a Model, &'a Entry)> {
        let entry = view.cluster.entries.get(&self.key)?;
        Some((entry.model.as_deref()?, entry))
    }
}

impl Workload for Owned {
    fn observe(&mut self, view: &View, status: &ModelStatus, config: &Config) {
        let Some((model, entry)) = self.model(view) else { return };
        self.gpus = model.spec.gpus.max(0) as u32;
        self.corruption.observe(view);
        self.children.observe(entry, &self.uid, view.now);
        let deployment = self.children.live(ChildKind::Deployment);
        let kept = self.blueprint.as_ref().is_ok_and(|plan| plan.keeps_deployment);
        if self.generation != model.metadata.generation || kept && deployment.is_none() {
            let history = history(status.pinned.as_ref(), deployment, entry);
            self.blueprint = Blueprint::new(model, &history, config.pod_defaults(&model.spec));
            self.generation = model.metadata.generation;
        }
    }

    fn deployed(&self) -> Deployed<'_> {
        let live = self.children.live(ChildKind::Deployment);
        Deployed {
            replicas: live.map(|live| live.replicas),
            template: self.blueprint.as_ref().ok().map(|plan| plan.template_digest.as_str()),
            live_template: live.and_then(|live| Some(&*live.template.as_ref()?.digest)),
            gpus_per_replica: self.gpus,
            ..Deployed::default()
        }
    }

    fn writes(&mut self, view: &View, count: u32) -> Vec<Write> {
        let mut writes = Vec::new();
        if self.deployed().replicas.is_some_and(|live| live != count) {
            writes.push(Write::Scale { replicas: count });
        }
        if let (Ok(blueprint), Some((model, _))) = (&self.blueprint, self.model(view)) {
            writes.extend(self.children.applies(model, blueprint, count, view.now));
        }
        writes.extend(self.corruption.eviction(view));
        writes
    }

    fn record(&mut self, write: Write, result: WriteResult, now: Moment) -> Option<Notice> {
        match write {
            Write::Apply { kind, manifest, .. } => {
                self.children.record_apply(kind, &manifest, result, now);
            }
            Write::Scale { .. } => self.children.record_scale(result, now),
            Write::Evict { pod } if result.is_ok() => {
                return Some(self.corruption.record_eviction(&pod, now));
            }
            _ => {}
        }
        None
    }

    fn refusals(&self, _: &View) -> Vec<Problem> {
        let invalid = self.blueprint.as_ref().err();
        let invalid =
            invalid.map(|error| ("InvalidSpec", format!("The spec is refused: {error}.")));
        let children = self.children.refusals().map(|(kind, failure)| {
            let name = child_name(&self.key.name);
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
        invalid.into_iter().chain(children).chain(pods).collect()
    }

    fn fault(&self, view: &View) -> Option<Problem> {
        let suspects = Some(self.corruption.unexplained(view)).filter(|count| *count > 0)?;
        let message = format!(
            "Corrupted requests (NaN logits) keep coming from {}, and no peer runs clean, so none \
             is replaced. Check the checkpoint, and its dtype or quantization.",
            counted(suspects, "replica")
        );
        Some(("CorruptedOutput", message))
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

/// Only a running sidecar can judge.
fn dashboards_valid(view: &View) -> Option<Verdict> {
    let mut ready = view.members.iter().filter(|member| member.pod.is_ready());
    if let Some(member) = ready.clone().find(|member| !member.dashboard_faults.is_empty()) {
        return Some(alarm(false, ("BrokenQueries", member.dashboard_faults.join(" "))));
    }
    let message = "Every query finds its metrics.";
    ready.any(|member| member.sample.is_ok()).then(|| calm(true, "Valid", message))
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
