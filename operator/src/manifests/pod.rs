//! The pod template of a replica.
//!
//! Any change to what this renders needs a new [`Version`].

use std::net::SocketAddr;
use std::path::Path;

use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::{
    DEFAULT_GPU_RESOURCE, ENGINE_CONTAINER, ENGINE_PORT, GPU_RESOURCE_ANNOTATION, MODEL_ANNOTATION,
    Model, ModelSpec, PodDefaults, SIDECAR_CONTAINER, SIDECAR_PORT, Source,
};
use weir_engines::Limits;

use super::engines::{SOURCE_MOUNT, engine_args, launch};
use super::merge::{merge, named};
use super::resources::{check_gpus, engine_resources, gpu_tolerations, open_defaults};
use super::{InvalidSpec, Platform, Version, digest, labels};

/// How long an engine may take to download and load its model.
pub(super) const STARTUP_SECONDS: u32 = 3600;
/// A pod that is leaving still gets new connections for about this long.
const UNROUTE_SECONDS: u64 = 5;
const USER: u32 = 65532;
const CACHE_MOUNT: &str = "/cache";
const DASHBOARDS_MOUNT: &str = "/etc/weir/dashboards";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Changes when the spec changes the pods. It is of the first version, with no installation's
/// defaults, so that no release changes it.
pub(super) fn spec_digest(model: &Model) -> Result<String, InvalidSpec> {
    Ok(digest(&render(model, &PodDefaults::default(), Platform::default())?))
}

pub(super) fn template(
    model: &Model,
    defaults: &PodDefaults,
    platform: Platform,
) -> Result<Value, InvalidSpec> {
    let template = render(model, defaults, platform)?;
    check(&model.spec, &template)?;
    Ok(template)
}

/// What shapes a pod, besides its Model.
#[derive(Clone, Copy)]
struct Context<'a> {
    defaults: &'a PodDefaults,
    version: Version,
    platform: Platform,
}

fn render(model: &Model, defaults: &PodDefaults, platform: Platform) -> Result<Value, InvalidSpec> {
    let version = Version::of(defaults).unwrap_or(Version::First);
    let platform = if version >= Version::Third { platform } else { Platform::default() };
    let context = Context { defaults, version, platform };
    let spec = &model.spec;
    let source = spec.source.parse()?;
    let (mut volumes, engine_mounts) = engine_volumes(spec, &source);
    let (dashboard_volumes, sidecar_mounts) = dashboard_volumes(spec);
    volumes.extend(dashboard_volumes);
    let mut identity = json!({"metadata": {
        "labels": labels(model),
        "annotations": {MODEL_ANNOTATION: model.name_any()},
    }});
    if spec.gpu_resource() != DEFAULT_GPU_RESOURCE {
        identity["metadata"]["annotations"][GPU_RESOURCE_ANNOTATION] = spec.gpu_resource().into();
    }
    let mut template = json!({"spec": {
        "containers": [engine(model, &source, context, engine_mounts)?],
        "initContainers": [sidecar(spec, context, sidecar_mounts)],
        "volumes": volumes,
        "terminationGracePeriodSeconds": spec.drain_timeout.get().as_secs() + UNROUTE_SECONDS,
        "automountServiceAccountToken": false,
        // A Service named vllm would otherwise set VLLM_PORT.
        "enableServiceLinks": false,
        "securityContext": pod_security(platform),
    }});
    if spec.gpus > 0 {
        template["spec"]["tolerations"] = gpu_tolerations(spec);
    }
    if version >= Version::Second {
        let scratch = volumes.iter().filter(|volume| volume.get("emptyDir").is_some());
        let mut names: Vec<_> = scratch.filter_map(|volume| volume["name"].as_str()).collect();
        names.extend(copy_of_weights(spec, &source).filter(|name| !names.contains(name)));
        template["metadata"]["annotations"][SAFE_TO_EVICT] = names.join(",").into();
    }
    if version >= Version::Third {
        template["spec"]["topologySpreadConstraints"] = json!([{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels(model)},
        }]);
    }
    let overlays = [
        &json!({"spec": {"containers": [{"name": ENGINE_CONTAINER, "env": spec.engine.env}]}}),
        spec.pod_template.as_ref().unwrap_or(&identity),
        &identity,
    ];
    for overlay in overlays {
        merge(&mut template, overlay);
    }
    if version >= Version::Third
        && let Ok(pod) = PodSpec::deserialize(&template["spec"])
    {
        merge(&mut template, &open_defaults(spec, &source, &pod));
    }
    Ok(template)
}

fn pod_security(platform: Platform) -> Value {
    let mut security = json!({
        "runAsNonRoot": true,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    if !platform.assigns_users {
        merge(&mut security, &json!({"runAsUser": USER, "runAsGroup": USER, "fsGroup": USER}));
    }
    security
}

/// The user's `emptyDir` that holds a `file://` source, which the next pod fills again.
fn copy_of_weights<'a>(spec: &'a ModelSpec, source: &Source) -> Option<&'a str> {
    let Source::File { path } = source else { return None };
    let pod = &spec.pod_template.as_ref()?["spec"];
    let mounts = named(&pod["containers"], ENGINE_CONTAINER)["volumeMounts"].as_array()?;
    let holding = mounts.iter().filter(|mount| {
        mount["mountPath"].as_str().is_some_and(|folder| Path::new(path).starts_with(folder))
    });
    holding
        .filter_map(|mount| mount["name"].as_str())
        .find(|name| named(&pod["volumes"], name)["emptyDir"].is_object())
}

fn engine(
    model: &Model,
    source: &Source,
    Context { defaults, version, platform }: Context,
    mounts: Vec<Value>,
) -> Result<Value, InvalidSpec> {
    let spec = &model.spec;
    let launch = launch(spec);
    let health = json!({"path": "/health", "port": ENGINE_PORT});
    let drain = format!("/drain?delay={UNROUTE_SECONDS}");
    let pre_stop = if launch.drains_itself {
        json!({"sleep": {"seconds": UNROUTE_SECONDS}})
    } else {
        json!({"httpGet": {"path": drain, "port": SIDECAR_PORT}})
    };
    let mut container = json!({
        "name": ENGINE_CONTAINER,
        "image": spec.engine.image.as_ref().unwrap_or(&defaults.engine_image),
        "imagePullPolicy": defaults.image_pull_policy,
        "args": engine_args(model, source, platform.any_address())?,
        "env": engine_env(spec, defaults),
        "ports": [{"name": "http", "containerPort": ENGINE_PORT}],
        "resources": engine_resources(spec, version),
        "volumeMounts": mounts,
        "startupProbe": {
            "httpGet": health,
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": STARTUP_SECONDS,
            "terminationGracePeriodSeconds": 10,
        },
        "readinessProbe": {"httpGet": health, "periodSeconds": 2, "timeoutSeconds": 5},
        "livenessProbe": liveness(health),
        "lifecycle": {"preStop": pre_stop},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": restricted(!launch.uses_pytorch),
    });
    if !launch.command.is_empty() {
        container["command"] = json!(launch.command);
    }
    // Still with no capability. An image that the user names gets no more than it asks for.
    let overlay = spec.pod_template.as_ref().unwrap_or(&Value::Null);
    let has_own_image = spec.engine.image.is_some()
        || named(&overlay["spec"]["containers"], ENGINE_CONTAINER)["image"].is_string();
    let needs_root = launch.image_needs_root && !has_own_image;
    if version >= Version::Third && needs_root && !platform.assigns_users {
        merge(&mut container["securityContext"], &json!({"runAsUser": 0, "runAsNonRoot": false}));
    }
    Ok(container)
}

fn engine_env(spec: &ModelSpec, defaults: &PodDefaults) -> Vec<Value> {
    let ours = [
        ("HOME", CACHE_MOUNT),
        ("HF_HOME", "/cache/huggingface"),
        // Python looks the user up by name, and no image lists ours in /etc/passwd.
        ("USER", "weir"),
        ("WEIR_LOG_FORMAT", defaults.log_format.as_str()),
    ];
    let plain = ours.into_iter().chain(launch(spec).env.iter().copied());
    let token = spec.hf_token_secret_ref.iter();
    let token = token.map(|key| json!({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": key}}));
    plain.map(|(name, value)| json!({"name": name, "value": value})).chain(token).collect()
}

/// A native sidecar. A readiness probe would let it stop traffic, and a startup probe would
/// delay the engine, so it has neither.
fn sidecar(spec: &ModelSpec, context: Context, mounts: Vec<Value>) -> Value {
    let Context { defaults, version, platform } = context;
    let mut args = vec![
        format!("--host={}", platform.any_address()),
        format!("--port={SIDECAR_PORT}"),
        format!("--engine-url=http://{}", SocketAddr::new(platform.loopback(), ENGINE_PORT)),
        format!("--engine-type={}", spec.engine.kind.engine().name()),
    ];
    args.extend((!mounts.is_empty()).then(|| format!("--dashboards={DASHBOARDS_MOUNT}")));
    // Not flags, which a sidecar that the user has held at an older release would refuse.
    let Limits { max_sequences, batch_tokens } = launch(spec).limits(&spec.engine.args);
    let limits = [("WEIR_MAX_SEQUENCES", max_sequences), ("WEIR_BATCH_TOKENS", batch_tokens)];
    let limits = limits.into_iter().filter(|_| version >= Version::Second);
    let mut env = vec![json!({"name": "WEIR_LOG_FORMAT", "value": defaults.log_format})];
    env.extend(
        limits.filter_map(|(name, limit)| Some(json!({"name": name, "value": limit?.to_string()}))),
    );
    json!({
        "name": SIDECAR_CONTAINER,
        "restartPolicy": "Always",
        "image": defaults.sidecar_image,
        "imagePullPolicy": defaults.image_pull_policy,
        "command": ["/usr/local/bin/weir-sidecar"],
        "args": args,
        "env": env,
        "ports": [{"name": "metrics", "containerPort": SIDECAR_PORT}],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "256Mi"}},
        "volumeMounts": mounts,
        "livenessProbe": liveness(json!({"path": "/health", "port": SIDECAR_PORT})),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": restricted(true),
    })
}

fn liveness(http_get: Value) -> Value {
    json!({
        "httpGet": http_get,
        "periodSeconds": 5,
        "timeoutSeconds": 5,
        "failureThreshold": 6,
        // Or a hung process would be given the whole of drainTimeout to stop.
        "terminationGracePeriodSeconds": 10,
    })
}

fn restricted(read_only_root: bool) -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": read_only_root,
    })
}

/// The pod's volumes, and where the engine mounts them.
fn engine_volumes(spec: &ModelSpec, source: &Source) -> (Vec<Value>, Vec<Value>) {
    let cache_claim = spec.cache.as_ref().map(|cache| &cache.claim_name);
    let cache = match cache_claim {
        Some(claim) => json!({"name": "cache", "persistentVolumeClaim": {"claimName": claim}}),
        None => json!({"name": "cache", "emptyDir": {}}),
    };
    let mut volumes = vec![cache, json!({"name": "tmp", "emptyDir": {}})];
    let mut mounts = vec![mount("cache", CACHE_MOUNT, false), mount("tmp", "/tmp", false)];
    match source {
        // A pod that lists one claim twice never starts.
        Source::Volume { claim, .. } if Some(claim) == cache_claim => {
            mounts.push(mount("cache", SOURCE_MOUNT, true));
        }
        Source::Volume { claim, .. } => {
            let claim = json!({"claimName": claim, "readOnly": true});
            volumes.push(json!({"name": "source", "persistentVolumeClaim": claim}));
            mounts.push(mount("source", SOURCE_MOUNT, true));
        }
        Source::Hub { .. } | Source::File { .. } => {}
    }
    if launch(spec).uses_pytorch {
        volumes.push(json!({"name": "shm", "emptyDir": {"medium": "Memory"}}));
        mounts.push(mount("shm", "/dev/shm", false));
    }
    (volumes, mounts)
}

/// Whole folders, which the kubelet updates in place. A missing ConfigMap stops no pod.
fn dashboard_volumes(spec: &ModelSpec) -> (Vec<Value>, Vec<Value>) {
    let volume_and_mount = |(index, config_map)| {
        let name = format!("dashboards-{index}");
        let volume = json!({"name": name, "configMap": {"name": config_map, "optional": true}});
        (volume, mount(&name, &format!("{DASHBOARDS_MOUNT}/{config_map}"), true))
    };
    spec.dashboards.iter().enumerate().map(volume_and_mount).unzip()
}

fn mount(volume: &str, path: &str, read_only: bool) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": read_only})
}

/// What `podTemplate` may not do: break the shape of a pod, or take GPUs that nobody counts.
fn check(spec: &ModelSpec, template: &Value) -> Result<(), InvalidSpec> {
    let template = PodTemplateSpec::deserialize(template)
        .map_err(|error| InvalidSpec::PodTemplate(error.to_string()))?;
    let pod = template.spec.unwrap_or_default();
    if pod.containers.iter().all(|container| container.name != ENGINE_CONTAINER) {
        return Err(InvalidSpec::PodTemplate("it removes the engine".to_owned()));
    }
    check_gpus(spec, &pod)
}
