//! The part of the cluster that Weir scales, indexed by Model or Autoscaler and cut down to what
//! decisions need.

mod child;
mod crash_log;
mod follow;
mod followers;
mod node;
mod owners;
mod pod;
mod target;
mod user_pod;
mod watch;

use std::collections::BTreeMap;

use jiff::Timestamp;
use weir_crds::{Autoscaler, Model, ModelKey, Scalable};

use crate::writes::Owner;
pub(crate) use child::{Child, ChildKind};
pub(crate) use pod::{DELETION_COST_ANNOTATION, FailedPod, Phase, Pod, UnreadyContainer};
pub(crate) use target::{Hpa, Target, TargetFault, Tracked};
pub(crate) use user_pod::{PreStop, UserPod};
pub(crate) use watch::Watches;

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) entries: BTreeMap<ModelKey, Entry>,
    pub(crate) autoscalers: BTreeMap<ModelKey, Tracked>,
    pub(crate) hpas: BTreeMap<ModelKey, Hpa>,
    /// The watches of HPAs that have yet to deliver a list.
    unlisted_hpas: usize,
    pub(crate) gateways: BTreeMap<String, Pod>,
    /// Since when each cordoned node has been.
    pub(crate) cordoned: BTreeMap<String, Timestamp>,
    /// The operator has been allowed to list nodes.
    pub(crate) knows_nodes: bool,
    pub(crate) unreadable: BTreeMap<(Owner, ModelKey), Unreadable>,
}

/// A Model or an Autoscaler that the API server accepts, and that we cannot parse.
pub(crate) struct Unreadable {
    pub(crate) uid: String,
    pub(crate) error: String,
}

/// Everything that has one Model's name. Pods outlive their Model while they drain.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) model: Option<Box<Model>>,
    pub(crate) pods: BTreeMap<String, Pod>,
    /// Pods that their node refused or evicted, which Kubernetes keeps for a while.
    pub(crate) failed_pods: BTreeMap<String, FailedPod>,
    pub(crate) children: [Option<Child>; ChildKind::ALL.len()],
}

/// An object's new state, or `None` for one that is gone.
pub(crate) enum Change {
    Model(ModelKey, Option<Box<Model>>),
    Unreadable(Owner, ModelKey, Option<Unreadable>),
    Child(ModelKey, ChildKind, Option<Child>),
    Pod(ModelKey, String, Option<Pod>),
    FailedPod(ModelKey, String, FailedPod),
    Gateway(String, Option<Pod>),
    /// Since when a node has been cordoned, if it is.
    Node(String, Option<Timestamp>),
    NodesListed,
    Autoscaler(ModelKey, Option<Box<Autoscaler>>),
    Target(ModelKey, Result<Target, TargetFault>),
    TargetPod(ModelKey, String, Option<Pod>),
    Hpa(ModelKey, Option<Hpa>),
    /// A watch of HPAs has started, or has delivered its first list.
    HpasListed(bool),
}

impl Cluster {
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Model(key, model) => self.edit(key, |entry| entry.model = model),
            Change::Unreadable(owner, key, it) => put(&mut self.unreadable, (owner, key), it),
            Change::Child(key, kind, child) => {
                self.edit(key, |entry| entry.children[kind as usize] = child);
            }
            Change::Pod(key, name, mut pod) => self.edit(key, |entry| {
                let earlier = entry.pods.get(&name).and_then(|it| it.unready_container.as_ref());
                let unready = pod.as_mut().and_then(|it| it.unready_container.as_mut());
                if let Some((earlier, unready)) = earlier.zip(unready) {
                    unready.since = earlier.since;
                }
                entry.failed_pods.remove(&name);
                put(&mut entry.pods, name, pod);
            }),
            Change::FailedPod(key, name, pod) => self.edit(key, |entry| {
                entry.pods.remove(&name);
                entry.failed_pods.insert(name, pod);
            }),
            Change::Node(name, since) => {
                let earlier = self.cordoned.get(&name).copied();
                put(&mut self.cordoned, name, since.map(|it| it.min(earlier.unwrap_or(it))));
            }
            Change::NodesListed => self.knows_nodes = true,
            Change::Gateway(name, pod) => put(&mut self.gateways, name, pod),
            Change::Autoscaler(key, new) => match (self.autoscalers.get_mut(&key), new) {
                (Some(old), Some(new)) if old.follows_the_same(&new) => old.autoscaler = new,
                (_, new) => put(&mut self.autoscalers, key, new.map(Tracked::new)),
            },
            Change::Target(key, target) => {
                let Some(tracked) = self.autoscalers.get_mut(&key) else { return };
                if target.is_err() {
                    tracked.pods.clear();
                }
                tracked.target = Some(target);
            }
            Change::TargetPod(key, name, pod) => {
                let Some(tracked) = self.autoscalers.get_mut(&key) else { return };
                put(&mut tracked.pods, name, pod);
            }
            Change::Hpa(key, hpa) => put(&mut self.hpas, key, hpa),
            Change::HpasListed(true) => self.unlisted_hpas -= 1,
            Change::HpasListed(false) => self.unlisted_hpas += 1,
        }
    }

    pub(crate) fn model(&self, key: &ModelKey) -> Option<&Model> {
        self.entries.get(key)?.model.as_deref()
    }

    /// The Model or the Autoscaler that has this name.
    pub(crate) fn holder(&self, key: &ModelKey) -> Option<Scalable<'_>> {
        Scalable::holder(self.model(key), self.autoscalers.get(key).map(|it| &*it.autoscaler))
    }

    /// Every Model and Autoscaler that has its name, with its pods.
    pub(crate) fn fleets(
        &self,
    ) -> impl Iterator<Item = (&ModelKey, Scalable<'_>, &BTreeMap<String, Pod>)> {
        let models = self.entries.iter().filter_map(|(key, entry)| {
            Some((key, Scalable::Model(entry.model.as_deref()?), &entry.pods))
        });
        let autoscalers = (self.autoscalers.iter())
            .map(|(key, tracked)| (key, Scalable::Autoscaler(&tracked.autoscaler), &tracked.pods));
        let all = models.chain(autoscalers);
        all.filter(|(key, it, _)| self.holder(key).is_some_and(|holder| holder.is(*it)))
    }

    pub(crate) fn knows_hpas(&self) -> bool {
        self.unlisted_hpas == 0
    }

    pub(crate) fn knows_targets(&self) -> bool {
        self.autoscalers.values().all(|tracked| tracked.target.is_some())
    }

    /// The pods of Autoscalers that may be scraped, and where.
    pub(crate) fn scrape_targets(&self) -> impl Iterator<Item = (&Pod, &weir_scrape::Target)> {
        let allowed = self.autoscalers.iter().filter(|(key, tracked)| {
            tracked.may_scrape() && matches!(self.holder(key), Some(Scalable::Autoscaler(_)))
        });
        let pods = allowed.flat_map(|(_, tracked)| tracked.pods.values());
        pods.filter_map(|pod| Some((pod, pod.user.as_ref()?.scrape.as_ref().ok()?.as_ref()?)))
    }

    /// The pods of the Models that exist.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = &Pod> {
        let entries = self.entries.values().filter(|entry| entry.model.is_some());
        entries.flat_map(|entry| entry.pods.values())
    }

    fn edit(&mut self, key: ModelKey, edit: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(key.clone()).or_default();
        edit(entry);
        let childless = entry.children.iter().all(Option::is_none);
        if entry.model.is_none()
            && entry.pods.is_empty()
            && entry.failed_pods.is_empty()
            && childless
        {
            self.entries.remove(&key);
        }
    }
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
