//! Joins Models and Autoscalers with their ready pods, and tells the directory what changed.

use std::collections::{HashMap, HashSet};

use weir_crds::{
    Autoscaler, Model, ModelKey, ModelStatus, Objective, Scalable, Source, name_owners,
};
use weir_queue::Endpoint;
use weir_watch::ObjectName;

use super::change::{Change, ServingPod};
use super::fronted::{AutoscalerPods, Selection};
use crate::directory::{Directory, Listing};

pub(super) struct Index {
    models: HashMap<ModelKey, Box<Model>>,
    pods: HashMap<ObjectName, ServingPod>,
    autoscalers: HashMap<ModelKey, Box<Autoscaler>>,
    pub(super) fronted: AutoscalerPods,
    lists_awaited: usize,
    /// The Models that have come, gone, or changed their replicas since `publish`.
    stale_models: HashSet<ModelKey>,
    /// Those whose `QueueSettings` have changed.
    stale_settings: HashSet<ModelKey>,
    stale_names: bool,
}

impl Index {
    pub(super) fn new(lists_awaited: usize) -> Self {
        Self {
            models: HashMap::new(),
            pods: HashMap::new(),
            autoscalers: HashMap::new(),
            fronted: AutoscalerPods::default(),
            lists_awaited,
            stale_models: HashSet::new(),
            stale_settings: HashSet::new(),
            stale_names: true,
        }
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::Model(key, new) => self.edit(&key, |index| put(&mut index.models, &key, new)),
            Change::Autoscaler(key, new) => self.edit(&key, |index| {
                if index.fronted.select(&key, new.as_deref().and_then(Selection::of)) {
                    index.stale_models.insert(key.clone());
                }
                put(&mut index.autoscalers, &key, new);
            }),
            Change::AutoscalerPod { key, serial, name, pod } => {
                if self.fronted.put(&key, serial, name, pod.map(|pod| *pod)) {
                    self.stale_models.insert(key);
                }
            }
            Change::Pod(name, new) => {
                let old = self.pods.remove(&name);
                if old != new {
                    self.stale_models.extend(old.iter().chain(&new).map(|pod| pod.model.clone()));
                }
                self.pods.extend(new.map(|pod| (name, pod)));
            }
            Change::Listed => self.lists_awaited -= 1,
            Change::Nothing => {}
        }
    }

    /// Most changes are gauges in the status, which move no route.
    fn edit(&mut self, key: &ModelKey, edit: impl FnOnce(&mut Self)) {
        let state = |index: &Self| index.routed(key).map(|it| (claim(it), QueueSettings::of(it)));
        let (old_claim, old_settings) = state(self).unzip();
        edit(self);
        let (claim, settings) = state(self).unzip();
        if old_claim != claim {
            self.stale_names = true;
            self.stale_models.insert(key.clone());
        }
        if old_settings != settings {
            self.stale_settings.insert(key.clone());
        }
    }

    /// The Model or the Autoscaler that has this name, if requests may go to it.
    fn routed(&self, key: &ModelKey) -> Option<Scalable<'_>> {
        let (model, autoscaler) = (self.models.get(key), self.autoscalers.get(key));
        let holder = Scalable::holder(model.map(Box::as_ref), autoscaler.map(Box::as_ref));
        holder.filter(|holder| matches!(holder, Scalable::Model(_)) || self.fronted.has(key))
    }

    pub(super) fn publish(&mut self, directory: &Directory) {
        if self.lists_awaited > 0 {
            return;
        }
        self.publish_settings(directory);
        if !self.stale_models.is_empty() {
            self.publish_replicas(directory);
        }
        if std::mem::take(&mut self.stale_names) {
            self.publish_names(directory);
        }
    }

    fn publish_settings(&mut self, directory: &Directory) {
        for key in std::mem::take(&mut self.stale_settings) {
            let Some(model) = self.routed(&key) else { continue };
            let QueueSettings { objective, prefill_token_seconds, is_rolling_out } =
                QueueSettings::of(model);
            let queue = directory.open(&key);
            queue.set_rolling_out(is_rolling_out);
            queue.update(|pool| {
                pool.set_objective(objective);
                pool.set_prefill_token_seconds(prefill_token_seconds);
            });
        }
    }

    fn publish_replicas(&mut self, directory: &Directory) {
        let mut fleets: HashMap<_, _> =
            self.stale_models.drain().map(|key| (key, vec![])).collect();
        for pod in self.pods.values() {
            if let Some(fleet) = fleets.get_mut(&pod.model) {
                fleet.push(pod);
            }
        }
        for (key, pods) in fleets {
            let routed = self.routed(&key);
            let is_scraped = matches!(routed, Some(Scalable::Autoscaler(_)));
            let fronted = || self.fronted.pods(&key).filter(|_| is_scraped);
            directory.scrapers.set(&key, fronted().map(|pod| &pod.target));
            let (kind, pods): (_, Vec<_>) = match routed {
                Some(Scalable::Model(model)) => {
                    let each = pods.iter().map(|pod| (pod.engine, pod.sidecar, pod.is_draining));
                    (Some(model.spec.engine.kind), each.collect())
                }
                Some(Scalable::Autoscaler(autoscaler)) => {
                    let each =
                        fronted().map(|it| (it.target.address, it.target.address, it.is_draining));
                    (autoscaler.spec.engine.kind, each.collect())
                }
                None => {
                    directory.close(&key);
                    continue;
                }
            };
            let admits = kind.is_some_and(|kind| kind.engine().admits());
            let ready = pods.iter().filter(|(.., is_draining)| !is_draining);
            let ready: Vec<_> =
                ready.map(|&(engine, sidecar, _)| Endpoint { engine, sidecar, admits }).collect();
            directory
                .open(&key)
                .set_replicas(&ready, pods.iter().map(|(engine, ..)| *engine).collect());
        }
    }

    fn publish_names(&self, directory: &Directory) {
        let keys = self.models.keys().chain(self.autoscalers.keys());
        let owners = name_owners(keys.filter_map(|key| self.routed(key)));
        let listing = |name: &str, owner: Scalable| Listing {
            root: owner.model().and_then(root),
            parent: owner.model().and_then(|model| parent(model, name)),
            queue: directory.open(&owner.key()),
            created: owner.metadata().creation_timestamp.as_ref().map_or(0, |it| it.0.as_second()),
        };
        let names = owners.into_iter().map(|(name, owner)| (name.to_owned(), listing(name, owner)));
        directory.set_names(names.collect());
    }
}

/// The repository on the hub, by which clients find the tokenizer.
fn root(model: &Model) -> Option<String> {
    match model.spec.source.parse().ok()? {
        Source::Hub { repository, .. } => Some(repository),
        Source::Volume { .. } | Source::File { .. } => None,
    }
}

fn parent(model: &Model, name: &str) -> Option<String> {
    let served = model.served_names();
    served.first().filter(|_| served.iter().all(|served| served != name)).cloned()
}

/// All that decides the order of a Model's queue, and how its answers are judged.
#[derive(PartialEq)]
struct QueueSettings {
    objective: Option<weir_metrics::Objective>,
    prefill_token_seconds: Option<f64>,
    /// Some pods may not know all of its names yet.
    is_rolling_out: bool,
}

impl QueueSettings {
    fn of(model: Scalable) -> Self {
        Self {
            objective: model.objective().map(Objective::get),
            prefill_token_seconds: model.status().and_then(ModelStatus::prefill_token_seconds),
            is_rolling_out: model.status().is_some_and(|status| {
                status.observed_generation < model.metadata().generation
                    || status.updated_replicas < status.replicas
            }),
        }
    }
}

/// All that decides which names a fleet answers to.
fn claim(fleet: Scalable) -> impl PartialEq + use<> {
    let granted = fleet.status().map(|status| status.served_names.clone());
    let asked: Vec<_> = fleet.routed_names().cloned().collect();
    let source = fleet.model().map(|model| (model.spec.source.clone(), model.served_names().len()));
    (source, asked, granted, fleet.metadata().creation_timestamp.clone())
}

fn put<T>(map: &mut HashMap<ModelKey, T>, key: &ModelKey, new: Option<T>) {
    map.remove(key);
    map.extend(new.map(|value| (key.clone(), value)));
}
