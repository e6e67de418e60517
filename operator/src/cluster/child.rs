//! A Model's Deployment, Service or PodDisruptionBudget, as last seen.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::manifests::{DIGEST_ANNOTATION, FailedRollout, LiveTemplate, MODEL_UID_ANNOTATION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChildKind {
    Service,
    PodDisruptionBudget,
    Deployment,
}

impl ChildKind {
    /// In the order of creation: no pod starts for a Model whose other names are taken.
    pub(crate) const ALL: [Self; 3] = [Self::Service, Self::PodDisruptionBudget, Self::Deployment];

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) uid: String,
    /// The resource version, to tell our own latest write from a watch that lags.
    pub(crate) version: u64,
    /// The UID of its controller, or of the Model that it names in place of one.
    pub(crate) owner: Option<String>,
    /// Of the manifest that we last applied to it.
    pub(crate) digest: Option<String>,
    /// Of its spec, without the count: changes when anyone edits it.
    pub(crate) fingerprint: u64,
    pub(crate) replicas: u32,
    pub(crate) template: Option<Box<LiveTemplate>>,
    /// Why the API server refuses a Deployment's pods: a quota, or an admission rule.
    pub(crate) pods_refused: Option<String>,
    pub(crate) failed_rollout: Option<Box<FailedRollout>>,
}

impl Child {
    pub(crate) fn summarise(mut object: DynamicObject) -> Self {
        let mut spec = object.data.get_mut("spec").map(Value::take).unwrap_or_default();
        let replicas = spec.as_object_mut().and_then(|spec| spec.remove("replicas"));
        spec.sort_all_objects();
        let mut fingerprint = DefaultHasher::new();
        spec.to_string().hash(&mut fingerprint);
        let controller = object.owner_references().iter().find(|o| o.controller == Some(true));
        let named = object.annotations().get(MODEL_UID_ANNOTATION);
        Self {
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().and_then(|v| v.parse().ok()).unwrap_or_default(),
            owner: controller.map(|owner| &owner.uid).or(named).cloned(),
            digest: object.annotations().get(DIGEST_ANNOTATION).cloned(),
            fingerprint: fingerprint.finish(),
            replicas: replicas.and_then(|count| count.as_u64()).unwrap_or_default() as u32,
            template: LiveTemplate::read(&spec["template"]).map(Box::new),
            pods_refused: replica_failure(&object.data),
            failed_rollout: FailedRollout::read(&object).map(Box::new),
        }
    }

    pub(crate) fn template_digest(&self) -> Option<&str> {
        Some(&self.template.as_ref()?.digest)
    }

    pub(crate) fn is_owned_by(&self, uid: &str) -> bool {
        self.owner.as_deref() == Some(uid)
    }
}

fn replica_failure(deployment: &Value) -> Option<String> {
    let conditions = deployment["status"]["conditions"].as_array()?;
    let failure =
        conditions.iter().find(|c| c["type"] == "ReplicaFailure" && c["status"] == "True");
    failure?["message"].as_str().map(str::to_owned)
}
