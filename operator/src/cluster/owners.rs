//! Which Model each watched object belongs to.

use std::collections::HashMap;

use kube::Resource;
use kube::api::ObjectMeta;
use weir_crds::ModelKey;
use weir_watch::ObjectName;

/// Remembers each object's Model, which a deleted or relabelled object no longer says.
pub(super) struct OwnerIndex {
    key_of: fn(&ObjectMeta) -> Option<ModelKey>,
    owners: HashMap<ObjectName, ModelKey>,
}

impl OwnerIndex {
    pub(super) fn new(key_of: fn(&ObjectMeta) -> Option<ModelKey>) -> Self {
        Self { key_of, owners: HashMap::new() }
    }

    /// The Model that loses the object, if any, and then the one that has it.
    pub(super) fn update<K: Resource>(
        &mut self,
        name: &ObjectName,
        object: Option<K>,
    ) -> impl Iterator<Item = (ModelKey, Option<K>)> + use<K> {
        let owner = object.as_ref().and_then(|object| (self.key_of)(object.meta()));
        let former = match &owner {
            Some(owner) => self.owners.insert(name.clone(), owner.clone()),
            None => self.owners.remove(name),
        };
        let former = former.filter(|former| Some(former) != owner.as_ref());
        former.map(|key| (key, None)).into_iter().chain(owner.map(|key| (key, object)))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use serde_json::json;

    use super::*;

    fn update(index: &mut OwnerIndex, model: Option<&str>) -> Vec<String> {
        let pod = model.map(|model| {
            let labels = json!({"app.kubernetes.io/managed-by": "weir", "weir.dev/model": model});
            let metadata = json!({"name": "p", "namespace": "team", "labels": labels});
            serde_json::from_value::<core::Pod>(json!({"metadata": metadata})).unwrap()
        });
        let changes = index.update(&("team".into(), "p".into()), pod);
        changes.map(|(key, pod)| format!("{}{}", pod.map_or('-', |_| '+'), key.name)).collect()
    }

    #[test]
    fn a_relabelled_or_deleted_pod_leaves_its_model() {
        let mut index = OwnerIndex::new(ModelKey::of_labelled);
        assert_eq!(update(&mut index, Some("a")), ["+a"]);
        assert_eq!(update(&mut index, Some("a")), ["+a"]);
        assert_eq!(update(&mut index, Some("b")), ["-a", "+b"]);
        assert_eq!(update(&mut index, None), ["-b"]);
    }
}
