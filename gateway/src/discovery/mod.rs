//! Follows Models, Autoscalers and their pods in Kubernetes. While the API server is unreachable, the
//! gateway routes by what it last saw.

mod change;
mod fronted;
mod index;
mod scrapers;

use std::fmt::Debug;
use std::sync::Arc;

use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use weir_crds::MANAGED_SELECTOR;
use weir_watch::{ObjectName, Update, Watch, is_not_served, scoped};

use crate::directory::Directory;
use change::Change;
use index::Index;
pub(crate) use scrapers::Scrapers;

const BATCH_SIZE: usize = 256;

pub(crate) async fn run(client: Client, namespaces: Vec<String>, directory: Arc<Directory>) {
    let mut scopes: Vec<_> = namespaces.into_iter().map(Some).collect();
    if scopes.is_empty() {
        scopes.push(None);
    }
    let (sender, mut changes) = mpsc::channel(BATCH_SIZE);
    let all = watcher::Config::default();
    let ours = all.clone().labels(MANAGED_SELECTOR);
    let listed = || Some(Change::Listed);
    for scope in &scopes {
        tokio::spawn(follow(
            scoped(&client, scope.as_deref()),
            all.clone(),
            Change::model,
            listed(),
            sender.clone(),
        ));
        tokio::spawn(follow(
            scoped(&client, scope.as_deref()),
            all.clone(),
            Change::autoscaler,
            listed(),
            sender.clone(),
        ));
        tokio::spawn(follow(
            scoped(&client, scope.as_deref()),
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

/// Reports each object as it is now, or as `None` when it is gone. `first_list` is sent once
/// there has been a list.
async fn follow<K>(
    api: Api<K>,
    config: watcher::Config,
    change: impl Fn(ObjectName, Option<K>) -> Change,
    mut first_list: Option<Change>,
    sender: mpsc::Sender<Change>,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut watch = Watch::new(api, config);
    loop {
        let change = match watch.next().await {
            Update::Changed(name, object) => Some(change(name, object)),
            Update::Listed => first_list.take(),
            // Models must be served where an upgrade has left out this CRD or its RBAC.
            Update::Failed(error) if K::kind(&()) == "Autoscaler" && is_not_served(&error) => {
                first_list.take().inspect(|_| tracing::warn!("cannot list autoscalers: {error}"))
            }
            Update::Failed(error) => {
                tracing::warn!(%error, "cannot watch {}; trying again", K::plural(&()));
                None
            }
        };
        if let Some(change) = change
            && sender.send(change).await.is_err()
        {
            return;
        }
    }
}
