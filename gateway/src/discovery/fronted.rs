//! The pods of the Autoscalers that have served names.
//!
//! The gateway cannot read workloads. The operator does, and puts a selector and names in an
//! Autoscaler's status only if the workload permits it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_crds::{Autoscaler, ModelKey, ScaleTargetRef, ScrapedEngine};
use weir_scrape::Target;
use weir_watch::ObjectName;

use super::change::{Change, drains};
use super::follow;

/// All that decides which pods are an Autoscaler's, and where they listen.
#[derive(Clone, PartialEq)]
pub(super) struct Selection {
    selector: String,
    workload: ScaleTargetRef,
    engine: ScrapedEngine,
}

impl Selection {
    pub(super) fn of(Autoscaler { spec, status, .. }: &Autoscaler) -> Option<Self> {
        let selector = status.as_ref()?.selector.clone().filter(|text| !text.is_empty())?;
        let (workload, engine) = (spec.scale_target_ref.clone(), spec.engine.clone());
        (!spec.served_names.is_empty()).then_some(Self { selector, workload, engine })
    }

    fn serving(&self, pod: &Pod) -> Option<AutoscalerPod> {
        let is_draining = drains(pod).filter(|_| self.workload.may_own(&pod.metadata))?;
        Some(AutoscalerPod { target: Target::of(pod, &self.engine).ok()??, is_draining })
    }
}

/// A pod that is Ready, or that finishes its requests.
#[derive(PartialEq)]
pub(super) struct AutoscalerPod {
    pub(super) target: Target,
    pub(super) is_draining: bool,
}

#[derive(Default)]
pub(super) struct AutoscalerPods {
    fleets: HashMap<ModelKey, Fleet>,
    /// Those whose watch has yet to start.
    unwatched: Vec<ModelKey>,
    serial: u64,
}

struct Fleet {
    selection: Selection,
    /// Tells the news of its watch from that of an earlier one.
    serial: u64,
    pods: HashMap<String, AutoscalerPod>,
    watch: Option<AbortOnDropHandle<()>>,
}

impl AutoscalerPods {
    /// Returns whether that changed anything.
    pub(super) fn select(&mut self, key: &ModelKey, selection: Option<Selection>) -> bool {
        if self.fleets.get(key).map(|fleet| &fleet.selection) == selection.as_ref() {
            return false;
        }
        self.fleets.remove(key);
        if let Some(selection) = selection {
            self.serial += 1;
            let fleet = Fleet { selection, serial: self.serial, pods: HashMap::new(), watch: None };
            self.fleets.insert(key.clone(), fleet);
            self.unwatched.push(key.clone());
        }
        true
    }

    pub(super) fn watch(&mut self, client: &Client, sender: &mpsc::Sender<Change>) {
        for key in self.unwatched.drain(..) {
            let Some(fleet) = self.fleets.get_mut(&key).filter(|it| it.watch.is_none()) else {
                continue;
            };
            let (selection, serial) = (fleet.selection.clone(), fleet.serial);
            let pods = Api::namespaced(client.clone(), &key.namespace);
            let config = watcher::Config::default().labels(&selection.selector);
            let change = move |(_, name): ObjectName, pod: Option<Pod>| {
                let pod = pod.and_then(|pod| selection.serving(&pod)).map(Box::new);
                Change::AutoscalerPod { key: key.clone(), serial, name, pod }
            };
            let task = tokio::spawn(follow(pods, config, change, None, sender.clone()));
            fleet.watch = Some(AbortOnDropHandle::new(task));
        }
    }

    /// Returns whether that changed anything.
    pub(super) fn put(
        &mut self,
        key: &ModelKey,
        serial: u64,
        name: String,
        pod: Option<AutoscalerPod>,
    ) -> bool {
        let Some(fleet) = self.fleets.get_mut(key).filter(|fleet| fleet.serial == serial) else {
            return false;
        };
        let changed = fleet.pods.remove(&name) != pod;
        fleet.pods.extend(pod.map(|pod| (name, pod)));
        changed
    }

    pub(super) fn has(&self, key: &ModelKey) -> bool {
        self.fleets.contains_key(key)
    }

    pub(super) fn pods(&self, key: &ModelKey) -> impl Iterator<Item = &AutoscalerPod> {
        self.fleets.get(key).into_iter().flat_map(|fleet| fleet.pods.values())
    }
}
