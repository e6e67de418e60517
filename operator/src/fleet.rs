//! One Model's memory, and its two steps in each round: propose a size, then act on the size
//! that it was granted. No I/O: time and observations come in, writes go out.

mod children;
mod conditions;
mod corruption;
mod gateways;
mod learning;
mod objective;
mod outcomes;
mod report;
mod schedules;
mod size;
mod victims;
mod view;

use std::time::Duration;

use kube::ResourceExt;
use weir_crds::{Model, ModelKey, ModelStatus, Pinned};
use weir_metrics::{HeldLoad, Objective};

use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Entry};
use crate::config::Config;
use crate::manifests::{Blueprint, History, InvalidSpec};
use crate::writes::{Batch, Lane, Receipt, Write};
use children::Children;
use conditions::Facts;
use corruption::Corruption;
use gateways::CounterTotals;
use outcomes::OutcomeCounter;
use report::Reporter;
use size::{Deployed, Sizer};
use victims::Victims;

pub(crate) use gateways::Gateways;
pub(crate) use size::{Cause, Proposal};
pub(crate) use view::View;

pub(crate) struct Fleet {
    key: ModelKey,
    uid: String,
    url: String,
    /// The generation that `blueprint` was drawn from.
    generation: Option<i64>,
    blueprint: Result<Blueprint, InvalidSpec>,
    counters: CounterTotals,
    outcomes: OutcomeCounter,
    sizer: Sizer,
    victims: Victims,
    children: Children,
    corruption: Corruption,
    reporter: Reporter,
    acting: bool,
}

/// What one round did for one Model.
pub(crate) struct Outcome {
    pub(crate) batches: Vec<Batch>,
    /// A change of size: whether it is upward, and why.
    pub(crate) scaled: Option<(bool, Cause)>,
}

impl Fleet {
    /// Picks up from what the Model's status says, so that a new leader repeats nothing.
    pub(crate) fn new(model: &Model, entry: &Entry, config: &Config) -> Self {
        let status = model.status.clone().unwrap_or_default();
        let uid = model.uid().unwrap_or_default();
        let deployment = entry.children[ChildKind::Deployment as usize].as_ref();
        let deployment = deployment.filter(|child| child.is_owned_by(&uid));
        let history = history(status.pinned.as_ref(), deployment, entry);
        Self {
            key: model.key(),
            uid,
            url: config.url(&model.key()),
            generation: model.metadata.generation,
            blueprint: Blueprint::new(model, &history, config.pod_defaults(&model.spec)),
            counters: CounterTotals::default(),
            outcomes: OutcomeCounter::default(),
            sizer: Sizer::new(&status),
            victims: Victims::default(),
            children: Children::default(),
            corruption: Corruption::default(),
            reporter: Reporter::new(status),
            acting: false,
        }
    }

    pub(crate) fn is_of(&self, model: &Model) -> bool {
        model.metadata.uid.as_ref() == Some(&self.uid)
    }

    pub(crate) fn status(&self) -> &ModelStatus {
        self.reporter.status()
    }

    pub(crate) fn planned_cold_start(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.sizer.learning.scaler.learned().cold_start_seconds?).ok()
    }

    /// The share of recent requests that met `objective`.
    pub(crate) fn attainment(&self, objective: &Objective) -> Option<f64> {
        self.sizer.learning.scaler.attainment(objective).share
    }

    /// What the gateways hold for this Model and have counted. Call it once in every round.
    pub(crate) fn read_gateways(&mut self, gateways: &Gateways) -> HeldLoad {
        gateways.held(&self.key, &mut self.counters)
    }

    pub(crate) fn propose(&mut self, view: &View, config: &Config) -> Proposal {
        self.children.observe(view, &self.uid);
        let deployment = self.children.live(ChildKind::Deployment);
        let kept = self.blueprint.as_ref().is_ok_and(|plan| plan.keeps_deployment);
        if self.generation != view.model.metadata.generation || kept && deployment.is_none() {
            let history = history(self.status().pinned.as_ref(), deployment, view.entry);
            let defaults = config.pod_defaults(&view.model.spec);
            self.blueprint = Blueprint::new(view.model, &history, defaults);
            self.generation = view.model.metadata.generation;
        }
        let live = deployment.map(|live| live.replicas);
        let template = self.blueprint.as_ref().ok().map(|plan| plan.template_digest.as_str());
        let live_template = deployment.and_then(|live| Some(&*live.template.as_ref()?.digest));
        let shrinking = self.victims.are_pending();
        self.sizer.learning.scaler.record_outcomes(self.outcomes.count(view, self.counters.sum));
        self.sizer.propose(view, Deployed { replicas: live, shrinking, template, live_template })
    }

    pub(crate) fn act(&mut self, view: &View, proposal: &Proposal) -> Outcome {
        let scale = self.sizer.adopt(proposal, view.now);
        let scaled = scale.as_ref().map(|scale| (scale.to > scale.from, proposal.cause));
        self.corruption.observe(view);
        let actions = if self.acting { Vec::new() } else { self.actions(view, proposal.replicas) };
        self.acting |= !actions.is_empty();

        let facts = Facts {
            view,
            proposal,
            url: &self.url,
            blueprint: &self.blueprint,
            children: &self.children,
            corruption: &self.corruption,
            schedules: &self.sizer.schedules,
        };
        let reports = self.reporter.update(&facts, &self.sizer, scale);
        let batches = [(Lane::Actions, actions), (Lane::Reports, reports)]
            .into_iter()
            .filter(|(_, writes)| !writes.is_empty())
            .map(|(lane, writes)| Batch {
                key: self.key.clone(),
                uid: self.uid.clone(),
                lane,
                writes,
            });
        Outcome { batches: batches.collect(), scaled }
    }

    fn actions(&mut self, view: &View, size: u32) -> Vec<Write> {
        let live = self.children.live(ChildKind::Deployment).map(|live| live.replicas);
        let (count, marks) = self.victims.count_now(view, size, live.unwrap_or(size));
        let mut writes = Vec::new();
        if live.is_some_and(|live| live != count) {
            writes.push(Write::Scale { replicas: count });
        }
        if let Ok(blueprint) = &self.blueprint {
            writes.extend(self.children.applies(view, blueprint, count));
        }
        writes.extend(marks);
        writes.extend(self.corruption.eviction(view));
        writes
    }

    pub(crate) fn record(&mut self, receipt: Receipt, now: Moment) {
        let Receipt { batch, results } = receipt;
        if batch.uid != self.uid {
            return;
        }
        if batch.lane == Lane::Reports {
            return self.reporter.record(batch.writes, &results, now);
        }
        self.acting = false;
        for (write, result) in batch.writes.into_iter().zip(results) {
            match write {
                Write::Apply { kind, manifest, .. } => {
                    self.children.record_apply(kind, &manifest, result, now);
                }
                Write::Scale { .. } => self.children.record_scale(result, now),
                Write::Evict { pod } if result.is_ok() => {
                    self.reporter.notify(self.corruption.record_eviction(&pod, now));
                }
                _ => {}
            }
        }
    }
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
