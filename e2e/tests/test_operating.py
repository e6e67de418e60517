"""What a platform team does to Weir: budgets, upgrades, confinement, and living with mistakes."""

import contextlib
import json
import time

import pytest

from harness import kube, release, traffic
from harness.kube import CommandFailed
from harness.model import Namespace
from harness.paths import ASSIGNS_USERS, ROOT
from harness.wait import wait_for

GPU_SLICE = "nvidia.com/mig-1g.10gb"


def may(account, verb, resource, namespace):
    user = f"system:serviceaccount:{release.NAMESPACE}:{account}"
    try:
        kube.kubectl("auth", "can-i", verb, resource, "--namespace", namespace, "--as", user)
    except CommandFailed as refusal:
        assert str(refusal).splitlines()[-1].startswith("no"), refusal
        return False
    return True


def engines(model):
    """Which processes serve the Model: any restart or replacement changes this."""
    return {(pod.name, pod.container("engine")["containerID"]) for pod in model.pods()}


def test_helm_test_passes():
    assert "Succeeded" in release.helm("test", "weir", "--timeout=4m")


def test_the_api_server_accepts_every_example(namespace):
    dry_run = ["apply", "--dry-run=server", "--validate=strict", "--namespace", namespace.name]
    accepted = kube.kubectl(*dry_run, "--filename", ROOT / "examples").splitlines()
    assert len(accepted) == len(list((ROOT / "examples").glob("*.yaml")))


def test_the_pods_of_every_engine_pass_pod_security_and_mount_no_token(namespace):
    nowhere = {"spec": {"nodeSelector": {"no-such": "node"}}}
    engines = [{"type": kind} for kind in ("Weir", "VLLM", "SGLang", "TEI", "LlamaCpp")]
    engines.append({"type": "TGI", "image": "localhost/tgi:rootless"})
    models = [
        namespace.model(f"idle-{each['type'].lower()}", engine=each, gpus=1, podTemplate=nowhere)
        for each in engines
    ]
    for model in models:
        model.wait_for_condition("Ready", "False", saying="No node takes pod")
        (pod,) = model.pods()
        assert "serviceAccountToken" not in json.dumps(pod.raw["spec"])


@pytest.mark.alone  # for the cluster that assigns no users
def test_tgis_default_image_says_that_it_needs_root_where_that_is_forbidden(namespace):
    model = namespace.model("root-tgi", engine={"type": "TGI"}, gpus=1)
    cause = "No node takes pod" if ASSIGNS_USERS else "runAsUser=0"
    model.wait_for_condition("Ready", "False", saying=cause)


@pytest.mark.parametrize("account", ["weir-operator", "weir-gateway"])
def test_weir_can_neither_read_a_secret_nor_write_a_spec(account):
    assert may(account, "list", "models", "default")
    assert not may(account, "patch", "models", "default")
    assert not may(account, "get", "secrets", release.NAMESPACE)
    assert not may(account, "list", "secrets", "default")


def test_a_service_of_the_same_name_is_left_alone_and_reported(namespace):
    where = ["--namespace", namespace.name]
    kube.kubectl("create", "service", "clusterip", "taken-weir", "--tcp=80", *where)
    theirs = kube.get("services", namespace.name, "taken-weir")

    model = namespace.fake_model("taken")

    model.wait_for_condition("Degraded", "True", saying="Service taken-weir")
    model.wait_for_warning("Service taken-weir")
    assert kube.get("services", namespace.name, "taken-weir") == theirs
    kube.kubectl("delete", "service", "taken-weir", *where)
    model.wait_for_replicas(1)


def test_a_rollout_to_a_broken_spec_leaves_the_old_replica_serving_and_says_why(namespace):
    model = namespace.fake_model("v1.5-broken")
    (old,) = model.wait_for_replicas(1)

    model.patch(engine={"args": ["--no-such-flag"]})
    fault = model.wait_for_condition("Degraded", "True", saying="exited with code 2")
    assert fault["reason"] == "RolloutFailed"

    kube.kubectl("rollout", "undo", "deployment", "-n", namespace.name, "-l", "weir.dev/model")
    model.wait_for_warning("Weir reverted the edit")

    model.patch(podTemplate={"spec": {"nodeSelecter": {"a": "b"}}})
    model.wait_for_condition("Degraded", "True", saying="nodeSelecter")

    assert [pod.name for pod in model.ready_pods()] == [old.name]
    assert traffic.stream(traffic.client(), model.name).error is None


def test_only_a_pause_overrules_the_operators_count(namespace):
    model = namespace.fake_model("paused", autoscaling={"maxReplicas": 1})
    model.wait_for_replicas(1)

    model.kubectl("annotate", "weir.dev/paused-replicas=2")
    model.wait_for_condition("ScalingLimited", "True", saying="paused-replicas")
    model.wait_for_replicas(2)

    kube.kubectl("scale", "deployment/paused-weir", "--replicas=3", "-n", namespace.name)
    wait_for("the count to be put back", lambda: model.size() == 2)
    model.wait_for_warning("scaled to 3 by someone else")
    model.kubectl("annotate", "weir.dev/paused-replicas-")
    model.wait_for_replicas(1)


@contextlib.contextmanager
def pretend_gpus(count):
    """An extended resource in the node's status, which only the scheduler looks at."""

    def advertise(gpus):
        status = json.dumps({"status": {"capacity": {GPU_SLICE: str(gpus)}}})
        node = kube.kubectl("get", "nodes", "--output=name").strip()
        kube.kubectl("patch", node, "--subresource=status", "--type=merge", "--patch", status)

    advertise(count)
    try:
        yield
    finally:
        advertise(0)


@pytest.mark.alone
def test_two_models_trade_a_budget_and_never_exceed_it(own_release, namespace):
    release.install({"gpuBudgets": {"default": 4}})
    autoscaling = {"maxReplicas": 6, "targetTokensInQueue": 10, "scaleDownDelay": "2s"}
    spec = {"gpus": 1, "gpuResource": GPU_SLICE, "autoscaling": autoscaling}
    pace = ["--max-num-seqs=1", "--step-ms=100"]

    def wait_for_split(*ready):
        def reached():
            # One list, so one moment. A pod that has ended holds nothing.
            pods = kube.find("pods", namespace.name)
            assert sum(pod["status"]["phase"] in ("Pending", "Running") for pod in pods) <= 4
            return tuple(len(model.ready_pods()) for model in (low, high)) == ready

        wait_for(f"{ready} Ready replicas", reached, interval=0.1)

    # The node has more than the budget, so that only the operator keeps to it.
    with pretend_gpus(12):
        low = namespace.fake_model("low", *pace, **spec)
        high = namespace.fake_model("high", *pace, budgetPriority=1, **spec)
        wait_for_split(1, 1)
        with traffic.streams("low", clients=48, tokens=10) as steady:
            wait_for_split(3, 1)
            with traffic.streams("high", clients=48, tokens=10) as urgent:
                wait_for_split(1, 3)
                limit = low.wait_for_condition("ScalingLimited", "True", saying="4 GPUs")
            high.patch(autoscaling={"maxReplicas": 1})
            wait_for_split(3, 1)

    assert limit["reason"] == "GpuBudget"
    assert steady.errors() + urgent.errors() == []


@pytest.mark.alone
def test_an_upgrade_under_load_cuts_no_stream_and_restarts_no_engine(own_release, namespace):
    newer = "localhost/weir:next"
    kube.run("ctr", "-n", "k8s.io", "images", "tag", "--force", release.image("weir"), newer)
    # A stream lasts 8 s, so it outlives the pause between a gateway's deletion and its SIGTERM.
    model = namespace.fake_model("upgraded", "--step-ms=200", replicas=2)
    model.wait_for_replicas(2)
    before = engines(model)

    with traffic.streams("upgraded", clients=12, tokens=40) as load:
        wait_for("streams to start", lambda: model.held("requestsInFlight") == 12)
        release.install({"image": {"tag": "next"}, "logFormat": "json"})
        upgraded = time.monotonic()
        # Growth shows that the new operator leads, and which template it keeps.
        model.kubectl("scale", "--replicas=3")
        pods = model.wait_for_replicas(3)
        wait_for("a later answer", lambda: any(answer.sent > upgraded for answer in load.answers))

    assert load.errors() == []
    assert before < engines(model)
    images = [pod.raw["spec"]["containers"][0]["image"] for pod in release.gateways()]
    assert images == [newer, newer]
    sidecars = {pod.raw["spec"]["initContainers"][0]["image"] for pod in pods}
    assert sidecars == {release.image("weir")}


@pytest.mark.alone
def test_models_serve_through_an_uninstall_and_a_confined_reinstall(own_release, namespace):
    model = namespace.fake_model("orphan")
    model.wait_for_replicas(1)
    before = engines(model)

    release.uninstall()
    assert traffic.stream(traffic.client(model.status()["url"]), "orphan").error is None

    elsewhere = Namespace("default").fake_model("elsewhere", replicas=0)
    try:
        release.install({"namespaces": [namespace.name], "networkPolicy": {"enabled": True}})
        model.kubectl("scale", "--replicas=2")
        model.wait_for_replicas(2)
        assert before < engines(model)
        assert traffic.stream(traffic.client(), "orphan").error is None
        assert elsewhere.status() == {}
        assert not may("weir-operator", "list", "models", "default")
    finally:
        elsewhere.kubectl("delete")
