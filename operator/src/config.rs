//! What an installation decides: images, budgets, and where to look.

use std::collections::BTreeMap;

use weir_crds::{ENGINE_PORT, ModelKey, ModelSpec, PodDefaults, child_name};

use crate::manifests::{Version, default_engine_image};

/// The budget of a Model that has GPUs and names no pool.
const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Config {
    /// Manage Models in this namespace only; repeat for several [default: all]
    #[arg(long = "namespace", value_name = "NS")]
    pub(crate) namespaces: Vec<String>,

    /// Label selector of the gateway's pods, in the operator's namespace [default: no gateway]
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) gateway_selector: Option<String>,

    /// GPUs that the Models of a pool share; repeat for several pools
    #[arg(long = "gpu-budget", value_name = "POOL=GPUS", value_parser = parse_budget)]
    pub(crate) gpu_budgets: Vec<(String, u32)>,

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
}

impl Config {
    pub(crate) fn pod_defaults(&self, spec: &ModelSpec) -> PodDefaults {
        let ours = |name: &str| format!("{}/{name}:{}", self.image_registry, self.image_tag);
        PodDefaults {
            engine_image: default_engine_image(spec, ours),
            sidecar_image: ours("weir"),
            image_pull_policy: self.image_pull_policy.clone(),
            log_format: self.pod_log_format.clone(),
            template_version: Version::LATEST.number(),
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

    /// The pool that a Model draws on. One that it names itself may have no budget.
    pub(crate) fn pool_of<'a>(&self, spec: &'a ModelSpec) -> Option<&'a str> {
        let has_default = self.gpu_budgets.iter().any(|(pool, _)| pool == DEFAULT_POOL);
        let pool = spec.gpu_pool.as_deref().or(has_default.then_some(DEFAULT_POOL));
        pool.filter(|_| spec.gpus > 0)
    }
}

fn parse_budget(text: &str) -> Result<(String, u32), String> {
    text.split_once('=')
        .and_then(|(pool, gpus)| Some((pool.to_owned(), gpus.parse().ok()?)))
        .filter(|(pool, _)| !pool.is_empty())
        .ok_or_else(|| "expected a pool and a whole number of GPUs, such as h100=8".to_owned())
}
