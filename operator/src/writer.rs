//! Carries out [`Batch`]es against the API server.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{
    ApiResource, DynamicObject, EvictParams, ListParams, ObjectMeta, Patch, PatchParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weir_crds::{ModelStatus, child_name};

use crate::clock::between;
use crate::cluster::{Child, ChildKind, DELETION_COST_ANNOTATION};
use crate::lease::Leadership;
use crate::manifests::{DIGEST_ANNOTATION, HOLD_LAPSES_AFTER, claim_service_account, selector};
use crate::metrics::Metrics;
use crate::text::{MESSAGE_BYTES, clipped};
use crate::writes::{Batch, EventNote, Failure, Lane, Receipt, Write, WriteResult};

const MANAGER: &str = "weir-operator";
const TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_ACTIONS: usize = 16;
const CONCURRENT_REPORTS: usize = 4;

pub(crate) struct Writer {
    client: Client,
    identity: String,
    leadership: Leadership,
    metrics: Arc<Metrics>,
    actions: Semaphore,
    reports: Semaphore,
}

impl Writer {
    pub(crate) fn new(
        client: Client,
        identity: String,
        leadership: Leadership,
        metrics: Arc<Metrics>,
    ) -> Self {
        let actions = Semaphore::new(CONCURRENT_ACTIONS);
        let reports = Semaphore::new(CONCURRENT_REPORTS);
        Self { client, identity, leadership, metrics, actions, reports }
    }

    pub(crate) async fn run(self: Arc<Self>, batch: Batch) -> Receipt {
        let lane = if batch.lane == Lane::Actions { &self.actions } else { &self.reports };
        let _turn = lane.acquire().await;
        let mut results = Vec::new();
        for write in batch.writes.iter().take_while(|_| self.leadership.holds()) {
            // Boxed, so that the batches which wait for their turn stay small.
            let attempt = tokio::time::timeout(TIMEOUT, Box::pin(self.write(&batch, write))).await;
            let result = attempt.unwrap_or_else(|_| Err(Failure::Unavailable("no answer".into())));
            if let Err(error @ (Failure::Rejected(_) | Failure::Unavailable(_))) = &result {
                tracing::warn!(model = %batch.key, action = write.action(), "write failed: {error}");
                self.metrics.count_error(write.action());
            }
            results.push(result);
            if results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        Receipt { batch, results }
    }

    async fn write(&self, batch: &Batch, write: &Write) -> WriteResult {
        match write {
            Write::Apply { kind, manifest, known } => {
                return self.apply(batch, *kind, manifest, *known).await.map(Some);
            }
            Write::Restore { manifest, template } => {
                let mut manifest = manifest.clone();
                manifest["spec"]["template"] = self.find_template(batch, template).await?;
                return self.apply(batch, ChildKind::Deployment, &manifest, true).await.map(Some);
            }
            Write::RenewHold { manifest } => return self.renew_hold(batch, manifest).await,
            Write::Scale { replicas } => return self.scale(batch, *replicas).await.map(Some),
            Write::ScaleTarget { resource, name, uid, replicas } => {
                // The UID keeps it off a new workload of that name, which has permitted nothing.
                let patch = json!({"metadata": {"uid": uid}, "spec": {"replicas": replicas}});
                let (api, patch) = (self.api(batch, resource), Patch::Merge(&patch));
                let scale = api.patch_subresource("scale", name, &as_manager(), &patch).await?;
                return Ok(Some(Child::summarise(scale)));
            }
            Write::DeletionCost { pod, cost } => self.set_deletion_cost(batch, pod, *cost).await?,
            Write::Evict { pod } => {
                let pods = Api::<Pod>::namespaced(self.client.clone(), &batch.key.namespace);
                pods.evict(pod, &EvictParams::default()).await.map_err(|error| match error {
                    // The disruption budget's answer.
                    kube::Error::Api(it) if it.code == 429 => Failure::Rejected(it.message),
                    error => error.into(),
                })?;
            }
            Write::Status(status) => self.write_status(batch, status).await?,
            Write::Event(notice) => self.publish(batch, notice).await?,
        }
        Ok(None)
    }

    async fn apply(
        &self,
        batch: &Batch,
        kind: ChildKind,
        manifest: &Value,
        known: bool,
    ) -> Result<Child, Failure> {
        let (api, name) = (self.api(batch, &kind.resource()), child_name(&batch.key.name));
        let mut params = PatchParams::apply(MANAGER).force();
        if !known {
            match api.get_opt(&name).await?.map(Child::summarise) {
                Some(child) if !child.is_owned_by(&batch.uid) => return Err(Failure::Foreign),
                Some(_) => {}
                // If someone creates it first, that is a conflict and no takeover.
                None => params.force = false,
            }
        }
        Ok(Child::summarise(api.patch(&name, &params, &Patch::Apply(manifest)).await?))
    }

    /// As `kubectl rollout undo` finds it, so that the Deployment takes up the same ReplicaSet.
    async fn find_template(&self, batch: &Batch, digest: &str) -> Result<Value, Failure> {
        let api = Api::<ReplicaSet>::namespaced(self.client.clone(), &batch.key.namespace);
        let sets = api.list(&ListParams::default().labels(&selector(&batch.key.name))).await?;
        let deployment = child_name(&batch.key.name);
        let ours = sets.into_iter().filter(|set| {
            set.owner_references().iter().any(|it| it.kind == "Deployment" && it.name == deployment)
        });
        let candidates = ours.filter_map(|set| {
            let rank = (set.status.as_ref()?.ready_replicas, set.creation_timestamp()?.0);
            let template = json!(set.spec?.template);
            (template["metadata"]["annotations"][DIGEST_ANNOTATION] == digest)
                .then_some((rank, template))
        });
        let (_, mut template) = (candidates.max_by_key(|(rank, _)| *rank))
            .ok_or_else(|| Failure::Rejected("its ReplicaSet no longer exists".to_owned()))?;
        if let Some(labels) = template["metadata"]["labels"].as_object_mut() {
            labels.remove("pod-template-hash");
        }
        claim_service_account(&mut template);
        Ok(template)
    }

    /// Returns the Job once it has completed, for only then does its time to live run.
    async fn renew_hold(&self, batch: &Batch, manifest: &Value) -> WriteResult {
        let (api, name) =
            (self.api(batch, &ApiResource::erase::<Job>(&())), child_name(&batch.key.name));
        let Some(job) = api.get_opt(&name).await? else {
            api.patch(&name, &PatchParams::apply(MANAGER), &Patch::Apply(manifest)).await?;
            return Ok(None);
        };
        let completed =
            job.data["status"]["completionTime"].as_str().and_then(|it| it.parse().ok());
        let job = Child::summarise(job);
        if !job.is_owned_by(&batch.uid) {
            return Err(Failure::Foreign);
        }
        let completed = completed.ok_or(Failure::Unavailable("it has not completed".to_owned()))?;
        let lifetime = between(completed, Timestamp::now()) + HOLD_LAPSES_AFTER;
        let patch = json!({"spec": {"ttlSecondsAfterFinished": lifetime.as_secs()}});
        api.patch(&name, &as_manager(), &Patch::Merge(&patch)).await?;
        Ok(Some(job))
    }

    async fn scale(&self, batch: &Batch, replicas: u32) -> Result<Child, Failure> {
        let api = self.api(batch, &ChildKind::Deployment.resource());
        let patch = Patch::Merge(&json!({"spec": {"replicas": replicas}}));
        Ok(Child::summarise(api.patch(&child_name(&batch.key.name), &as_manager(), &patch).await?))
    }

    async fn set_deletion_cost(
        &self,
        batch: &Batch,
        pod: &str,
        cost: Option<i32>,
    ) -> kube::Result<()> {
        let annotations = json!({DELETION_COST_ANNOTATION: cost.map(|cost| cost.to_string())});
        let patch = Patch::Merge(&json!({"metadata": {"annotations": annotations}}));
        let pods = self.api(batch, &ApiResource::erase::<Pod>(&()));
        match pods.patch(pod, &as_manager(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }

    async fn write_status(&self, batch: &Batch, status: &ModelStatus) -> kube::Result<()> {
        let resource = batch.owner.resource();
        let object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            // Keeps it off a new object of the same name.
            "metadata": {"uid": batch.uid},
            "status": status,
        });
        let (api, params) = (self.api(batch, &resource), PatchParams::apply(MANAGER).force());
        api.patch_status(&batch.key.name, &params, &Patch::Apply(&object)).await.map(drop)
    }

    /// kube's recorder would fold Events of one reason into the first, and lose their numbers.
    async fn publish(&self, batch: &Batch, notice: &EventNote) -> kube::Result<()> {
        let generate_name = Some(format!("{}-", child_name(&batch.key.name)));
        let ApiResource { api_version, kind, .. } = batch.owner.resource();
        let event = Event {
            metadata: ObjectMeta { generate_name, ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some(api_version),
                kind: Some(kind),
                namespace: Some(batch.key.namespace.clone()),
                name: Some(batch.key.name.clone()),
                uid: Some(batch.uid.clone()),
                ..ObjectReference::default()
            }),
            type_: Some(if notice.warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason.clone()),
            note: Some(clipped(&notice.note, MESSAGE_BYTES)),
            action: Some("Reconcile".to_owned()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(format!("weir.dev/{MANAGER}")),
            reporting_instance: Some(self.identity.clone()),
            ..Event::default()
        };
        let events = Api::namespaced(self.client.clone(), &batch.key.namespace);
        events.create(&Default::default(), &event).await.map(drop)
    }

    fn api(&self, batch: &Batch, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &batch.key.namespace, resource)
    }
}

fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unavailable(error.to_string());
        };
        let message = clipped(&status.message, MESSAGE_BYTES);
        // Server-side apply answers 500 to a field that the schema lacks.
        let misspelt = status.message.contains("failed to create typed patch object");
        match status.code {
            400 | 403 | 413 | 422 => Self::Rejected(message),
            _ if misspelt => Self::Rejected(message),
            _ => Self::Unavailable(message),
        }
    }
}
