//! Watches one Autoscaler's workload by its name, and that workload's pods by its selector, so
//! that no other pod in the cluster costs anything.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use weir_crds::Autoscaler;
use weir_watch::{Update, Watch};

use super::target::{Target, TargetFault};
use super::watch::Message;
use super::{Change, Pod};
use crate::text::clipped;

const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Follower {
    autoscaler: Box<Autoscaler>,
    resource: ApiResource,
    workloads: Api<DynamicObject>,
    pods: Api<core::Pod>,
    /// Tells its messages from those of an earlier follower for the same Autoscaler.
    serial: u64,
    sender: mpsc::Sender<Message>,
    target: Option<Target>,
    has_listed_pods: bool,
    pod_watch: Option<Watch<core::Pod>>,
}

impl Follower {
    pub(super) fn new(
        client: &Client,
        autoscaler: Box<Autoscaler>,
        resource: ApiResource,
        serial: u64,
        sender: mpsc::Sender<Message>,
    ) -> Self {
        let namespace = autoscaler.namespace().unwrap_or_default();
        Self {
            workloads: Api::namespaced_with(client.clone(), &namespace, &resource),
            pods: Api::namespaced(client.clone(), &namespace),
            autoscaler,
            resource,
            serial,
            sender,
            target: None,
            has_listed_pods: false,
            pod_watch: None,
        }
    }

    pub(super) async fn run(mut self) {
        let name = format!("metadata.name={}", self.autoscaler.spec.scale_target_ref.name);
        let workloads = self.workloads.clone();
        let watch = || Watch::new(workloads.clone(), watcher::Config::default().fields(&name));
        let (mut workload, mut exists) = (watch(), false);
        loop {
            tokio::select! {
                update = workload.next() => match update {
                    Update::Changed(_, Some(object)) => {
                        exists = true;
                        if !self.read(&object).await {
                            // A new list brings the object again.
                            sleep(RETRY).await;
                            (workload, exists) = (watch(), false);
                        }
                    }
                    Update::Listed if exists => {}
                    Update::Listed | Update::Changed(_, None) => {
                        exists = false;
                        self.lose(TargetFault::NotFound).await;
                    }
                    Update::Failed(error) => self.cannot_watch(error, TargetFault::UnknownKind).await,
                },
                Some(update) = async { Some(self.pod_watch.as_mut()?.next().await) } => match update {
                    Update::Changed((_, name), pod) => self.update_pod(name, pod).await,
                    Update::Listed => {
                        self.has_listed_pods = true;
                        self.publish().await;
                    }
                    Update::Failed(error) => {
                        self.cannot_watch(error, TargetFault::NotFound).await;
                        if self.target.is_none() {
                            sleep(RETRY).await;
                            (workload, exists) = (watch(), false);
                        }
                    }
                },
            }
        }
    }

    /// The scale subresource has the count and the selector, wherever a kind keeps them. Returns
    /// whether it could be read.
    async fn read(&mut self, object: &DynamicObject) -> bool {
        let name = object.name_any();
        let scale = match timeout(5 * RETRY, self.workloads.get_subresource("scale", &name)).await {
            Ok(Ok(scale)) => scale,
            Ok(Err(error)) => {
                self.fail(&error, TargetFault::NoScale).await;
                return false;
            }
            Err(_) => return false,
        };
        match Target::summarise(self.resource.clone(), object, &scale) {
            Ok(target) => self.find(target).await,
            Err(fault) => self.lose(fault).await,
        }
        true
    }

    async fn find(&mut self, target: Target) {
        let pods_of = |target: &Target| (target.selector.clone(), target.worker_gpus);
        if self.target.as_ref().map(pods_of) != Some(pods_of(&target)) {
            let config = watcher::Config::default().labels(&target.selector);
            match &mut self.pod_watch {
                Some(watch) => watch.restart(self.pods.clone(), config),
                None => self.pod_watch = Some(Watch::new(self.pods.clone(), config)),
            }
            self.has_listed_pods = false;
        }
        self.target = Some(target);
        self.publish().await;
    }

    /// A workload is of no use until its pods are known: it would seem to have none.
    async fn publish(&mut self) {
        if let Some(target) = self.target.clone().filter(|_| self.has_listed_pods) {
            self.send(Change::Target(self.autoscaler.key(), Ok(target))).await;
        }
    }

    async fn lose(&mut self, fault: TargetFault) {
        (self.target, self.has_listed_pods, self.pod_watch) = (None, false, None);
        self.send(Change::Target(self.autoscaler.key(), Err(fault))).await;
    }

    async fn update_pod(&mut self, name: String, pod: Option<core::Pod>) {
        let worker_gpus = self.target.as_ref().map_or(0, |target| target.worker_gpus);
        let pod = pod.and_then(|pod| Pod::summarise_for(&pod, &self.autoscaler));
        let pod = pod.map(|pod| Pod { gpus: pod.gpus + worker_gpus, ..pod });
        self.send(Change::TargetPod(self.autoscaler.key(), name, pod)).await;
    }

    async fn cannot_watch(&mut self, error: watcher::Error, if_not_found: TargetFault) {
        if let watcher::Error::InitialListFailed(error) = &error {
            self.fail(error, if_not_found).await;
        }
    }

    /// What was last seen stands while the API server fails, or refuses all as it starts.
    async fn fail(&mut self, error: &kube::Error, if_not_found: TargetFault) {
        match error {
            kube::Error::Api(status) if status.code == 404 => self.lose(if_not_found).await,
            kube::Error::Api(status) if !self.has_listed_pods => {
                self.lose(TargetFault::Unreadable(clipped(&status.message, 500))).await;
            }
            _ => tracing::warn!(model = %self.autoscaler.key(), "cannot read the target: {error}"),
        }
    }

    async fn send(&mut self, change: Change) {
        let message = Message::Followed(self.autoscaler.key(), self.serial, change.into());
        let _ = self.sender.send(message).await;
    }
}
