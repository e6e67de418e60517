//! Labels, ports and object names.

use std::fmt;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use sha2::{Digest, Sha256};

use crate::Model;

/// On a Model's pods and children. The value is [`label_value`] of its name.
pub const MODEL_LABEL: &str = "weir.dev/model";
/// On a Model's pods and children: its whole name, which may be too long for a label.
pub const MODEL_ANNOTATION: &str = "weir.dev/model-name";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY: &str = "weir";
/// Selects the pods and children of every Model.
pub const MANAGED_SELECTOR: &str = "app.kubernetes.io/managed-by=weir,weir.dev/model";
/// On a Model: holds its fleet at this many replicas.
pub const PAUSED_REPLICAS_ANNOTATION: &str = "weir.dev/paused-replicas";
/// On a pod, or a pod template: the resource that its GPUs are, if not [`DEFAULT_GPU_RESOURCE`].
pub const GPU_RESOURCE_ANNOTATION: &str = "weir.dev/gpu-resource";
pub const DEFAULT_GPU_RESOURCE: &str = "nvidia.com/gpu";

pub const ENGINE_CONTAINER: &str = "engine";
pub const SIDECAR_CONTAINER: &str = "sidecar";
pub const ENGINE_PORT: u16 = 8000;
pub const SIDECAR_PORT: u16 = 9400;
/// Where a gateway serves `/load`.
pub const GATEWAY_ADMIN_PORT: u16 = 9400;

const MAX_LABEL_LENGTH: usize = 63;
const CHILD_SUFFIX: &str = "-weir";
const DIGEST_LENGTH: usize = 8;

/// Identifies a Model. Displayed as `namespace/name`, the key of a gateway's `/load`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModelKey {
    pub namespace: String,
    pub name: String,
}

impl ModelKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The Model that a pod or a child object is labelled as belonging to.
    pub fn of_labelled(object: &ObjectMeta) -> Option<Self> {
        let labels = object.labels.as_ref()?;
        if labels.get(MANAGED_BY_LABEL)? != MANAGED_BY {
            return None;
        }
        let label = labels.get(MODEL_LABEL)?;
        let whole_name = object
            .annotations
            .as_ref()
            .and_then(|annotations| annotations.get(MODEL_ANNOTATION))
            .filter(|name| label_value(name) == *label);
        Some(Self::new(object.namespace.as_ref()?, whole_name.unwrap_or(label)))
    }
}

impl fmt::Display for ModelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Model {
    pub fn key(&self) -> ModelKey {
        ModelKey::new(self.namespace().unwrap_or_default(), self.name_any())
    }
}

/// A Model's name as a label value: the name itself, unless it is too long.
pub fn label_value(model_name: &str) -> String {
    if model_name.len() <= MAX_LABEL_LENGTH {
        return model_name.to_owned();
    }
    with_digest(model_name, model_name, MAX_LABEL_LENGTH)
}

/// The name of a Model's Deployment, Service and PodDisruptionBudget.
///
/// A Service's name has no dots, starts with a letter and is at most 63 characters. A name
/// that had to be altered carries a digest, so that `a.b` and `a-b` stay apart.
pub fn child_name(model_name: &str) -> String {
    let room = MAX_LABEL_LENGTH - CHILD_SUFFIX.len();
    let mut stem = model_name.replace('.', "-");
    if !stem.starts_with(|first: char| first.is_ascii_lowercase()) {
        stem.insert_str(0, "m-");
    }
    if stem != model_name || stem.len() > room {
        stem = with_digest(&stem, model_name, room);
    }
    stem + CHILD_SUFFIX
}

/// A few hex digits that stand for `text`.
pub fn short_digest(text: &str) -> String {
    Sha256::digest(text)[..DIGEST_LENGTH / 2].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn with_digest(stem: &str, original: &str, max_length: usize) -> String {
    let kept: String = stem.chars().take(max_length - DIGEST_LENGTH - 1).collect();
    let kept = kept.trim_end_matches(['-', '.']);
    format!("{kept}-{}", short_digest(original))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_service_name(name: &str) -> bool {
        name.len() <= 63
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    }

    fn pod(label: &str, annotation: &str) -> ObjectMeta {
        ObjectMeta {
            namespace: Some("team".into()),
            labels: Some(
                [(MANAGED_BY_LABEL, MANAGED_BY), (MODEL_LABEL, label)]
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .into(),
            ),
            annotations: Some([(MODEL_ANNOTATION.to_owned(), annotation.to_owned())].into()),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn a_plain_name_only_gains_the_suffix() {
        assert_eq!(child_name("smollm"), "smollm-weir");
    }

    #[test]
    fn awkward_names_become_distinct_service_names() {
        let long = "x".repeat(252);
        let names = ["qwen2.5", "qwen2-5", "7b", &(long.clone() + "a"), &(long + "b")];
        let children: std::collections::BTreeSet<_> = names.into_iter().map(child_name).collect();
        assert_eq!(children.len(), names.len());
        assert!(children.iter().all(|name| is_service_name(name)));
    }

    #[test]
    fn a_pod_of_a_model_with_a_long_name_maps_back_to_it() {
        let name = "long.".repeat(30) + "name";
        assert!(label_value(&name).len() <= 63);
        let key = ModelKey::of_labelled(&pod(&label_value(&name), &name));
        assert_eq!(key, Some(ModelKey::new("team", name)));
    }

    #[test]
    fn the_label_wins_over_an_annotation_that_disagrees() {
        let key = ModelKey::of_labelled(&pod("mine", "yours"));
        assert_eq!(key, Some(ModelKey::new("team", "mine")));
    }

    #[test]
    fn a_pod_that_weir_does_not_manage_maps_to_no_model() {
        let mut pod = pod("mine", "mine");
        pod.labels.as_mut().unwrap().remove(MANAGED_BY_LABEL);
        assert_eq!(ModelKey::of_labelled(&pod), None);
    }
}
