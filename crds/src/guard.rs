//! Keeps one unreadable Model from failing a whole list or watch.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::core::ObjectMeta;
use kube::core::error_boundary::InvalidObject;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Model;

/// List and watch this in place of [`Model`].
///
/// kube's `DeserializeGuard` would fail on a `podTemplate` nested deeper than serde_json's limit
/// of 128, which the API server accepts. Raw JSON is skipped without recursion.
#[derive(Clone, Debug)]
pub struct GuardedModel(pub Result<Model, InvalidObject>);

/// Not the whole metadata: `managedFields` is as deep as the spec.
#[derive(Deserialize)]
struct Identity {
    metadata: Names,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl<'de> Deserialize<'de> for GuardedModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str(raw.get()) {
            Ok(model) => return Ok(Self(Ok(model))),
            Err(error) => error.to_string(),
        };
        let identity: Identity =
            serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
        let Names { namespace, name, uid, resource_version } = identity.metadata;
        let metadata =
            ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() };
        Ok(Self(Err(InvalidObject { error, metadata })))
    }
}

impl Resource for GuardedModel {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        Model::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        Model::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        Model::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Model::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|invalid| &invalid.metadata, Model::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|invalid| &mut invalid.metadata, Model::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{ObjectList, WatchEvent};

    use super::*;

    fn model(depth: usize) -> String {
        let template = r#"{"a":"#.repeat(depth) + "1" + &"}".repeat(depth);
        let metadata = r#"{"name": "m", "resourceVersion": "7"}"#;
        format!(
            r#"{{"metadata": {metadata}, "spec": {{"source": "", "podTemplate": {template}}}}}"#
        )
    }

    #[test]
    fn a_model_nested_too_deep_fails_neither_a_list_nor_a_watch() {
        let list = format!(r#"{{"metadata": {{}}, "items": [{}, {}]}}"#, model(5000), model(3));
        let list: ObjectList<GuardedModel> = serde_json::from_str(&list).unwrap();
        assert!(list.items[0].0.is_err() && list.items[1].0.is_ok());

        let event = format!(r#"{{"type": "ADDED", "object": {}}}"#, model(5000));
        let WatchEvent::<GuardedModel>::Added(deep) = serde_json::from_str(&event).unwrap() else {
            panic!("not the event that was sent");
        };
        assert_eq!(deep.meta().resource_version.as_deref(), Some("7"));
    }
}
