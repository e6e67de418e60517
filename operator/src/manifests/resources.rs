//! What the engine's container asks of its node.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};
use weir_crds::{DEFAULT_GPU_RESOURCE, ENGINE_CONTAINER, ModelSpec, Source};

use super::engines::launch;
use super::{InvalidSpec, Version};

/// For the HTTP server and the scheduler. Each GPU adds a core, which launches its kernels.
const GPU_POD_CORES: i32 = 2;
/// With those cores, one GPU still fits the smallest common GPU node: 4 cores and 16 GiB.
const GIB_PER_GPU: i32 = 8;
/// A download's size is unknown. These are those of an 8B model, and of a small one.
const GPU_DOWNLOAD: &str = "16Gi";
const CPU_DOWNLOAD: &str = "1Gi";

pub(super) fn engine_resources(spec: &ModelSpec, version: Version) -> Value {
    let mut resources = match &spec.resources {
        Some(resources) => json!(resources),
        None if spec.gpus > 0 && version >= Version::Third => json!({}),
        None => json!({"requests": {"cpu": "100m", "memory": "256Mi"}}),
    };
    if spec.gpus > 0 {
        resources["limits"][spec.gpu_resource()] = spec.gpus.to_string().into();
    }
    resources
}

/// Nodes are tainted with the resource's name, or with their maker's whole card for a slice of it.
pub(super) fn gpu_tolerations(spec: &ModelSpec) -> Value {
    let resource = spec.gpu_resource();
    let card = format!("{}/gpu", maker(resource));
    let mut keys = vec![resource, &card];
    keys.dedup();
    let tolerate = |key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
    keys.into_iter().map(tolerate).collect()
}

/// A patch with the defaults that `pod` leaves open. It is made last, because a request of ours
/// beside a lower limit of the user's would be an invalid pod.
pub(super) fn open_defaults(spec: &ModelSpec, source: &Source, pod: &PodSpec) -> Value {
    let Some(engine) = pod.containers.iter().find(|it| it.name == ENGINE_CONTAINER) else {
        return json!({});
    };
    let mut requests = Vec::new();
    if spec.gpus > 0 {
        requests.push(("cpu", (GPU_POD_CORES + spec.gpus).to_string()));
        requests.push(("memory", format!("{}Gi", GIB_PER_GPU * spec.gpus)));
    }
    let caches_on_node =
        pod.volumes.iter().flatten().any(|it| it.name == "cache" && it.empty_dir.is_some());
    if matches!(source, Source::Hub { .. }) && caches_on_node {
        let size = if spec.gpus > 0 { GPU_DOWNLOAD } else { CPU_DOWNLOAD };
        requests.push(("ephemeral-storage", size.to_owned()));
    }
    let mut patch = json!({"name": ENGINE_CONTAINER});
    for (resource, amount) in requests {
        if !has_limit(engine, resource) && !has_request(engine, resource) {
            patch["resources"]["requests"][resource] = amount.into();
        }
    }
    if spec.gpus == 0
        && let Some((name, value)) = launch(spec).cpu_memory_bound(&spec.engine.args)
        && !has_limit(engine, "memory")
        && engine.env.iter().flatten().all(|variable| variable.name != name)
    {
        patch["env"] = json!([{"name": name, "value": value}]);
    }
    json!({"spec": {"containers": [patch]}})
}

/// No container may take GPUs that nobody counts.
pub(super) fn check_gpus(spec: &ModelSpec, pod: &PodSpec) -> Result<(), InvalidSpec> {
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let limits = containers.flat_map(|container| {
        let limits = container.resources.iter().flat_map(|resources| &resources.limits).flatten();
        limits.map(move |limit| (container.name == ENGINE_CONTAINER, limit))
    });
    for (is_engine, (resource, amount)) in limits {
        let counted = if is_engine && resource == spec.gpu_resource() { spec.gpus } else { 0 };
        let is_gpu = [DEFAULT_GPU_RESOURCE, spec.gpu_resource()].contains(&resource.as_str());
        let uncounted = is_gpu && amount.0 != counted.to_string();
        let unused = resource.starts_with("nvidia.com/") && launch(spec).is_held_to_cpu(spec.gpus);
        if uncounted || unused {
            return Err(InvalidSpec::Unsupported(
                "ask for GPUs with spec.gpus, so that the engine uses them and budgets count them",
            ));
        }
    }
    Ok(())
}

fn maker(resource: &str) -> &str {
    resource.split_once('/').map_or(resource, |(maker, _)| maker)
}

fn has_limit(container: &Container, resource: &str) -> bool {
    container.resources.iter().flat_map(|it| &it.limits).any(|it| it.contains_key(resource))
}

fn has_request(container: &Container, resource: &str) -> bool {
    container.resources.iter().flat_map(|it| &it.requests).any(|it| it.contains_key(resource))
}
