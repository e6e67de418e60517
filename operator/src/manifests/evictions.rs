//! A Model's PodDisruptionBudget during a node drain, and under `rollout.holdEviction`.
//!
//! Nothing here needs the pod template, so it all goes on while the spec is invalid.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::ApiResource;
use serde_json::{Value, json};
use weir_crds::{Model, child_name};

use super::{digest, object, spec};
use crate::cluster::ChildKind;

/// After the operator's last renewal.
pub(crate) const HOLD_LAPSES_AFTER: Duration = Duration::from_secs(90);
/// Names the Model of a PodDisruptionBudget whose owner is the hold's Job.
pub(crate) const MODEL_UID_ANNOTATION: &str = "weir.dev/model-uid";
const HELD: &str = "held-";
const KIND: ChildKind = ChildKind::PodDisruptionBudget;

#[derive(Clone, Copy)]
pub(crate) enum Evictions<'a> {
    /// One replica at a time. Replacements that are not Ready must not use that allowance up.
    Allowed { replacements: u32 },
    /// None, while the Job of this UID exists.
    Held { job: &'a str },
}

impl Evictions<'_> {
    pub(crate) fn are_held_by(digest: &str) -> bool {
        digest.starts_with(HELD)
    }

    pub(crate) fn digest(self, model: &Model) -> String {
        let usual = digest(&spec(KIND, model, &Value::Null));
        match self {
            Self::Allowed { replacements: 0 } => usual,
            Self::Allowed { replacements } => format!("{usual}-{replacements}"),
            Self::Held { job } => format!("{HELD}{usual}-{job}"),
        }
    }

    pub(crate) fn manifest(self, model: &Model) -> Value {
        let spec = spec(KIND, model, &Value::Null);
        let mut manifest = object(KIND.resource(), model, &self.digest(model), spec);
        let metadata = &mut manifest["metadata"];
        manifest["spec"]["maxUnavailable"] = match self {
            Self::Allowed { replacements } => json!(1 + replacements),
            Self::Held { job } => {
                metadata["annotations"][MODEL_UID_ANNOTATION] = json!(model.uid());
                metadata["ownerReferences"] = json!([{
                    "apiVersion": "batch/v1",
                    "kind": "Job",
                    "name": child_name(&model.name_any()),
                    "uid": job,
                }]);
                json!(0)
            }
        };
        manifest
    }
}

/// Completes at once and runs no pod. Its template is there to pass validation and policies.
pub(crate) fn hold_job(model: &Model, image: &str) -> Value {
    let spec = json!({
        "completions": 0,
        "parallelism": 0,
        "ttlSecondsAfterFinished": HOLD_LAPSES_AFTER.as_secs(),
        "template": {"spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "never-runs",
                "image": image,
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        }},
    });
    object(ApiResource::erase::<Job>(&()), model, "eviction-hold", spec)
}
