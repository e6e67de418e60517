//! The `Autoscaler` resource: Weir's scaling for pods that the user owns.

#![allow(clippy::duplicated_attributes, reason = "two print columns may have the same type")]

use kube::core::ObjectMeta;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Autoscaling, ENGINE_PORT, EngineType, ModelKey, ModelStatus};

/// On a workload: the name of the Autoscaler that may scale it and route requests to it.
pub const AUTOSCALER_ANNOTATION: &str = "weir.dev/autoscaler";

/// The workload to watch or to scale, and how many replicas it may have.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "weir.dev",
    version = "v1alpha1",
    kind = "Autoscaler",
    namespaced,
    shortname = "wa",
    status = "ModelStatus",
    derive = "PartialEq",
    doc = "Recommends or sets the size of an inference workload that already runs.",
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.scaleTargetRef.name"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredReplicas"),
    printcolumn(name = "Tokens in queue", type_ = "integer", json_path = ".status.tokensInQueue"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"ScalingActive\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AutoscalerSpec {
    /// A workload in this namespace that has a scale subresource.
    pub scale_target_ref: ScaleTargetRef,

    /// Observe writes nothing to the workload, and puts the size that Weir would choose in
    /// `status.desiredReplicas`. Scale sets that size, once the workload has the annotation
    /// `weir.dev/autoscaler` with this Autoscaler's name and nothing else scales it.
    #[serde(default)]
    pub mode: Mode,

    /// The limits and the objective, as in a Model.
    pub autoscaling: Autoscaling,

    /// Where the pods serve, and how their metrics are read.
    #[serde(default)]
    pub engine: ScrapedEngine,

    /// Names under which the gateway routes to these pods, which must answer to each. It takes the
    /// same annotation as Scale. Without one, the workload never goes to zero.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 253), pattern("^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub served_names: Vec<String>,

    /// Which of the chart's `gpuBudgets` the workload draws on while Weir scales it. Without one it
    /// draws on the budget named `default`, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub gpu_pool: Option<String>,

    /// The rank in that budget. Once every minimum is met, a higher one is served first.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub budget_priority: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScaleTargetRef {
    /// The workload's API group and version.
    #[serde(default = "apps_v1")]
    #[schemars(length(max = 317), pattern("^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-z0-9]+$"))]
    pub api_version: String,

    /// One of the chart's `autoscalers.kinds`.
    #[serde(default = "deployment")]
    #[schemars(length(max = 63), pattern("^[A-Za-z][A-Za-z0-9]*$"))]
    pub kind: String,

    /// The workload's name.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Mode {
    #[default]
    Observe,
    Scale,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ScrapedEngine {
    /// By default it follows from the names of the metrics.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<EngineType>,

    /// The port on which each pod serves its API and its metrics, over plain HTTP.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: u16,

    /// The path of the metrics.
    #[schemars(length(max = 256), pattern("^/[A-Za-z0-9/_.~-]*$"))]
    pub path: String,
}

impl Default for ScrapedEngine {
    fn default() -> Self {
        Self { kind: None, port: ENGINE_PORT, path: "/metrics".to_owned() }
    }
}

/// The conditions that an Autoscaler has and a Model has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AutoscalerCondition {
    ScalingActive,
    ScaleDownSafe,
}

impl AutoscalerCondition {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ScalingActive => "ScalingActive",
            Self::ScaleDownSafe => "ScaleDownSafe",
        }
    }
}

impl Autoscaler {
    pub fn key(&self) -> ModelKey {
        ModelKey::new(self.namespace().unwrap_or_default(), self.name_any())
    }
}

impl ScaleTargetRef {
    /// Empty for the core group.
    pub fn group(&self) -> &str {
        api_group(&self.api_version)
    }

    /// Whether it names this object, in whichever version.
    pub fn names(&self, api_version: &str, kind: &str, name: &str) -> bool {
        (self.group(), &*self.kind, &*self.name) == (api_group(api_version), kind, name)
    }

    /// Selectors may overlap, as a canary's often does. A pod that another workload controls is
    /// no replica of this one. Other kinds make their pods in ways that we cannot know.
    pub fn may_own(&self, pod: &ObjectMeta) -> bool {
        let mut owners = pod.owner_references.iter().flatten();
        let Some(owner) = owners.find(|owner| owner.controller == Some(true)) else { return true };
        match (self.group(), &*self.kind) {
            ("apps", "Deployment") | ("argoproj.io", "Rollout") => {
                let stem = owner.name.rsplit_once('-').map(|(stem, _hash)| stem);
                owner.kind == "ReplicaSet" && stem == Some(&self.name)
            }
            ("apps", "StatefulSet") => owner.kind == self.kind && owner.name == self.name,
            _ => true,
        }
    }
}

/// As in "Deployment chat".
impl std::fmt::Display for ScaleTargetRef {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind, self.name)
    }
}

/// The group of an `apiVersion`; empty for the core group.
pub fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn apps_v1() -> String {
    "apps/v1".to_owned()
}

fn deployment() -> String {
    "Deployment".to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_that_another_workload_controls_is_no_replica_whatever_its_labels() {
        let owns = |target: &str, kind: &str, name: &str| {
            let target: ScaleTargetRef =
                from_value(json!({"kind": target, "name": "chat"})).unwrap();
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "u",
                               "controller": true});
            target.may_own(&from_value(json!({"ownerReferences": [owner]})).unwrap())
        };
        assert!(owns("Deployment", "ReplicaSet", "chat-5d4f"));
        assert!(!owns("Deployment", "ReplicaSet", "chat-canary-5d4f"));
        assert!(!owns("Deployment", "StatefulSet", "chat-a"));
        assert!(owns("StatefulSet", "StatefulSet", "chat"));
        assert!(!owns("StatefulSet", "StatefulSet", "other"));
    }
}
