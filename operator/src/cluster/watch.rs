//! Lists and watches, turned into changes to the [`Cluster`].

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DynamicObject, ObjectMeta};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use weir_crds::{
    Autoscaler, GuardedModel, MANAGED_SELECTOR, ModelKey, PAUSED_REPLICAS_ANNOTATION, child_name,
};
use weir_watch::{ObjectName, Update, Watch, is_not_served, scoped};

use super::followers::Followers;
use super::node::cordoned_since;
use super::owners::OwnerIndex;
use super::{Change, Child, ChildKind, Cluster, FailedPod, Hpa, Pod, Unreadable};
use crate::config::Config;
use crate::writes::Owner;

/// An installation that is confined to namespaces may never get the right to list nodes.
const RETRY_NODES: Duration = Duration::from_secs(60);
const PENDING_CHANGES: usize = 1024;

/// Every watch that the operator needs. They end when this is dropped.
pub(crate) struct Watches {
    tasks: JoinSet<()>,
    followers: Followers,
    sender: mpsc::Sender<Message>,
    receiver: mpsc::Receiver<Message>,
    listed: usize,
}

pub(super) enum Message {
    Changed(Box<Change>),
    Followed(ModelKey, u64, Box<Change>),
    /// One watch has delivered its first list.
    Listed,
}

/// What waits for a watch's first list. Models must run where an upgrade has left out the
/// Autoscaler's CRD or its RBAC.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Always,
    IfServed,
    /// As `IfServed`, but no workload of an Autoscaler is scaled without it.
    Hpas,
    /// As `IfServed`, but no eviction is held without it.
    Nodes,
}

impl Watches {
    pub(crate) fn start(client: &Client, config: &Arc<Config>) -> Self {
        let (sender, receiver) = mpsc::channel(PENDING_CHANGES);
        let followers = Followers::new(client.clone(), config.clone(), sender.clone());
        let mut watches = Self { tasks: JoinSet::new(), followers, sender, receiver, listed: 0 };
        if config.namespaces.is_empty() {
            watches.watch_fleets(client, config, None);
        }
        for namespace in &config.namespaces {
            watches.watch_fleets(client, config, Some(namespace));
        }
        if !config.observe_only {
            let nodes = Api::<core::Node>::all(client.clone());
            watches.spawn(nodes, "", Need::Nodes, |(_, name), node| {
                [Change::Node(name, node.and_then(|it| cordoned_since(&it, Timestamp::now())))]
            });
        }
        if let Some(selector) = &config.gateway_selector {
            let pods = Api::<core::Pod>::default_namespaced(client.clone());
            watches.spawn(pods, selector, Need::Always, |(_, name), pod| {
                [Change::Gateway(name, pod.as_ref().and_then(Pod::summarise))]
            });
        }
        watches
    }

    /// Waits for one change and applies it. Safe to cancel.
    pub(crate) async fn advance(&mut self, cluster: &mut Cluster) {
        match self.receiver.recv().await.expect("we hold a sender") {
            Message::Changed(change) => match *change {
                Change::Autoscaler(key, new) => self.followers.update(key, new, cluster),
                change => cluster.apply(change),
            },
            Message::Followed(key, serial, change) => {
                if self.followers.is_current(&key, serial) {
                    cluster.apply(*change);
                }
            }
            Message::Listed => self.listed += 1,
        }
    }

    /// Until then, an object that is missing may only be late.
    pub(crate) fn have_listed(&self) -> bool {
        self.listed == self.tasks.len()
    }

    fn watch_fleets(&mut self, client: &Client, config: &Config, namespace: Option<&str>) {
        let key = |(namespace, name): ObjectName| ModelKey { namespace, name };
        let autoscalers = scoped::<DeserializeGuard<Autoscaler>>(client, namespace);
        self.spawn(autoscalers, "", Need::IfServed, move |name, guarded| {
            let key = key(name);
            [
                Change::Unreadable(
                    Owner::Autoscaler,
                    key.clone(),
                    unreadable(guarded.as_ref().map(|it| &it.0)),
                ),
                Change::Autoscaler(key, guarded.and_then(|it| usable(it.0))),
            ]
        });
        if config.observe_only {
            return;
        }
        let hpas = scoped::<HorizontalPodAutoscaler>(client, namespace);
        self.spawn(hpas, "", Need::Hpas, move |name, hpa| {
            [Change::Hpa(key(name), hpa.and_then(Hpa::summarise))]
        });

        let models = scoped::<GuardedModel>(client, namespace);
        self.spawn(models, "", Need::Always, move |name, guarded| {
            let key = key(name);
            [
                Change::Unreadable(
                    Owner::Model,
                    key.clone(),
                    unreadable(guarded.as_ref().map(|it| &it.0)),
                ),
                Change::Model(key, guarded.and_then(|it| usable(it.0))),
            ]
        });

        let pods = scoped::<core::Pod>(client, namespace);
        let mut owners = OwnerIndex::new(ModelKey::of_labelled);
        self.spawn(pods, MANAGED_SELECTOR, Need::Always, move |name, pod| {
            owners.update(&name, pod).map(move |(key, pod)| {
                let name = name.1.clone();
                match pod.as_ref().and_then(FailedPod::summarise) {
                    Some(failed) => Change::FailedPod(key, name, failed),
                    None => {
                        let pod = pod.and_then(|it| Pod::summarise_replica(&it, Timestamp::now()));
                        Change::Pod(key, name, pod)
                    }
                }
            })
        });

        for kind in ChildKind::ALL {
            let children: Api<DynamicObject> = match namespace {
                Some(name) => Api::namespaced_with(client.clone(), name, &kind.resource()),
                None => Api::all_with(client.clone(), &kind.resource()),
            };
            let mut owners = OwnerIndex::new(parent_key);
            self.spawn(children, MANAGED_SELECTOR, Need::Always, move |name, child| {
                let change = move |(key, child): (_, Option<_>)| {
                    Change::Child(key, kind, child.map(Child::summarise))
                };
                owners.update(&name, child).map(change)
            });
        }
    }

    fn spawn<K, Changes>(
        &mut self,
        api: Api<K>,
        selector: &str,
        need: Need,
        mut changes: impl FnMut(ObjectName, Option<K>) -> Changes + Send + 'static,
    ) where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        Changes: IntoIterator<Item = Change, IntoIter: Send>,
    {
        let url = api.resource_url().to_owned();
        let mut watch = Watch::new(api, watcher::Config::default().labels(selector));
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            // The receiver goes only when the operator ends.
            let send = async |message| _ = sender.send(message).await;
            if need == Need::Hpas {
                send(Message::Changed(Change::HpasListed(false).into())).await;
            }
            let (mut awaited, mut listed) = (Some(Message::Listed), false);
            loop {
                match watch.next().await {
                    Update::Changed(name, object) => {
                        let changes = changes(name, object).into_iter();
                        for change in changes {
                            send(Message::Changed(change.into())).await;
                        }
                    }
                    Update::Listed => {
                        if let Some(change) = need.first_list().filter(|_| !listed) {
                            send(Message::Changed(change.into())).await;
                        }
                        listed = true;
                        if let Some(message) = awaited.take() {
                            send(message).await;
                        }
                    }
                    Update::Failed(error) => {
                        let is_optional = need != Need::Always && is_not_served(&error);
                        if !is_optional || awaited.is_some() || listed {
                            tracing::warn!("cannot watch {url}: {error}{}", remedy(&error));
                        }
                        if let Some(message) = awaited.take_if(|_| is_optional) {
                            send(message).await;
                        }
                        if is_optional && need == Need::Nodes && !listed {
                            tokio::time::sleep(RETRY_NODES).await;
                        }
                    }
                }
            }
        });
    }
}

impl Need {
    fn first_list(self) -> Option<Change> {
        match self {
            Self::Hpas => Some(Change::HpasListed(true)),
            Self::Nodes => Some(Change::NodesListed),
            Self::Always | Self::IfServed => None,
        }
    }
}

fn remedy(error: &watcher::Error) -> &'static str {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            "; if its CRD is missing, install the chart with crds.install=true"
        }
        _ => "",
    }
}

/// A copy of a child keeps the labels, but not the name.
fn parent_key(object: &ObjectMeta) -> Option<ModelKey> {
    ModelKey::of_labelled(object).filter(|key| object.name == Some(child_name(&key.name)))
}

fn unreadable<K>(object: Option<&Result<K, InvalidObject>>) -> Option<Unreadable> {
    let InvalidObject { error, metadata } = object?.as_ref().err()?;
    Some(Unreadable { uid: metadata.uid.clone()?, error: error.clone() })
}

fn usable<K: Resource<DynamicType = ()>>(object: Result<K, InvalidObject>) -> Option<Box<K>> {
    let mut object = object
        .inspect_err(|invalid| {
            let (namespace, model) = (&invalid.metadata.namespace, &invalid.metadata.name);
            let kind = K::kind(&());
            tracing::error!(namespace, model, "leaving an unreadable {kind} alone: {invalid}");
        })
        .ok()?;
    object.meta_mut().managed_fields = None;
    object.annotations_mut().retain(|key, _| key == PAUSED_REPLICAS_ANNOTATION);
    // Under foreground deletion a Model outlives its children, which must stay deleted.
    object.meta().deletion_timestamp.is_none().then(|| Box::new(object))
}

#[cfg(test)]
mod tests {
    use axum::http::{StatusCode, Uri};
    use axum::{Json, Router};
    use clap::Parser;
    use serde_json::json;

    use super::*;

    /// A fake API server with one Model, as after an upgrade that left out a CRD or its RBAC.
    fn refusing(plurals: &'static [&str], code: StatusCode) -> Client {
        let answer = move |uri: Uri| async move {
            let plural = uri.path().rsplit('/').next().unwrap();
            if plurals.contains(&plural) {
                return (code, Json(json!({"status": "Failure", "code": code.as_u16()})));
            }
            if uri.query().is_some_and(|query| query.contains("watch=true")) {
                std::future::pending::<()>().await;
            }
            let model = json!({"apiVersion": "weir.dev/v1alpha1", "kind": "Model",
                "metadata": {"namespace": "team", "name": "m"}, "spec": {"source": "hf://a/b"}});
            let items = Vec::from_iter((plural == "models").then_some(model));
            let list = json!({"apiVersion": "v1", "kind": "List",
                "metadata": {"resourceVersion": "1"}, "items": items});
            (StatusCode::OK, Json(list))
        };
        Client::new(Router::<()>::new().fallback(answer), "weir-system")
    }

    #[tokio::test]
    async fn models_are_listed_while_autoscalers_or_nodes_are_missing_or_forbidden() {
        let config = Arc::new(crate::Args::parse_from(["weir-operator"]).config);
        for (client, knows_both) in [
            (refusing(&["autoscalers"], StatusCode::NOT_FOUND), true),
            (
                refusing(
                    &["autoscalers", "horizontalpodautoscalers", "nodes"],
                    StatusCode::FORBIDDEN,
                ),
                false,
            ),
        ] {
            let (mut watches, mut cluster) = (Watches::start(&client, &config), Cluster::default());
            while !watches.have_listed() {
                let news =
                    tokio::time::timeout(Duration::from_secs(60), watches.advance(&mut cluster));
                news.await.expect("the operator waits for a list that is refused");
            }
            assert!(cluster.model(&ModelKey::new("team", "m")).is_some());
            assert_eq!((cluster.knows_hpas(), cluster.knows_nodes), (knows_both, knows_both));
        }
    }
}
