//! A Model's Deployment while its new pod template does not start.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_crds::Model;

use super::{Blueprint, DIGEST_ANNOTATION, object, spec};
use crate::cluster::ChildKind;

const ANNOTATION: &str = "weir.dev/failed-rollout";

/// Kept in an annotation of the Deployment, until a manifest without it is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedRollout {
    /// The digest of the manifest that failed. Any other gets a rollout of its own.
    pub(crate) manifest: String,
    /// The digests of the pod template that failed, and of the one that works.
    pub(crate) template: String,
    pub(crate) working: String,
    /// Of a pod that works, for the times when there is none.
    #[serde(default)]
    pub(crate) gpus: Option<u32>,
    /// For the times when no pod shows it.
    pub(crate) cause: String,
}

impl FailedRollout {
    pub(crate) fn read(deployment: &DynamicObject) -> Option<Self> {
        serde_json::from_str(deployment.annotations().get(ANNOTATION)?).ok()
    }

    pub(crate) fn canary_digest(&self) -> String {
        format!("canary-{}", self.manifest)
    }

    pub(crate) fn restored_digest(&self) -> String {
        format!("restored-{}", self.manifest)
    }

    /// One pod of the failed template, beside `replicas` that work.
    pub(crate) fn canary(&self, model: &Model, blueprint: &Blueprint, replicas: u32) -> Value {
        let manifest = blueprint.manifest(ChildKind::Deployment, model, replicas);
        self.amend(manifest, self.canary_digest(), 0)
    }

    /// Without its template, which only the working ReplicaSet still has. Allowing for the
    /// replicas that are not `ready` lets the controller drop the broken pods at once.
    pub(crate) fn restored(&self, model: &Model, replicas: u32, ready: u32) -> Value {
        let mut spec = spec(ChildKind::Deployment, model, &Value::Null);
        spec["replicas"] = replicas.into();
        let manifest = object(ChildKind::Deployment.resource(), model, "", spec);
        self.amend(manifest, self.restored_digest(), replicas.saturating_sub(ready))
    }

    fn amend(&self, mut manifest: Value, digest: String, unavailable: u32) -> Value {
        let annotations = &mut manifest["metadata"]["annotations"];
        annotations[DIGEST_ANNOTATION] = digest.into();
        annotations[ANNOTATION] = json!(self).to_string().into();
        manifest["spec"]["strategy"]["rollingUpdate"] =
            json!({"maxSurge": 1, "maxUnavailable": unavailable});
        manifest
    }
}
