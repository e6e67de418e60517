//! An Autoscaler, the workload that it points at, and the HPAs that may point at the same.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use weir_crds::{AUTOSCALER_ANNOTATION, Autoscaler, GPU_RESOURCE_ANNOTATION, Model, api_group};

use super::Pod;
use super::pod::{MOST_GPUS, gpus};

/// With `MOST_GPUS`, keeps a budget's sums within their type.
const MOST_REPLICAS: u64 = 100_000;

/// Everything that has one Autoscaler's name.
pub(crate) struct Tracked {
    pub(crate) autoscaler: Box<Autoscaler>,
    /// `None` until the workload and its pods have been listed.
    pub(crate) target: Option<Result<Target, TargetFault>>,
    pub(crate) pods: BTreeMap<String, Pod>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub(crate) resource: ApiResource,
    pub(crate) uid: String,
    /// The resource version, to tell our own latest write from a watch that lags.
    pub(crate) version: u64,
    pub(crate) replicas: u32,
    pub(crate) selector: String,
    /// The Autoscaler that its annotation names.
    pub(crate) permits: Option<String>,
    /// The Model that owns it.
    pub(crate) model: Option<String>,
    /// Those of one replica, and the part of them that is in pods which the selector leaves out.
    pub(crate) gpus: u32,
    pub(crate) worker_gpus: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TargetFault {
    KindNotAllowed,
    /// The cluster does not serve that kind and version.
    UnknownKind,
    NotFound,
    NoScale,
    NoSelector,
    /// With the API server's explanation.
    Unreadable(String),
}

impl Tracked {
    pub(crate) fn new(autoscaler: Box<Autoscaler>) -> Self {
        Self { autoscaler, target: None, pods: BTreeMap::new() }
    }

    /// Whether what is known of the workload and its pods holds for `new` too.
    pub(super) fn follows_the_same(&self, new: &Autoscaler) -> bool {
        let Autoscaler { metadata, spec, .. } = &*self.autoscaler;
        (&metadata.uid, &spec.scale_target_ref, &spec.engine)
            == (&new.metadata.uid, &new.spec.scale_target_ref, &new.spec.engine)
    }

    pub(crate) fn found(&self) -> Option<&Target> {
        self.target.as_ref()?.as_ref().ok()
    }

    /// Someone who may edit the workload has named this Autoscaler on it.
    pub(crate) fn is_permitted(&self) -> bool {
        let name = self.autoscaler.metadata.name.as_ref();
        self.found().is_some_and(|target| target.permits.as_ref() == name)
    }

    /// Some engines act on a GET, as on `/flush_cache`. So any path but one for metrics needs the
    /// workload's permission.
    pub(crate) fn may_scrape(&self) -> bool {
        let path = self.autoscaler.spec.engine.path.trim_end_matches('/');
        ["/metrics", "/prometheus"].iter().any(|end| path.ends_with(end)) || self.is_permitted()
    }
}

impl Target {
    pub(crate) fn summarise(
        resource: ApiResource,
        object: &DynamicObject,
        scale: &DynamicObject,
    ) -> Result<Self, TargetFault> {
        let selector = scale.data["status"]["selector"].as_str().filter(|text| !text.is_empty());
        let is_model = |owner: &&OwnerReference| {
            owner.kind == Model::kind(&()) && api_group(&owner.api_version) == Model::group(&())
        };
        let mut owners = object.owner_references().iter();
        let (gpus, worker_gpus) = gpus_per_replica(&object.data["spec"]);
        Ok(Self {
            resource,
            uid: object.uid().unwrap_or_default(),
            version: scale.resource_version().and_then(|v| v.parse().ok()).unwrap_or_default(),
            replicas: count(&scale.data["spec"]["replicas"]),
            selector: selector.ok_or(TargetFault::NoSelector)?.to_owned(),
            permits: object.annotations().get(AUTOSCALER_ANNOTATION).cloned(),
            model: owners.find(is_model).map(|owner| owner.name.clone()),
            gpus,
            worker_gpus,
        })
    }

    /// Only a ReplicaSet reads a pod's deletion cost. Other kinds drop their last pod.
    pub(crate) fn lets_us_choose_pods(&self) -> bool {
        let ApiResource { group, kind, .. } = &self.resource;
        matches!((&**group, &**kind), ("apps", "Deployment") | ("argoproj.io", "Rollout"))
    }
}

/// All of a replica's, and those of a LeaderWorkerSet's workers.
fn gpus_per_replica(spec: &Value) -> (u32, u32) {
    let of = |template: &Value| {
        let resource = template["metadata"]["annotations"][GPU_RESOURCE_ANNOTATION].as_str();
        Some(gpus(&Deserialize::deserialize(template.get("spec")?).ok()?, resource))
    };
    let Some(group) = spec.get("leaderWorkerTemplate") else {
        return (of(&spec["template"]).unwrap_or(0), 0);
    };
    let worker = of(&group["workerTemplate"]).unwrap_or(0);
    let workers = worker.saturating_mul(count(&group["size"]).saturating_sub(1)).min(MOST_GPUS);
    (of(&group["leaderTemplate"]).unwrap_or(worker) + workers, workers)
}

fn count(value: &Value) -> u32 {
    value.as_u64().unwrap_or(0).min(MOST_REPLICAS) as u32
}

/// A HorizontalPodAutoscaler. KEDA makes one for each ScaledObject.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hpa {
    pub(crate) target: CrossVersionObjectReference,
    /// The object to delete, as in "ScaledObject chat".
    pub(crate) title: String,
}

impl Hpa {
    pub(crate) fn summarise(hpa: HorizontalPodAutoscaler) -> Option<Self> {
        let title = match hpa.owner_references().iter().find(|o| o.kind == "ScaledObject") {
            Some(owner) => format!("ScaledObject {}", owner.name),
            None => format!("HorizontalPodAutoscaler {}", hpa.name_any()),
        };
        Some(Self { target: hpa.spec?.scale_target_ref, title })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_leader_worker_sets_replica_holds_the_gpus_of_its_whole_group() {
        let pod = |gpus: &str| {
            let limits = json!({"limits": {"nvidia.com/gpu": gpus}});
            json!({"spec": {"containers": [{"name": "c", "resources": limits}]}})
        };
        assert_eq!(gpus_per_replica(&json!({"template": pod("2")})), (2, 0));
        let mut spec = json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": pod("8")}});
        assert_eq!(gpus_per_replica(&spec), (24, 16));
        spec["leaderWorkerTemplate"]["leaderTemplate"] = pod("1");
        assert_eq!(gpus_per_replica(&spec), (17, 16));
    }
}
