//! Follows Models, Autoscalers and their pods in Kubernetes. While the API server is away, the
//! gateway routes by what it last saw.

mod change;
mod fronted;
mod index;
mod scrapers;

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use weir_crds::MANAGED_SELECTOR;

use crate::directory::Directory;
use change::{Change, ObjectName};
use index::Index;
pub(crate) use scrapers::Scrapers;

/// Fixed, because a growing pause would leave the routes stale long after an outage.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Objects are large and only a few fields are kept, so small pages keep the peak low.
const PAGE_SIZE: u32 = 200;
const BATCH_SIZE: usize = 256;

pub(crate) async fn run(client: Client, namespaces: Vec<String>, directory: Arc<Directory>) {
    let mut scopes: Vec<_> = namespaces.into_iter().map(Some).collect();
    if scopes.is_empty() {
        scopes.push(None);
    }
    let (sender, mut changes) = mpsc::channel(BATCH_SIZE);
    let all = watcher::Config::default().page_size(PAGE_SIZE);
    let ours = all.clone().labels(MANAGED_SELECTOR);
    let listed = || Some(Change::Listed);
    for scope in &scopes {
        tokio::spawn(follow(
            api(&client, scope),
            all.clone(),
            Change::model,
            listed(),
            sender.clone(),
        ));
        tokio::spawn(follow(
            api(&client, scope),
            all.clone(),
            Change::autoscaler,
            listed(),
            sender.clone(),
        ));
        tokio::spawn(follow(
            api(&client, scope),
            ours.clone(),
            Change::pod,
            listed(),
            sender.clone(),
        ));
    }

    let mut index = Index::new(3 * scopes.len());
    let mut batch = Vec::new();
    while changes.recv_many(&mut batch, BATCH_SIZE).await > 0 {
        batch.drain(..).for_each(|change| index.apply(change));
        index.fronted.watch(&client, &sender);
        index.publish(&directory);
    }
}

fn api<K>(client: &Client, namespace: &Option<String>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Reports each object as it is now, or as `None` when it is gone, which includes the objects
/// that a new list no longer has. `first_list` is sent once there has been one.
async fn follow<K>(
    api: Api<K>,
    config: watcher::Config,
    change: impl Fn(ObjectName, Option<K>) -> Change,
    mut first_list: Option<Change>,
    sender: mpsc::Sender<Change>,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let name_of = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let mut events = watcher::watcher(api, config).boxed();
    let (mut known, mut unconfirmed) = (HashSet::new(), HashSet::new());
    while let Some(event) = events.next().await {
        let mut changes = Vec::new();
        match event {
            Ok(Event::Init) => unconfirmed.extend(known.drain()),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                unconfirmed.remove(&name_of(&object));
                known.insert(name_of(&object));
                changes.push(change(name_of(&object), Some(object)));
            }
            Ok(Event::Delete(object)) => {
                known.remove(&name_of(&object));
                changes.push(change(name_of(&object), None));
            }
            Ok(Event::InitDone) => {
                changes.extend(unconfirmed.drain().map(|name| change(name, None)));
                changes.extend(first_list.take());
            }
            // Models must be served where an upgrade has left out this CRD or its RBAC.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if K::kind(&()) == "Autoscaler" && [403, 404].contains(&status.code) =>
            {
                match first_list.take() {
                    Some(listed) => {
                        tracing::warn!("cannot list autoscalers: {}", status.message);
                        changes.push(listed);
                    }
                    None => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot watch {}; trying again", K::plural(&()));
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        for change in changes {
            if sender.send(change).await.is_err() {
                return;
            }
        }
    }
}
