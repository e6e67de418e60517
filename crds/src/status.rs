//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Usage;
use crate::spec::any_object;

/// The fleet as the operator last saw it. Gauges are written at most every 5 seconds, and
/// one that is absent is unknown, which is not the same as zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Pods that exist and are not draining.
    #[serde(default)]
    pub replicas: i32,

    /// Pods that take requests.
    #[serde(default)]
    pub ready_replicas: i32,

    /// Pods that run the current spec.
    #[serde(default)]
    pub updated_replicas: i32,

    /// The size last decided. An Autoscaler that only observes recommends it.
    #[serde(default)]
    pub desired_replicas: i32,

    /// The minimum of the schedule that is in force, or that opens within one cold start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_replicas: Option<i32>,

    /// How requests have fared against `spec.autoscaling.objective`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<ObjectiveStatus>,

    /// Prefill and decode tokens waiting, in the gateways and in the engines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_in_queue: Option<i64>,

    /// Tokens being computed, over all replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_in_batch: Option<i64>,

    /// Tokens that the KV caches of the Ready replicas hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_capacity: Option<i64>,

    /// Seconds from the creation of the newest replica until it was Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cold_start_seconds: Option<f64>,

    /// The part of a cold start that the engine spends loading the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_load_seconds: Option<f64>,

    /// The OpenAI base URL of this Model's own Service, which bypasses the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,

    /// The label selector of this Model's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// The names under which the gateway routes to this Model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served_names: Vec<String>,

    /// The latest change of size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_scale: Option<Scale>,

    /// The last ten changes of size, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_scales: Vec<Scale>,

    /// The installation's defaults, as the pods use them. They stay until a change to the spec
    /// replaces the pods anyway, so that upgrading Weir restarts no engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,

    /// What the autoscaler has learned, kept for restarts and for zero replicas. Its shape
    /// is private to the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub learned: Option<Value>,

    /// What the fleet has used, and what Weir would have while it only observed. `weir report`
    /// shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,

    /// Ready: a replica takes requests, or the Model is scaled to zero. MetricsValid: every Ready
    /// replica and every gateway reports the numbers that scaling needs. DashboardsValid: no
    /// panel is blank for want of a metric. ScalingLimited: the fleet is held at another size
    /// than demand asks for. Degraded: something needs a person's attention. ObjectiveMet, only
    /// with an objective: enough requests meet it; when they do not, the reason says whether more
    /// replicas could help. An Autoscaler has no DashboardsValid, and has two more. ScalingActive:
    /// Weir sets the workload's size. ScaleDownSafe: a pod that leaves can finish its streams.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl ModelStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.condition_named(kind.as_str())
    }

    pub fn condition_named(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The cold start that the autoscaler plans on, and that its reasons quote.
    pub fn planned_cold_start_seconds(&self) -> Option<f64> {
        self.learned_number("coldStartSeconds")
    }

    /// What the autoscaler has learned that one prompt token takes.
    pub fn prefill_token_seconds(&self) -> Option<f64> {
        let cached = self.learned_number("cachedShare").unwrap_or(0.0).min(1.0);
        Some(self.learned_number("prefillTokenSeconds")? * (1.0 - cached))
    }

    fn learned_number(&self, key: &str) -> Option<f64> {
        self.learned.as_ref()?.get(key)?.as_f64().filter(|number| *number > 0.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectiveStatus {
    /// The share of requests that met the objective, such as "99.42%", over about the last six
    /// hours of traffic. It is written at most every 30 seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attainment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scale {
    /// When it was decided.
    pub time: Time,
    /// Replicas before.
    pub from: i32,
    /// Replicas after.
    pub to: i32,
    /// Why, with the numbers.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pinned {
    /// A digest of the parts of the spec that shape a pod.
    pub spec_digest: String,
    #[serde(flatten)]
    pub defaults: PodDefaults,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodDefaults {
    /// The engine's image, unless the spec names another.
    pub engine_image: String,
    /// The sidecar's image.
    pub sidecar_image: String,
    /// When the images are pulled.
    pub image_pull_policy: String,
    /// How Weir's containers write their logs.
    pub log_format: String,
    /// The version of Weir's own part of the pod template; 1 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template_version: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    MetricsValid,
    DashboardsValid,
    ScalingLimited,
    Degraded,
    ObjectiveMet,
}

impl ConditionType {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::MetricsValid => "MetricsValid",
            Self::DashboardsValid => "DashboardsValid",
            Self::ScalingLimited => "ScalingLimited",
            Self::Degraded => "Degraded",
            Self::ObjectiveMet => "ObjectiveMet",
        }
    }
}
