//! Joins Models with their ready pods, and tells the directory what changed.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use weir_crds::{
    ENGINE_CONTAINER, ENGINE_PORT, GuardedModel, Model, ModelKey, ModelStatus, Objective,
    SIDECAR_CONTAINER, SIDECAR_PORT, Source, served_name_owners,
};
use weir_queue::Endpoint;

use crate::directory::{Directory, Listing};

/// A namespace and a name.
pub(super) type ObjectName = (String, String);

pub(super) enum Change {
    Model(ModelKey, Option<Box<Model>>),
    Pod(ObjectName, Option<ServingPod>),
    /// One watch has delivered its first whole list.
    Listed,
    Nothing,
}

/// A pod that is Ready, or that finishes its requests.
#[derive(Clone, PartialEq)]
pub(super) struct ServingPod {
    model: ModelKey,
    engine: SocketAddr,
    sidecar: SocketAddr,
    is_draining: bool,
}

impl Change {
    pub(super) fn model(name: ObjectName, model: Option<GuardedModel>) -> Self {
        let key = ModelKey::new(name.0, name.1);
        match model {
            None => Self::Model(key, None),
            Some(GuardedModel(Ok(mut model))) => {
                model.metadata.managed_fields = None;
                Self::Model(key, Some(Box::new(model)))
            }
            Some(GuardedModel(Err(error))) => {
                tracing::warn!(model = %key, %error, "cannot read a Model; its routes stay as they were");
                Self::Nothing
            }
        }
    }

    pub(super) fn pod(name: ObjectName, pod: Option<Pod>) -> Self {
        Self::Pod(name, pod.as_ref().and_then(ServingPod::of))
    }
}

impl ServingPod {
    fn of(pod: &Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        let is_draining = pod.metadata.deletion_timestamp.is_some();
        if !ready && !is_draining {
            return None;
        }
        let ip: IpAddr = status.pod_ip.as_ref()?.parse().ok()?;
        Some(Self {
            model: ModelKey::of_labelled(&pod.metadata)?,
            engine: (ip, port(spec, ENGINE_CONTAINER, "http").unwrap_or(ENGINE_PORT)).into(),
            sidecar: (ip, port(spec, SIDECAR_CONTAINER, "metrics").unwrap_or(SIDECAR_PORT)).into(),
            is_draining,
        })
    }
}

fn port(spec: &PodSpec, container: &str, name: &str) -> Option<u16> {
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let ports = containers.find(|candidate| candidate.name == container)?.ports.as_ref()?;
    ports.iter().find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
}

pub(super) struct Index {
    models: HashMap<ModelKey, Box<Model>>,
    pods: HashMap<ObjectName, ServingPod>,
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
            lists_awaited,
            stale_models: HashSet::new(),
            stale_settings: HashSet::new(),
            stale_names: true,
        }
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::Model(key, new) => {
                // Most changes are gauges in the status, which move no route.
                let old = self.models.remove(&key);
                if old.as_deref().map(claim) != new.as_deref().map(claim) {
                    self.stale_names = true;
                    self.stale_models.insert(key.clone());
                }
                if old.as_deref().map(QueueSettings::of) != new.as_deref().map(QueueSettings::of) {
                    self.stale_settings.insert(key.clone());
                }
                self.models.extend(new.map(|model| (key, model)));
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
        for key in self.stale_settings.drain() {
            let Some(model) = self.models.get(&key) else { continue };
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
            let Some(model) = self.models.get(&key) else {
                directory.close(&key);
                continue;
            };
            let admits = model.spec.engine.kind.engine().admits();
            let endpoint =
                |pod: &&ServingPod| Endpoint { engine: pod.engine, sidecar: pod.sidecar, admits };
            let ready: Vec<_> = pods.iter().filter(|pod| !pod.is_draining).map(endpoint).collect();
            directory.open(&key).set_replicas(&ready, pods.iter().map(|pod| pod.engine).collect());
        }
    }

    fn publish_names(&self, directory: &Directory) {
        let owners = served_name_owners(self.models.values().map(Box::as_ref));
        let listing = |name: &str, model: &Model| Listing {
            root: root(model),
            parent: parent(model, name),
            queue: directory.open(&model.key()),
            created: model
                .metadata
                .creation_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second()),
        };
        let names = owners.into_iter().map(|(name, model)| (name.to_owned(), listing(name, model)));
        directory.set_names(names.collect());
    }
}

/// The repository on the hub, by which clients find the tokenizer.
fn root(model: &Model) -> Option<String> {
    match model.spec.source.parse().ok()? {
        Source::Hub { repository, .. } => Some(repository),
        Source::Volume { .. } => None,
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
    fn of(model: &Model) -> Self {
        Self {
            objective: model.objective().map(Objective::get),
            prefill_token_seconds: model
                .status
                .as_ref()
                .and_then(ModelStatus::prefill_token_seconds),
            is_rolling_out: model.status.as_ref().is_some_and(|status| {
                status.observed_generation < model.metadata.generation
                    || status.updated_replicas < status.replicas
            }),
        }
    }
}

/// All that decides which names a Model answers to.
fn claim(model: &Model) -> impl PartialEq {
    let granted = model.status.as_ref().map(|status| &status.served_names);
    let names = (model.served_names(), &model.spec.adapter_names);
    (names, granted, &model.metadata.creation_timestamp, &model.spec.source)
}
