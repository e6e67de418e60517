//! What an installation decides: images, budgets, and where to look.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kube::api::{ApiResource, GroupVersionKind};
use weir_crds::{ENGINE_PORT, ModelKey, ModelSpec, PodDefaults, ScaleTargetRef, child_name};

use crate::manifests::{Installation, Platform, Version, default_engine_image};

/// The budget of a Model that has GPUs and names no pool.
const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Config {
    /// Manage Models and Autoscalers in this namespace only; repeat for several [default: all]
    #[arg(long = "namespace", value_name = "NS")]
    pub(crate) namespaces: Vec<String>,

    /// Label selector of the gateway's pods, in the operator's namespace [default: no gateway]
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) gateway_selector: Option<String>,

    /// GPUs that the Models of a pool share; repeat for several pools
    #[arg(long = "gpu-budget", value_name = "POOL=GPUS", value_parser = parse_budget)]
    pub(crate) gpu_budgets: Vec<(String, u32)>,

    /// A kind that an Autoscaler may point at; repeat for several
    #[arg(
        long = "scalable-kind",
        value_name = "KIND=RESOURCE.GROUP",
        value_parser = parse_kind,
        default_values = [
            "Deployment=deployments.apps",
            "StatefulSet=statefulsets.apps",
            "LeaderWorkerSet=leaderworkersets.leaderworkerset.x-k8s.io",
            "Rollout=rollouts.argoproj.io",
        ]
    )]
    scalable_kinds: Vec<ScalableKind>,

    /// Change no workload: every Autoscaler only observes, and Models are not run
    #[arg(long)]
    pub(crate) observe_only: bool,

    /// The cluster's DNS domain, for each Model's status.url
    #[arg(long, default_value = "cluster.local")]
    pub(crate) cluster_domain: String,

    /// Where the images weir, weir-engine and weir-engine-cuda are
    #[arg(long, default_value = "localhost")]
    pub(crate) image_registry: String,

    /// Their tag
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    pub(crate) image_tag: String,

    /// When a Model's pods pull them
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub(crate) image_pull_policy: String,

    /// How Weir's containers in a Model's pods write their logs
    #[arg(long, default_value = "text", value_parser = ["text", "json"])]
    pub(crate) pod_log_format: String,

    /// The operator's own address, in whose family a Model's pods listen [default: IPv4]
    #[arg(long, env = "POD_IP")]
    pod_ip: Option<IpAddr>,

    /// Name no user in a Model's pods, because the cluster assigns one, as OpenShift does
    #[arg(long)]
    assigned_users: bool,
}

#[derive(Clone, Debug)]
struct ScalableKind {
    kind: String,
    resource: String,
    group: String,
}

impl Config {
    /// Where the API serves the workload, if its kind is allowed.
    pub(crate) fn scalable(&self, target: &ScaleTargetRef) -> Option<ApiResource> {
        let (group, version) = target.api_version.split_once('/')?;
        let allowed =
            self.scalable_kinds.iter().find(|it| it.group == group && it.kind == target.kind)?;
        let kind = GroupVersionKind::gvk(group, version, &target.kind);
        Some(ApiResource::from_gvk_with_plural(&kind, &allowed.resource))
    }

    pub(crate) fn pod_defaults(&self, spec: &ModelSpec) -> Installation {
        let ours = |name: &str| format!("{}/{name}:{}", self.image_registry, self.image_tag);
        let defaults = PodDefaults {
            engine_image: default_engine_image(spec, ours),
            sidecar_image: ours("weir"),
            image_pull_policy: self.image_pull_policy.clone(),
            log_format: self.pod_log_format.clone(),
            template_version: Version::LATEST.number(),
        };
        let is_ipv6 = self.pod_ip.is_some_and(|ip| ip.is_ipv6());
        Installation {
            defaults,
            platform: Platform { is_ipv6, assigns_users: self.assigned_users },
        }
    }

    /// The OpenAI base URL of a Model's own Service.
    pub(crate) fn url(&self, key: &ModelKey) -> String {
        let (service, domain) = (child_name(&key.name), &self.cluster_domain);
        format!("http://{service}.{}.svc.{domain}:{ENGINE_PORT}/v1", key.namespace)
    }

    pub(crate) fn budgets(&self) -> BTreeMap<&str, u32> {
        self.gpu_budgets.iter().map(|(pool, gpus)| (pool.as_str(), *gpus)).collect()
    }

    /// The pool that a fleet draws on. One that it has `named` itself may have no budget.
    pub(crate) fn pool_of<'a>(&self, named: Option<&'a str>, gpus: u32) -> Option<&'a str> {
        let has_default = self.gpu_budgets.iter().any(|(pool, _)| pool == DEFAULT_POOL);
        named.or(has_default.then_some(DEFAULT_POOL)).filter(|_| gpus > 0)
    }
}

fn parse_kind(text: &str) -> Result<ScalableKind, &'static str> {
    let parts = text.split_once('=').and_then(|(kind, rest)| Some((kind, rest.split_once('.')?)));
    let (kind, (resource, group)) =
        parts.ok_or("expected a kind and its resource, such as Deployment=deployments.apps")?;
    Ok(ScalableKind { kind: kind.into(), resource: resource.into(), group: group.into() })
}

fn parse_budget(text: &str) -> Result<(String, u32), String> {
    text.split_once('=')
        .and_then(|(pool, gpus)| Some((pool.to_owned(), gpus.parse().ok()?)))
        .filter(|(pool, _)| !pool.is_empty())
        .ok_or_else(|| "expected a pool and a whole number of GPUs, such as h100=8".to_owned())
}
