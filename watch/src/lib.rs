//! List and watch, for the operator and the gateway.
//!
//! kube's reflector would keep every object whole. This keeps only their names, which is enough to
//! report those that were deleted while the watch was down.

use std::collections::{HashSet, VecDeque};
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

/// Fixed, because a growing pause would leave routes and sizes stale long after an outage.
const RETRY: Duration = Duration::from_secs(1);
/// A page is held whole while its objects are summarised, which makes it the peak of memory.
const PAGE_SIZE: u32 = 200;

/// A namespace, empty for a cluster-scoped object, and a name.
pub type ObjectName = (String, String);

pub enum Update<K> {
    /// An object as it is now, or `None` for one that is gone.
    Changed(ObjectName, Option<K>),
    /// A list has ended, so an object that has not been reported does not exist.
    Listed,
    /// The watch tries again by itself.
    Failed(watcher::Error),
}

pub struct Watch<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    known: HashSet<ObjectName>,
    /// Known before the list that is under way, and not in it so far.
    unconfirmed: HashSet<ObjectName>,
    pending: VecDeque<Update<K>>,
    retry_at: Option<Instant>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watch<K> {
    pub fn new(api: Api<K>, config: watcher::Config) -> Self {
        Self::of(watcher(api, config.page_size(PAGE_SIZE)).boxed())
    }

    fn of(events: BoxStream<'static, watcher::Result<Event<K>>>) -> Self {
        let (known, unconfirmed, pending) = Default::default();
        Self { events, known, unconfirmed, pending, retry_at: None }
    }

    /// Lists again. Objects that `config` no longer selects are reported as gone.
    pub fn restart(&mut self, api: Api<K>, config: watcher::Config) {
        self.events = Self::new(api, config).events;
        self.pending.retain(|update| !matches!(update, Update::Listed));
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Update<K> {
        loop {
            if let Some(update) = self.pending.pop_front() {
                return update;
            }
            if let Some(time) = self.retry_at {
                sleep_until(time).await;
                self.retry_at = None;
            }
            match self.events.next().await.expect("a watcher never ends") {
                Ok(Event::Init) => self.unconfirmed.extend(self.known.drain()),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let name = name_of(&object);
                    self.unconfirmed.remove(&name);
                    self.known.insert(name.clone());
                    return Update::Changed(name, Some(object));
                }
                Ok(Event::Delete(object)) => {
                    let name = name_of(&object);
                    self.known.remove(&name);
                    return Update::Changed(name, None);
                }
                Ok(Event::InitDone) => {
                    let gone = std::mem::take(&mut self.unconfirmed).into_iter();
                    self.pending.extend(gone.map(|name| Update::Changed(name, None)));
                    self.pending.push_back(Update::Listed);
                }
                Err(error) => {
                    self.retry_at = Some(Instant::now() + RETRY);
                    return Update::Failed(error);
                }
            }
        }
    }
}

/// One namespace's objects, or every namespace's.
pub fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// The cluster lacks the resource, or we lack the right to list it.
pub fn is_not_served(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status))
        if [403, 404].contains(&status.code))
}

fn name_of(object: &impl Resource) -> ObjectName {
    (object.namespace().unwrap_or_default(), object.name_any())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::ObjectMeta;

    use super::*;

    fn pod(name: &str) -> Pod {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Pod { metadata, ..Pod::default() }
    }

    #[tokio::test]
    async fn an_object_deleted_while_the_watch_was_down_is_reported_even_if_a_list_breaks_off() {
        let events = [
            Event::Apply(pod("kept")),
            Event::Apply(pod("gone")),
            Event::Init,
            Event::Init,
            Event::InitApply(pod("kept")),
            Event::InitDone,
        ];
        let mut watch = Watch::of(futures::stream::iter(events.map(Ok)).boxed());
        let mut updates = Vec::new();
        while let Update::Changed((_, name), pod) = watch.next().await {
            updates.push(format!("{}{name}", if pod.is_some() { '+' } else { '-' }));
        }
        assert_eq!(updates, ["+kept", "+gone", "+kept", "-gone"]);
    }
}
