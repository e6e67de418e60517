//! Where one pod is scraped.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Pod;
use weir_crds::{EngineType, ScrapedEngine};
use weir_engines::{Engine, Limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: SocketAddr,
    pub(crate) path: String,
    pub(crate) engine: Option<Engine>,
    /// What the pod's arguments would mean to each of [`Engine::ALL`].
    limits: [Limits; Engine::ALL.len()],
}

/// The pod's address is its node's, where the kubelet and much else listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostNetwork;

impl Target {
    /// `None` for a pod that has no address yet.
    pub fn of(pod: &Pod, engine: &ScrapedEngine) -> Result<Option<Self>, HostNetwork> {
        if pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true)) {
            return Err(HostNetwork);
        }
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
        // Many pods start their engine by `sh -c`, with all its arguments in one.
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let parts = containers.flat_map(|it| it.command.iter().chain(&it.args).flatten());
        let words: Vec<_> =
            parts.flat_map(|part| part.split_whitespace()).map(str::to_owned).collect();
        Ok(ip.map(|ip| Self {
            address: SocketAddr::new(ip, engine.port),
            path: engine.path.clone(),
            engine: engine.kind.map(EngineType::engine),
            limits: Engine::ALL.map(|engine| engine.launch().limits(&words)),
        }))
    }

    pub(crate) fn limits(&self, engine: Engine) -> Limits {
        self.limits[engine as usize]
    }
}
