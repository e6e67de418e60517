use std::path::Path;

use clap::Parser;
use weir_crds::DEFAULT_GPU_RESOURCE;

use super::*;
use crate::Args;

fn model(mut spec: Value) -> Model {
    spec.as_object_mut().unwrap().entry("source").or_insert("hf://owner/name".into());
    let metadata = json!({"namespace": "team", "name": "m", "uid": "1"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn blueprint(model: &Model) -> Result<Blueprint, InvalidSpec> {
    let config = Args::parse_from(["weir-operator", "--image-tag=1"]).config;
    Blueprint::new(model, &History::default(), config.pod_defaults(&model.spec))
}

fn deployment(spec: Value) -> Value {
    let model = model(spec);
    blueprint(&model).unwrap().manifest(ChildKind::Deployment, &model, 1)["spec"].take()
}

fn pod(spec: Value) -> Value {
    deployment(spec)["template"]["spec"].take()
}

fn command_line(spec: Value) -> String {
    let engine = &pod(spec)["containers"][0];
    let words = [&engine["command"], &engine["args"]].into_iter().filter_map(Value::as_array);
    words.flatten().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn refusal(spec: Value) -> String {
    blueprint(&model(spec)).unwrap_err().to_string()
}

/// The latest version of the template. Once it is released, a difference here needs a new one.
#[test]
fn the_children_of_every_example_are_as_committed() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut examples: Vec<_> = root.join("../examples").read_dir().unwrap().flatten().collect();
    examples.sort_by_key(|example| example.file_name());
    let mut rendered = String::new();
    for example in examples.iter().filter(|file| file.path().extension() == Some("yaml".as_ref())) {
        let text = std::fs::read_to_string(example.path()).unwrap();
        let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        for mut document in documents.into_iter().filter(|document| document["kind"] == "Model") {
            document["metadata"]["uid"] = "1".into();
            let model: Model = serde_json::from_value(document).unwrap();
            let blueprint = blueprint(&model).unwrap();
            let digests = ChildKind::ALL.map(|kind| blueprint.digest(kind)).join(" ");
            rendered += &format!("# {}: {digests}\n", example.file_name().display());
        }
    }
    let model = model(json!({}));
    for kind in ChildKind::ALL {
        let manifest = blueprint(&model).unwrap().manifest(kind, &model, 1);
        rendered += &format!("---\n{}", serde_saphyr::to_string(&manifest).unwrap());
    }
    let path = root.join("snapshots/children.yaml");
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&path, &rendered).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    assert!(committed == rendered, "if that is meant: UPDATE_GOLDEN=1 cargo test -p weir-operator");
}

#[test]
fn each_engine_gets_its_own_flags_and_then_the_users() {
    let line = |kind: &str, gpus: u32| {
        let engine = json!({"type": kind, "args": ["--mine"]});
        command_line(json!({"engine": engine, "gpus": gpus, "servedNames": ["a", "b"]}))
    };
    let expected = [
        ("Weir", 0, "owner/name --host 0.0.0.0 --port 8000 --served-model-name a b --device cpu"),
        ("Weir", 1, "owner/name --host 0.0.0.0 --port 8000 --served-model-name a b --device cuda"),
        (
            "VLLM",
            2,
            "vllm serve owner/name --host 0.0.0.0 --port 8000 --served-model-name a b \
             --tensor-parallel-size 2",
        ),
        (
            "SGLang",
            2,
            "python3 -m sglang.launch_server --model-path owner/name --host 0.0.0.0 --port 8000 \
             --served-model-name a --enable-metrics --tp-size 2",
        ),
        ("TGI", 2, "--model-id owner/name --hostname 0.0.0.0 --port 8000 --num-shard 2"),
        ("TEI", 0, "--model-id owner/name --hostname 0.0.0.0 --port 8000"),
        (
            "LlamaCpp",
            1,
            "--hf-repo owner/name --host 0.0.0.0 --port 8000 --alias a --metrics \
             --threads-http 256 --n-gpu-layers 999",
        ),
    ];
    for (kind, gpus, flags) in expected {
        assert_eq!(line(kind, gpus), format!("{flags} --mine"));
    }
}

#[test]
fn a_user_who_splits_the_gpus_another_way_gets_no_tensor_parallelism_from_us() {
    let engine = json!({"type": "VLLM", "args": ["--data-parallel-size=4"]});
    assert!(!command_line(json!({"engine": engine, "gpus": 4})).contains("tensor"));
}

#[test]
fn a_source_becomes_a_revision_or_a_path_in_a_read_only_volume() {
    assert!(command_line(json!({"source": "hf://a/b@v2"})).starts_with("a/b --revision v2 "));
    let pod = pod(json!({"source": "pvc://weights/llama/8b"}));
    assert_eq!(pod["containers"][0]["args"][0], "/models/llama/8b");
    let claim = json!({"claimName": "weights", "readOnly": true});
    assert_eq!(pod["volumes"][2]["persistentVolumeClaim"], claim);
}

#[test]
fn a_claim_that_is_both_source_and_cache_is_listed_once() {
    let pod = pod(json!({"source": "pvc://disk/model", "cache": {"claimName": "disk"}}));
    assert_eq!(pod["volumes"].to_string().matches("\"disk\"").count(), 1);
}

#[test]
fn one_gpu_picks_the_cuda_image_and_asks_the_scheduler_for_it() {
    let engine = &pod(json!({"gpus": 1}))["containers"][0];
    assert_eq!(engine["image"], "localhost/weir-engine-cuda:1");
    assert_eq!(engine["resources"]["limits"][DEFAULT_GPU_RESOURCE], "1");
}

#[test]
fn a_pod_never_holds_a_gpu_and_runs_on_the_cpu() {
    for args in [json!(["--device", "cpu"]), json!(["--device=cuda", "--device=auto"])] {
        assert!(refusal(json!({"gpus": 1, "engine": {"args": args}})).contains("must use it"));
    }
    for resource in ["nvidia.com/gpu", "nvidia.com/mig-1g.10gb"] {
        let engine = json!({"name": "engine", "resources": {"limits": {resource: "1"}}});
        let template = json!({"spec": {"containers": [engine]}});
        assert!(refusal(json!({"podTemplate": template})).contains("spec.gpus"));
    }
}

#[test]
fn no_other_container_takes_a_gpu_past_the_budgets() {
    let other = json!([{"name": "other", "resources": {"limits": {DEFAULT_GPU_RESOURCE: "1"}}}]);
    for list in ["containers", "initContainers"] {
        let spec = json!({"gpus": 1, "podTemplate": {"spec": {list: other}}});
        assert!(refusal(spec).contains("spec.gpus"));
    }
}

#[test]
fn what_an_engine_cannot_do_is_refused_with_the_remedy() {
    assert!(refusal(json!({"gpus": 2})).contains("engine.type: VLLM"));
    assert!(refusal(json!({"engine": {"type": "TGI"}})).contains("set gpus"));
    let llama = json!({"engine": {"type": "LlamaCpp"}, "source": "hf://a/b@v2"});
    assert!(refusal(llama).contains("remove the @"));
}

/// <https://github.com/ai-dynamo/dynamo/issues/13559>
#[test]
fn dynamo_13559_a_leaving_pod_gets_the_whole_drain_timeout_and_a_hung_one_does_not() {
    let pod = pod(json!({"drainTimeout": "30m"}));
    assert_eq!(pod["terminationGracePeriodSeconds"], 1805);
    assert_eq!(pod["containers"][0]["livenessProbe"]["terminationGracePeriodSeconds"], 10);
}

/// <https://github.com/HabanaAI/vllm-fork/issues/1426>
#[test]
fn vllm_fork_1426_an_engine_that_aborts_on_sigterm_is_drained_before_it_gets_one() {
    let engine = &pod(json!({"engine": {"type": "VLLM"}}))["containers"][0];
    let drain = json!({"httpGet": {"path": "/drain?delay=5", "port": 9400}});
    assert_eq!(engine["lifecycle"]["preStop"], drain);
}

#[test]
fn a_pod_template_merges_over_ours_but_cannot_change_whose_pod_it_is() {
    let template = json!({
        "metadata": {"labels": {"team": "search", "weir.dev/model": "other"}},
        "spec": {
            "tolerations": [{"key": "spot"}],
            "securityContext": {"runAsUser": null},
            "volumes": [{"name": "cache", "hostPath": {"path": "/nvme"}}],
            "containers": [{"name": "engine", "env": [{"name": "HOME", "value": "/home"}]}],
        },
    });
    let merged = &deployment(json!({"gpus": 1, "podTemplate": template}))["template"];
    let (labels, pod) = (&merged["metadata"]["labels"], &merged["spec"]);
    assert_eq!((&labels["team"], &labels[MODEL_LABEL]), (&json!("search"), &json!("m")));
    assert_eq!(pod["tolerations"].as_array().unwrap().len(), 2);
    assert_eq!(pod["securityContext"].get("runAsUser"), None);
    assert_eq!(pod["volumes"][0], template["spec"]["volumes"][0]);
    assert_eq!(pod["containers"][0]["env"][0], json!({"name": "HOME", "value": "/home"}));
    assert_eq!(pod["containers"][0]["image"], "localhost/weir-engine-cuda:1");
}

#[test]
fn a_pod_template_of_any_shape_is_merged_or_refused() {
    let odd = [json!(7), json!("text"), json!([[]]), json!([null]), json!(null), json!({})];
    for value in odd {
        for template in [
            json!({"metadata": value}),
            json!({"metadata": {"annotations": value}}),
            json!({"spec": value}),
            json!({"spec": {"containers": value}}),
            json!({"spec": {"containers": [{"name": "engine", "env": value}]}}),
        ] {
            let model = model(json!({"podTemplate": template}));
            match blueprint(&model) {
                Ok(blueprint) => {
                    let manifest = blueprint.manifest(ChildKind::Deployment, &model, 1);
                    assert_eq!(
                        manifest["spec"]["template"]["metadata"]["labels"][MODEL_LABEL],
                        "m"
                    );
                }
                Err(error) => assert!(matches!(error, InvalidSpec::PodTemplate(_)), "{error}"),
            }
        }
    }
}

#[test]
fn dashboards_are_mounted_as_folders_that_may_be_missing() {
    let pod = pod(json!({"dashboards": ["latency"]}));
    let mount = json!({
        "name": "dashboards-0", "mountPath": "/etc/weir/dashboards/latency", "readOnly": true,
    });
    assert_eq!(pod["initContainers"][0]["volumeMounts"], json!([mount]));
    assert_eq!(pod["volumes"][2]["configMap"], json!({"name": "latency", "optional": true}));
}

#[test]
fn the_cluster_autoscaler_may_evict_our_scratch_volumes_unless_the_user_says_otherwise() {
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let evictable =
        |spec| deployment(spec)["template"]["metadata"]["annotations"].get(key).cloned();
    assert_eq!(evictable(json!({"engine": {"type": "VLLM"}})).unwrap(), "cache,tmp,shm");
    let theirs = json!({"spec": {"volumes": [{"name": "results", "emptyDir": {}}]}});
    let spec = json!({"cache": {"claimName": "disk"}, "podTemplate": theirs});
    assert_eq!(evictable(spec).unwrap(), "tmp");
    assert_eq!(evictable(json!({"podTemplate": {"metadata": {"annotations": {key: null}}}})), None);
}

#[test]
fn a_rollout_without_surge_may_take_one_replica_down() {
    let strategy = &deployment(json!({"rollout": {"maxSurge": 0}}))["strategy"];
    assert_eq!(strategy["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
}

#[test]
fn the_sidecar_is_told_the_limits_that_vllm_does_not_export() {
    let args = ["--max-num-seqs=4", "--max-num-seqs", "8", "--max-num-batched-tokens=8k"];
    let pod = pod(json!({"engine": {"type": "VLLM", "args": args}}));
    let limits = &pod["initContainers"][0]["env"].as_array().unwrap()[1..];
    assert_eq!(limits, [json!({"name": "WEIR_MAX_SEQUENCES", "value": "8"})]);
}

fn pod_under(flag: &str, spec: Value) -> Value {
    let (model, config) = (model(spec), Args::parse_from(["weir-operator", flag]).config);
    let blueprint = Blueprint::new(&model, &History::default(), config.pod_defaults(&model.spec));
    blueprint.unwrap().manifest(ChildKind::Deployment, &model, 1)["spec"]["template"]["spec"].take()
}

fn requests(spec: Value) -> Value {
    pod(spec)["containers"][0]["resources"]["requests"].take()
}

/// An upgrade must render them again exactly, whatever the cluster is now said to ask for.
#[test]
fn earlier_versions_of_the_template_never_change() {
    let specs = [
        json!({}),
        json!({"gpus": 1, "source": "pvc://weights/8b", "dashboards": ["latency"]}),
        json!({"engine": {"type": "VLLM", "args": ["--max-num-seqs=4"]}}),
        json!({"engine": {"type": "SGLang"}, "gpus": 2}),
        json!({"engine": {"type": "TGI"}, "gpus": 1}),
        json!({"engine": {"type": "TEI"}, "cache": {"claimName": "disk"}}),
        json!({"engine": {"type": "LlamaCpp"}, "resources": {"limits": {"cpu": "1"}}}),
    ];
    let digests = [Version::First, Version::Second].map(|version| {
        let defaults =
            weir_crds::PodDefaults { template_version: version.number(), ..Default::default() };
        let platform = Platform { is_ipv6: true, assigns_users: true };
        let render = |spec: &Value| pod::template(&model(spec.clone()), &defaults, platform);
        digest(&specs.iter().map(|spec| render(spec).unwrap()).collect())
    });
    assert_eq!(digests, ["e66a53fd", "c773666d"]);
}

#[test]
fn on_ipv6_every_engine_and_its_sidecar_listen_on_ipv6() {
    for kind in ["Weir", "VLLM", "SGLang", "TGI", "TEI", "LlamaCpp"] {
        let spec = json!({"engine": {"type": kind}, "gpus": 1});
        let text = pod_under("--pod-ip=fd00::7", spec.clone()).to_string();
        for expected in [r#""::","--port""#, "--host=::", "--engine-url=http://[::1]:8000"] {
            assert!(text.contains(expected), "{kind}: {text}");
        }
        assert!(!pod_under("--pod-ip=10.0.0.7", spec).to_string().contains("::"));
    }
}

#[test]
fn where_users_are_assigned_a_pod_names_none() {
    let pod = pod_under("--assigned-users", json!({}));
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert!(!pod.to_string().contains("65532"));
}

/// <https://github.com/huggingface/text-generation-inference/issues/3082>
#[test]
fn tgi_3082_only_the_engine_of_tgis_default_image_runs_as_root() {
    let tgi = pod(json!({"engine": {"type": "TGI"}, "gpus": 1}));
    let engine = &tgi["containers"][0]["securityContext"];
    assert_eq!((&engine["runAsUser"], &engine["runAsNonRoot"]), (&json!(0), &json!(false)));
    assert_eq!(engine["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(tgi["securityContext"]["runAsUser"], 65532);
    let own = pod(json!({"engine": {"type": "TGI", "image": "mine"}, "gpus": 1}));
    let mut spec = json!({"engine": {"type": "TGI"}, "gpus": 1});
    let assigned = pod_under("--assigned-users", spec.clone());
    spec["podTemplate"] = json!({"spec": {"containers": [{"name": "engine", "image": "mine"}]}});
    for pod in [own, assigned, pod(spec)] {
        assert_eq!(pod["containers"][0]["securityContext"].get("runAsUser"), None);
    }
}

#[test]
fn a_gpu_pod_requests_cores_and_memory_unless_the_user_names_them() {
    let all = json!({"cpu": "3", "memory": "8Gi", "ephemeral-storage": "16Gi"});
    assert_eq!(requests(json!({"gpus": 1})), all);
    let mut spec = json!({"gpus": 4, "engine": {"type": "VLLM"}, "cache": {"claimName": "disk"}});
    assert_eq!(requests(spec.clone()), json!({"cpu": "6", "memory": "32Gi"}));
    spec["resources"] = json!({"requests": {"memory": "1Gi"}});
    let engine = json!({"name": "engine", "resources": {"limits": {"cpu": "2"}}});
    spec["podTemplate"] = json!({"spec": {"containers": [engine]}});
    assert_eq!(requests(spec), json!({"memory": "1Gi"}));
}

#[test]
fn vllm_on_a_cpu_gets_a_bounded_cache_unless_the_user_bounds_its_memory() {
    let space = |spec| {
        let pod = pod(spec);
        merge::named(&pod["containers"][0]["env"], "VLLM_CPU_KVCACHE_SPACE")["value"].clone()
    };
    let vllm = json!({"type": "VLLM"});
    assert_eq!(space(json!({"engine": vllm})), "4");
    let env = json!([{"name": "VLLM_CPU_KVCACHE_SPACE", "value": "9"}]);
    assert_eq!(space(json!({"engine": {"type": "VLLM", "env": env}})), "9");
    for spec in [
        json!({"engine": vllm, "gpus": 1}),
        json!({"engine": vllm, "resources": {"limits": {"memory": "32Gi"}}}),
        json!({"engine": {"type": "VLLM", "args": ["--kv-cache-memory-bytes=1G"]}}),
    ] {
        assert_eq!(space(spec), Value::Null);
    }
}

#[test]
fn another_gpu_resource_is_requested_tolerated_and_counted() {
    let slice = "nvidia.com/mig-3g.40gb";
    let mut spec = json!({"gpus": 1, "gpuResource": slice});
    let mut template = deployment(spec.clone())["template"].take();
    assert_eq!(template["spec"]["containers"][0]["resources"]["limits"], json!({slice: "1"}));
    let tolerations = &template["spec"]["tolerations"];
    assert_eq!([&tolerations[0]["key"], &tolerations[1]["key"]], [slice, DEFAULT_GPU_RESOURCE]);
    let identity = json!({"uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"});
    merge::merge(&mut template["metadata"], &identity);
    let running = crate::cluster::Pod::summarise(&serde_json::from_value(template).unwrap());
    assert_eq!(running.unwrap().gpus, 1);

    for (resource, amount) in [(slice, "2"), (DEFAULT_GPU_RESOURCE, "1")] {
        let engine = json!({"name": "engine", "resources": {"limits": {resource: amount}}});
        spec["podTemplate"] = json!({"spec": {"containers": [engine]}});
        assert!(refusal(spec.clone()).contains("spec.gpus"));
    }
}

#[test]
fn a_file_source_is_passed_on_and_its_copy_keeps_no_node_from_being_emptied() {
    let mounts = json!([{"name": "weights", "mountPath": "/weights"}]);
    let theirs = json!({"spec": {
        "volumes": [{"name": "weights", "emptyDir": {}}],
        "containers": [{"name": "engine", "volumeMounts": mounts}],
    }});
    let spec = json!({"source": "file:///weights/8b/", "podTemplate": theirs});
    let template = &deployment(spec)["template"];
    assert_eq!(template["spec"]["containers"][0]["args"][0], "/weights/8b");
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    assert_eq!(template["metadata"]["annotations"][key], "cache,tmp,weights");
}
