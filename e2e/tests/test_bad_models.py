"""A bad Model is refused when it is applied, or says what is wrong with it."""

import json

import pytest

from harness import kube, release
from harness.kube import CommandFailed
from harness.wait import wait_for


def objective(**fields):
    return {"maxReplicas": 2, "objective": {"timeToFirstToken": "5s"} | fields}


def schedule(**fields):
    window = {"start": "09:00", "end": "17:00", "minReplicas": 2}
    return {"maxReplicas": 2, "schedules": [window | fields]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"source": "s3://bucket/weights"}, "must be hf://"),
        ({"source": "pvc://models/../etc"}, "no '..'"),
        ({"source": "file://weights/llama"}, "file:///path"),
        ({"gpuResource": "amd.com/gpu"}, "gpuResource needs gpus"),
        ({"gpus": 1, "gpuResource": "memory"}, "spec.gpuResource"),
        ({"source": "hf://--api-key/x"}, "must be hf://"),
        ({"autoscaling": {}}, "maxReplicas: Required"),
        ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "at least minReplicas"),
        (
            {"autoscaling": {"maxReplicas": 2, "maxQueueDelay": "1s", "targetTokensInQueue": 9}},
            "not both",
        ),
        ({"autoscaling": objective() | {"maxQueueDelay": "1s"}}, "follows from the objective"),
        ({"autoscaling": objective(timeToFirstToken="0s")}, "more than zero"),
        ({"autoscaling": objective(timePerOutputToken="0ms")}, "more than zero"),
        ({"autoscaling": objective(attainment="100%")}, "such as 99% or 99.9%"),
        ({"autoscaling": schedule(days=["Mon", "Tues"])}, "one of Mon, Tue"),
        ({"autoscaling": schedule(start="9am")}, "from 00:00 to 23:59"),
        ({"autoscaling": schedule(end="09:00")}, "for a whole day"),
        ({"drainTimeout": "soon"}, "drainTimeout"),
        ({"gpus": 2}, "engine.type: VLLM"),
        ({"resources": {"limits": {"nvidia.com/gpu": "1"}}}, "spec.gpus"),
    ],
)
def test_the_api_server_refuses_a_bad_spec(module_namespace, spec, message):
    with pytest.raises(CommandFailed, match=message):
        module_namespace.model("refused", **spec)


def test_an_unknown_time_zone_is_reported_and_the_model_still_serves(namespace):
    autoscaling = schedule(days=["MON", "tuesday"], end="24:00", timeZone="Berlin")
    model = namespace.fake_model("zoned", autoscaling=autoscaling)
    model.wait_for_condition("Degraded", "True", saying='"Berlin" is not a time zone')
    model.wait_for_replicas(1)


def test_a_second_container_that_cannot_start_is_named(namespace):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    proxy = {"name": "proxy", "image": "localhost/absent:1", "imagePullPolicy": "Never"}
    pod = {"spec": {"containers": [proxy | {"securityContext": restricted}]}}
    model = namespace.fake_model("proxied", podTemplate=pod)
    wait_for("the engine to start", lambda: any(map(engine_has_started, model.pods())))
    fault = model.wait_for_condition("Degraded", "True", saying="container proxy cannot start")
    assert fault["reason"] == "ImagePullFailed"


def engine_has_started(pod):
    return any(it.get("started") for it in pod.raw["status"].get("containerStatuses", []))


def test_a_missing_checkpoint_reaches_the_ready_condition(namespace):
    model = namespace.model(
        "missing", source="pvc://models/not-there", resources={"requests": {"cpu": "50m"}}
    )
    model.wait_for_condition("Ready", "False", saying="not-there")


def test_an_unsupported_checkpoint_reaches_the_ready_condition(namespace, tmp_path):
    config = {"architectures": ["MambaForCausalLM"], "model_type": "mamba"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tmp_path.chmod(0o755)
    namespace.claim("mamba", tmp_path)

    model = namespace.model("mamba", source="pvc://mamba", resources={"requests": {"cpu": "50m"}})

    fault = model.wait_for_condition("Ready", "False", saying="Mamba")
    assert "Llama" in fault["message"], "it should list what is supported"


@pytest.mark.parametrize("where", ["a test's namespace", "the release's"])
def test_pod_security_restricted_is_in_force(module_namespace, where):
    """So every other test shows that Weir's pods pass it."""
    namespace = release.NAMESPACE if where == "the release's" else module_namespace.name
    with pytest.raises(CommandFailed, match='violates PodSecurity "restricted'):
        kube.kubectl(
            "run", "plain", "--image=localhost/busybox:local", "--dry-run=server", "-n", namespace
        )
