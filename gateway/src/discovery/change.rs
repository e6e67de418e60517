//! News from the API server, cut down to what routing needs.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::core::DeserializeGuard;
use weir_crds::{
    Autoscaler, ENGINE_CONTAINER, ENGINE_PORT, GuardedModel, Model, ModelKey, SIDECAR_CONTAINER,
    SIDECAR_PORT,
};
use weir_watch::ObjectName;

use super::fronted::AutoscalerPod;

pub(super) enum Change {
    Model(ModelKey, Option<Box<Model>>),
    Pod(ObjectName, Option<ServingPod>),
    Autoscaler(ModelKey, Option<Box<Autoscaler>>),
    AutoscalerPod {
        key: ModelKey,
        serial: u64,
        name: String,
        pod: Option<Box<AutoscalerPod>>,
    },
    /// One watch has delivered its first whole list.
    Listed,
    Nothing,
}

/// A pod that is Ready, or that finishes its requests.
#[derive(Clone, PartialEq)]
pub(super) struct ServingPod {
    pub(super) model: ModelKey,
    pub(super) engine: SocketAddr,
    pub(super) sidecar: SocketAddr,
    pub(super) is_draining: bool,
}

impl Change {
    pub(super) fn model(name: ObjectName, model: Option<GuardedModel>) -> Self {
        let key = ModelKey::new(name.0, name.1);
        match model {
            None => Self::Model(key, None),
            Some(GuardedModel(Ok(mut model))) => {
                model.metadata.managed_fields = None;
                Self::Model(key, Some(Box::new(model)))
            }
            Some(GuardedModel(Err(error))) => {
                tracing::warn!(model = %key, %error, "cannot read a Model; its routes stay as they were");
                Self::Nothing
            }
        }
    }

    /// Its `servedNames` are cut to those that the operator has granted.
    pub(super) fn autoscaler(name: ObjectName, new: Option<DeserializeGuard<Autoscaler>>) -> Self {
        let granted = |mut autoscaler: Autoscaler| {
            let Autoscaler { metadata, spec, status } = &mut autoscaler;
            metadata.managed_fields = None;
            let held = status.as_ref().map_or(&[][..], |status| &status.served_names);
            spec.served_names.retain(|name| held.contains(name));
            Box::new(autoscaler)
        };
        Self::Autoscaler(ModelKey::new(name.0, name.1), new.and_then(|it| it.0.ok()).map(granted))
    }

    pub(super) fn pod(name: ObjectName, pod: Option<Pod>) -> Self {
        Self::Pod(name, pod.as_ref().and_then(ServingPod::of))
    }
}

/// Whether a pod is finishing its requests. `None` if it is neither doing that nor Ready.
pub(super) fn drains(pod: &Pod) -> Option<bool> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let is_draining = pod.metadata.deletion_timestamp.is_some();
    (is_draining || conditions.any(|c| c.type_ == "Ready" && c.status == "True"))
        .then_some(is_draining)
}

impl ServingPod {
    fn of(pod: &Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let is_draining = drains(pod)?;
        let ip: IpAddr = status.pod_ip.as_ref()?.parse().ok()?;
        Some(Self {
            model: ModelKey::of_labelled(&pod.metadata)?,
            engine: (ip, port(spec, ENGINE_CONTAINER, "http").unwrap_or(ENGINE_PORT)).into(),
            sidecar: (ip, port(spec, SIDECAR_CONTAINER, "metrics").unwrap_or(SIDECAR_PORT)).into(),
            is_draining,
        })
    }
}

fn port(spec: &PodSpec, container: &str, name: &str) -> Option<u16> {
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let ports = containers.find(|candidate| candidate.name == container)?.ports.as_ref()?;
    ports.iter().find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
}
