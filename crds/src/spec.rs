//! What a user asks for.

#![allow(clippy::duplicated_attributes, reason = "two print columns may have the same type")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVar;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::source::{SOURCE_FORMS, SOURCE_RULE};
use crate::{Autoscaling, DEFAULT_GPU_RESOURCE, DurationText, ModelStatus};

/// The model to serve, how to run it, and how many replicas it may have.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "weir.dev",
    version = "v1alpha1",
    kind = "Model",
    namespaced,
    shortname = "wm",
    status = "ModelStatus",
    derive = "PartialEq",
    doc = "A language model, served by a fleet that Weir scales on tokens in queue.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredReplicas"),
    printcolumn(name = "Tokens in queue", type_ = "integer", json_path = ".status.tokensInQueue"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source", priority = 1),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.gpus) || self.gpus <= 1 || self.engine.type != 'Weir'",
        "fieldPath": ".gpus",
        "message": "Weir's engine uses one GPU per replica; for more, set engine.type: VLLM",
    },
    {
        "rule": "!has(self.gpuPool) || (has(self.gpus) && self.gpus > 0)",
        "fieldPath": ".gpuPool",
        "message": "gpuPool needs gpus of at least 1",
    },
    {
        "rule": "!has(self.gpuResource) || (has(self.gpus) && self.gpus > 0)",
        "fieldPath": ".gpuResource",
        "message": "gpuResource needs gpus of at least 1",
    },
]))]
pub struct ModelSpec {
    /// Where the weights are: `hf://owner/name[@revision]`, `pvc://claim/path`, or `file:///path`
    /// in the engine's container, which `podTemplate` fills.
    #[schemars(
        length(max = 512),
        extend("x-kubernetes-validations" = [{"rule": SOURCE_RULE, "message": SOURCE_FORMS}])
    )]
    pub source: String,

    /// The server that runs the model.
    #[serde(default)]
    pub engine: Engine,

    /// GPUs for each replica. Without any, the engine runs on the CPU.
    #[serde(default)]
    #[schemars(range(min = 0, max = 64))]
    pub gpus: i32,

    /// What `gpus` counts, such as `nvidia.com/mig-3g.40gb` or `amd.com/gpu`; `nvidia.com/gpu` by
    /// default. Another maker's cards also need an `engine.image` that is built for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$")
    )]
    pub gpu_resource: Option<String>,

    /// CPU and memory for the engine's container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,

    /// A partial pod template, merged over Weir's: selectors, tolerations, volumes. Lists of
    /// named things merge by name, null removes a field, and the containers are called
    /// `engine` and (among `initContainers`) `sidecar`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub pod_template: Option<Value>,

    /// A volume that keeps downloads, so that a new replica starts sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,

    /// The Secret that holds a Hugging Face token, for gated models.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hf_token_secret_ref: Option<SecretKeyRef>,

    /// What clients put in `model`; the Model's name by default. Names are shared by all
    /// namespaces, and the oldest claim to one wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 253), pattern("^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub served_names: Vec<String>,

    /// Further names that the engine serves by its own flags, such as LoRA adapters. The gateway
    /// routes them to this Model, and the engine is not told of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 256),
        inner(length(max = 253), pattern("^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub adapter_names: Vec<String>,

    /// How long a replica that is being removed may take to finish its requests.
    #[serde(default = "minutes::<10>")]
    pub drain_timeout: DurationText,

    /// The pace of a rolling update, and of a node drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,

    /// ConfigMaps of dashboards and rules, whose queries the sidecar checks against the
    /// engine's metrics. Editing one restarts nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 253), pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub dashboards: Vec<String>,

    /// Which of the chart's `gpuBudgets` this Model draws on. Without one it draws on the
    /// budget named `default`, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub gpu_pool: Option<String>,

    /// The rank in that budget. Once every minimum is met, a higher one is served first.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub budget_priority: i32,

    /// A fixed number of replicas. Ignored under `autoscaling`.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 10_000))]
    pub replicas: i32,

    /// Scale on tokens in queue, between these limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
}

impl ModelSpec {
    pub fn gpu_resource(&self) -> &str {
        self.gpu_resource.as_deref().unwrap_or(DEFAULT_GPU_RESOURCE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Engine {
    /// Decides the default image, the arguments, the probes and how metrics are read.
    #[serde(default, rename = "type")]
    pub kind: EngineType,

    /// Replaces the default image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,

    /// Arguments added after Weir's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub args: Vec<String>,

    /// Environment variables, which replace Weir's own of the same name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub env: Vec<EnvVar>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum EngineType {
    #[default]
    Weir,
    #[serde(rename = "VLLM")]
    Vllm,
    #[serde(rename = "SGLang")]
    SgLang,
    #[serde(rename = "TGI")]
    Tgi,
    #[serde(rename = "TEI")]
    Tei,
    LlamaCpp,
}

impl EngineType {
    /// What Weir knows of this kind of engine.
    pub fn engine(self) -> weir_engines::Engine {
        use weir_engines::Engine;
        match self {
            Self::Weir => Engine::Weir,
            Self::Vllm => Engine::Vllm,
            Self::SgLang => Engine::Sglang,
            Self::Tgi => Engine::Tgi,
            Self::Tei => Engine::Tei,
            Self::LlamaCpp => Engine::LlamaCpp,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.limits) && 'nvidia.com/gpu' in self.limits) \
             && !(has(self.requests) && 'nvidia.com/gpu' in self.requests)",
    "message": "ask for GPUs with spec.gpus, so that the engine uses them and budgets count them",
}]))]
pub struct Resources {
    /// What the scheduler sets aside.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// What the engine may not exceed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    /// A PersistentVolumeClaim that every replica can mount for writing.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// A Secret in the Model's namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key that holds the token.
    #[serde(default = "token_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// Extra replicas during an update, as a number or a percentage; 25% by default. With no
    /// spare GPU, set 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<IntOrString>,
    /// Replicas that may be missing during an update; 0 by default, or 1 if `maxSurge` is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<IntOrString>,
    /// Refuse a voluntary eviction until the pod's node is cordoned and its replacement is Ready,
    /// or until `provisionTimeout` has passed since the cordon. The hold lapses within 90 seconds
    /// when no operator runs. cluster-autoscaler and Karpenter check budgets before they taint a
    /// node, so they do not scale down or consolidate one that has such a pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hold_eviction: bool,
}

pub(crate) fn one() -> i32 {
    1
}

pub(crate) fn minutes<const N: u64>() -> DurationText {
    DurationText::minutes(N)
}

fn token_key() -> String {
    "token".to_owned()
}

pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
