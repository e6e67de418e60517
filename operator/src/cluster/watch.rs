//! Lists and watches, turned into changes to the [`Cluster`].

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DynamicObject, ObjectMeta};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use weir_crds::{
    Autoscaler, GuardedModel, MANAGED_SELECTOR, ModelKey, PAUSED_REPLICAS_ANNOTATION, child_name,
};

use super::filing::{Filing, own_key};
use super::followers::Followers;
use super::{Change, Child, ChildKind, Cluster, Hpa, Pod};
use crate::config::Config;

/// Short and constant: scaling waits for every watch that the API server dropped.
pub(super) const RETRY: Duration = Duration::from_secs(2);
/// A page is held whole while it is summarised, which makes it our peak of memory.
pub(super) const PAGE_SIZE: u32 = 200;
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
    Rivals,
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
        if let Some(selector) = &config.gateway_selector {
            let pods = Api::<core::Pod>::default_namespaced(client.clone());
            watches.spawn(pods, selector, Need::Always, own_key, |_, name, pod| {
                Change::Gateway(name, pod.as_ref().and_then(Pod::summarise))
            });
        }
        watches
    }

    /// Waits for one piece of news and files it. Safe to cancel.
    pub(crate) async fn advance(&mut self, cluster: &mut Cluster) {
        match self.receiver.recv().await.expect("we hold a sender") {
            Message::Changed(change) => match *change {
                Change::Autoscaler(key, new) => self.followers.file(key, new, cluster),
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
        let autoscalers = scoped::<DeserializeGuard<Autoscaler>>(client, namespace);
        self.spawn(autoscalers, "", Need::IfServed, own_key, |key, _, autoscaler| {
            Change::Autoscaler(key, autoscaler.and_then(|guarded| usable(guarded.0)))
        });
        if config.observe_only {
            return;
        }
        let hpas = scoped::<HorizontalPodAutoscaler>(client, namespace);
        self.spawn(hpas, "", Need::Rivals, own_key, |key, _, hpa| {
            Change::Hpa(key, hpa.and_then(Hpa::summarise))
        });

        let models = scoped::<GuardedModel>(client, namespace);
        self.spawn(models, "", Need::Always, own_key, |key, _, model| {
            Change::Model(key, model.and_then(|guarded| usable(guarded.0)))
        });

        let pods = scoped::<core::Pod>(client, namespace);
        self.spawn(
            pods,
            MANAGED_SELECTOR,
            Need::Always,
            ModelKey::of_labelled,
            |key, name, pod| Change::Pod(key, name, pod.as_ref().and_then(Pod::summarise)),
        );

        for kind in ChildKind::ALL {
            let children: Api<DynamicObject> = match namespace {
                Some(name) => Api::namespaced_with(client.clone(), name, &kind.resource()),
                None => Api::all_with(client.clone(), &kind.resource()),
            };
            self.spawn(
                children,
                MANAGED_SELECTOR,
                Need::Always,
                parent_key,
                move |key, _, child| Change::Child(key, kind, child.map(Child::summarise)),
            );
        }
    }

    fn spawn<K>(
        &mut self,
        api: Api<K>,
        selector: &str,
        need: Need,
        key_of: fn(&ObjectMeta) -> Option<ModelKey>,
        change: impl Fn(ModelKey, String, Option<K>) -> Change + Send + 'static,
    ) where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let url = api.resource_url().to_owned();
        let config = watcher::Config::default().labels(selector).page_size(PAGE_SIZE);
        let mut events = watcher(api, config).boxed();
        let mut filing = Filing::new(key_of);
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            // The receiver goes only when the operator ends.
            let send = |message| sender.send(message).map(drop);
            if need == Need::Rivals {
                send(Message::Changed(Change::HpasListed(false).into())).await;
            }
            let (mut awaited, mut listed) = (Some(Message::Listed), false);
            while let Some(event) = events.next().await {
                let event = match event {
                    Ok(event) => event,
                    Err(error) => {
                        let is_optional = need != Need::Always && is_not_served(&error);
                        if !is_optional || awaited.is_some() || listed {
                            tracing::warn!("cannot watch {url}: {error}{}", remedy(&error));
                        }
                        if let Some(message) = awaited.take_if(|_| is_optional) {
                            send(message).await;
                        }
                        tokio::time::sleep(RETRY).await;
                        continue;
                    }
                };
                let first_list = !listed && matches!(event, Event::InitDone);
                for (key, name, object) in filing.file(event) {
                    send(Message::Changed(change(key, name, object).into())).await;
                }
                if first_list {
                    listed = true;
                    if need == Need::Rivals {
                        send(Message::Changed(Change::HpasListed(true).into())).await;
                    }
                    if let Some(message) = awaited.take() {
                        send(message).await;
                    }
                }
            }
        });
    }
}

fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

fn is_not_served(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status))
        if [403, 404].contains(&status.code))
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
    async fn models_are_listed_while_autoscalers_are_missing_or_forbidden() {
        let config = Arc::new(crate::Args::parse_from(["weir-operator"]).config);
        for (client, knows_hpas) in [
            (refusing(&["autoscalers"], StatusCode::NOT_FOUND), true),
            (refusing(&["autoscalers", "horizontalpodautoscalers"], StatusCode::FORBIDDEN), false),
        ] {
            let (mut watches, mut cluster) = (Watches::start(&client, &config), Cluster::default());
            while !watches.have_listed() {
                let news =
                    tokio::time::timeout(Duration::from_secs(60), watches.advance(&mut cluster));
                news.await.expect("the operator waits for a list that is refused");
            }
            assert!(cluster.model(&ModelKey::new("team", "m")).is_some());
            assert_eq!(cluster.knows_hpas(), knows_hpas);
        }
    }
}
