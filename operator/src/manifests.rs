//! The objects that a Model becomes. Pure: a Model and the defaults in, manifests out.

mod checks;
mod engines;
mod evictions;
mod failed_rollout;
mod merge;
mod pinning;
mod platform;
mod pod;
mod resources;
#[cfg(test)]
mod tests;
mod version;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ApiResource;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use weir_crds::{
    ENGINE_PORT, InvalidSource, MANAGED_BY, MANAGED_BY_LABEL, MODEL_ANNOTATION, MODEL_LABEL, Model,
    Pinned, Rollout, child_name, label_value, short_digest,
};

use crate::cluster::ChildKind;
pub(crate) use engines::default_engine_image;
pub(crate) use evictions::{Evictions, HOLD_LAPSES_AFTER, MODEL_UID_ANNOTATION, hold_job};
pub(crate) use failed_rollout::FailedRollout;
use pinning::Pin;
pub(crate) use pinning::{History, LiveTemplate};
pub(crate) use platform::{Installation, Platform};
pub(crate) use version::Version;

/// On a child, the digest of its manifest; on a pod, that of its template.
pub(crate) const DIGEST_ANNOTATION: &str = "weir.dev/digest";

/// What is wrong with a spec that the CRD's rules let through.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidSpec {
    #[error(transparent)]
    Source(#[from] InvalidSource),
    #[error("podTemplate does not give a valid pod: {0}")]
    PodTemplate(String),
    #[error(
        "{field} must be a quantity such as 512Mi or 2G of memory, or 500m of CPU, got {text:?}"
    )]
    Quantity { field: String, text: String },
    #[error(
        "{0:?} is both a served name and a LoRA adapter, which the engine refuses; move it from \
         servedNames to adapterNames"
    )]
    AdapterAsServedName(String),
    #[error("engine.args sets --port, but Weir reaches the engine on port 8000; remove the flag")]
    Port,
    #[error("{0}")]
    Unsupported(&'static str),
}

/// One generation of a Model, ready to be applied. The manifests themselves are large and
/// seldom needed, so only their digests are kept.
#[derive(Debug)]
pub(crate) struct Blueprint {
    pub(crate) pinned: Pinned,
    pub(crate) template_digest: String,
    /// The template is a later release's, so the Deployment may be scaled but not applied.
    pub(crate) keeps_deployment: bool,
    platform: Platform,
    digests: [String; ChildKind::ALL.len()],
}

impl Blueprint {
    /// Keeps the defaults pinned earlier, unless the spec replaces the pods anyway.
    pub(crate) fn new(
        model: &Model,
        history: &History,
        Installation { defaults, platform }: Installation,
    ) -> Result<Self, InvalidSpec> {
        let (pinned, kept) = match history.pin(model, defaults, platform)? {
            Pin::Render(pinned) => (pinned, None),
            Pin::Keep(pinned, live) => (pinned, Some(live.digest.clone())),
        };
        let template = pod::template(model, &pinned.defaults, platform)?;
        checks::check(model, &template)?;
        Ok(Self {
            pinned,
            platform,
            keeps_deployment: kept.is_some(),
            template_digest: kept.unwrap_or_else(|| digest(&template)),
            digests: ChildKind::ALL.map(|kind| digest(&spec(kind, model, &template))),
        })
    }

    pub(crate) fn digest(&self, kind: ChildKind) -> &str {
        &self.digests[kind as usize]
    }

    /// A Deployment always carries its count: applied without, it would fall back to 1.
    pub(crate) fn manifest(&self, kind: ChildKind, model: &Model, replicas: u32) -> Value {
        let mut template = pod::template(model, &self.pinned.defaults, self.platform)
            .expect("the blueprint was drawn from this generation");
        template["metadata"]["annotations"][DIGEST_ANNOTATION] = json!(self.template_digest);
        let mut spec = spec(kind, model, &template);
        if kind == ChildKind::Deployment {
            spec["replicas"] = replicas.into();
            claim_service_account(&mut spec["template"]);
        }
        object(kind.resource(), model, self.digest(kind), spec)
    }
}

/// The API server copies each of `serviceAccountName` and its alias `serviceAccount` to the other.
/// A copy that we do not own would outlive the original, and bring it back. This changes nothing
/// that the server stores, so it is no part of any digest.
pub(crate) fn claim_service_account(template: &mut Value) {
    let pod = &mut template["spec"];
    let names = ["serviceAccountName", "serviceAccount"].map(|field| pod[field].as_str());
    let name = names.into_iter().flatten().find(|name| !name.is_empty()).map(str::to_owned);
    pod["serviceAccount"] = name.as_deref().unwrap_or_default().into();
    if let Some(name) = name {
        pod["serviceAccountName"] = name.into();
    }
}

fn object(resource: ApiResource, model: &Model, digest: &str, spec: Value) -> Value {
    json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {
            "name": child_name(&model.name_any()),
            "labels": labels(model),
            "annotations": {MODEL_ANNOTATION: model.name_any(), DIGEST_ANNOTATION: digest},
            "ownerReferences": [model.controller_owner_ref(&())],
        },
        "spec": spec,
    })
}

/// The selector of a Model's pods, as `kubectl -l` takes it.
pub(crate) fn selector(model_name: &str) -> String {
    format!("{MANAGED_BY_LABEL}={MANAGED_BY},{MODEL_LABEL}={}", label_value(model_name))
}

fn labels(model: &Model) -> Value {
    json!({MANAGED_BY_LABEL: MANAGED_BY, MODEL_LABEL: label_value(&model.name_any())})
}

fn spec(kind: ChildKind, model: &Model, template: &Value) -> Value {
    match kind {
        ChildKind::Service => json!({
            "selector": labels(model),
            "ports": [{"name": "http", "port": ENGINE_PORT, "targetPort": ENGINE_PORT}],
        }),
        ChildKind::PodDisruptionBudget => json!({
            "selector": {"matchLabels": labels(model)},
            "maxUnavailable": 1,
            // Or a Model that crash-loops would block every drain of its node.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }),
        ChildKind::Deployment => json!({
            "selector": {"matchLabels": labels(model)},
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": rolling_update(model.spec.rollout.clone().unwrap_or_default()),
            },
            "progressDeadlineSeconds": pod::STARTUP_SECONDS,
            "revisionHistoryLimit": 2,
            "template": template,
        }),
    }
}

/// By default no old replica leaves before a new one is Ready, so a broken spec costs nothing.
fn rolling_update(rollout: Rollout) -> Value {
    let no_surge = !may_surge(Some(&rollout));
    let surge = rollout.max_surge.unwrap_or(IntOrString::String("25%".to_owned()));
    let unavailable = rollout.max_unavailable.unwrap_or(IntOrString::Int(no_surge.into()));
    json!({"maxSurge": surge, "maxUnavailable": unavailable})
}

pub(crate) fn may_surge(rollout: Option<&Rollout>) -> bool {
    match rollout.and_then(|rollout| rollout.max_surge.as_ref()) {
        Some(IntOrString::Int(count)) => *count != 0,
        Some(IntOrString::String(percent)) => percent != "0%",
        None => true,
    }
}

fn digest(value: &Value) -> String {
    let mut canonical = value.clone();
    canonical.sort_all_objects();
    short_digest(&canonical.to_string())
}
