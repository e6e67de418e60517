"""An Autoscaler on workloads that Weir did not make."""

import pytest

from harness import kube, llama_cpp, release, traffic
from harness.paths import WEIR
from harness.pod import ADMIN_PORT
from harness.wait import holds, wait_for
from harness.workload import Autoscaler, Workload, fake_vllm, pod_template

AUTOSCALING = {"maxReplicas": 2, "targetTokensInQueue": 256, "scaleDownDelay": "5s"}
PACE = ["--step-ms=20", "--max-num-seqs=2"]


def overload(url, model):
    api = traffic.client(url)
    return traffic.Traffic(lambda: traffic.stream(api, model, tokens=64), clients=12)


def recommended_by_gauge(autoscaler):
    (leader,) = [pod for pod in release.operators() if pod.metric("weir_operator_leader", 9400)]
    labels = {"namespace": autoscaler.namespace, "model": autoscaler.name}
    return leader.metric("weir_model_desired_replicas", ADMIN_PORT, **labels)


@pytest.mark.alone
def test_plain_llama_cpp_is_observed_then_scaled_then_woken_from_zero(namespace, tmp_path):
    llama_cpp.prepare(namespace, tmp_path)
    flags = "--host :: --port 8000 --metrics --threads-http 64 --model /gguf/random.gguf"
    container = {
        "image": llama_cpp.IMAGE,
        "args": [*flags.split(), *llama_cpp.FLAGS],
        "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "300m", "memory": "1Gi"}},
        "volumeMounts": [{"name": "gguf", "mountPath": "/gguf"}],
    }
    volume = {"name": "gguf", "persistentVolumeClaim": {"claimName": "gguf"}}
    workload = Workload.create(namespace, "plain-llama", container, volumes=[volume])
    workload.wait_for_replicas(1)
    generation = workload.get()["metadata"]["generation"]

    autoscaler = workload.autoscaler(autoscaling=AUTOSCALING)
    autoscaler.wait_for_condition("MetricsValid", "True")
    autoscaler.wait_for_condition("ScaleDownSafe", "False", "llama.cpp may then cut")
    with overload(workload.url(), workload.name) as load:
        wait_for("a recommendation to grow", lambda: autoscaler.recommendation() == 2)
        assert recommended_by_gauge(autoscaler) == 2
        autoscaler.patch(mode="Scale")
        autoscaler.wait_for_condition("ScalingActive", "False", "weir.dev/autoscaler=plain-llama")
        assert (workload.get()["metadata"]["generation"], workload.size()) == (generation, 1)
        workload.permit(autoscaler)
        workload.wait_for_replicas(2)
    assert load.errors() == []
    workload.wait_for_replicas(1)

    autoscaler.patch(autoscaling={"minReplicas": 0, "idleTimeout": "5s"})
    autoscaler.wait_for_condition("ScalingLimited", "True", "servedNames")
    autoscaler.patch(servedNames=[workload.name])
    wait_for("the last pod to end", lambda: not workload.pods())
    with traffic.streams(workload.name, clients=12, each=2) as woken:
        wait_for("the gateway to hold requests", lambda: autoscaler.held("requestsWaiting"))
    assert (woken.errors(), len(woken.answers)) == ([], 24)

    report = autoscaler.report()
    assert report["observed"]["predicted"]["replicaHours"] > 0
    assert report["scaled"]["measured"]["coldStarts"] >= 2


def test_it_stands_back_for_the_real_hpa_and_takes_over_at_the_same_size(namespace):
    workload = Workload.create(namespace, "beside-hpa", fake_vllm("beside-hpa"))
    metadata = {"namespace": namespace.name, "name": "theirs"}
    spec = {"scaleTargetRef": workload.reference(), "minReplicas": 3, "maxReplicas": 3}
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    kube.apply(kind | {"metadata": metadata, "spec": spec})
    pods = {pod.name for pod in workload.wait_for_replicas(3)}

    autoscaling = {"maxReplicas": 4, "scaleDownDelay": "15s"}
    autoscaler = workload.autoscaler(mode="Scale", autoscaling=autoscaling)
    workload.permit(autoscaler)
    autoscaler.wait_for_condition("ScalingActive", "False", "HorizontalPodAutoscaler theirs")
    autoscaler.wait_for_warning("has the same target")
    wait_for("a recommendation to shrink", lambda: autoscaler.recommendation() == 1)
    assert {pod.name for pod in workload.pods()} == pods

    kube.kubectl("delete", "hpa", "theirs", "--namespace", namespace.name)
    holds("the same pods serve", lambda: {pod.name for pod in workload.ready_pods()} == pods, 8)
    autoscaler.wait_for_condition("ScalingActive", "True")
    workload.wait_for_replicas(1)


def test_a_stateful_set_grows_and_shrinks_and_its_pods_are_not_marked(namespace):
    workload = Workload.create(namespace, "ordered", fake_vllm("m", *PACE), kind="StatefulSet")
    autoscaler = workload.autoscaler(mode="Scale", autoscaling=AUTOSCALING)
    workload.permit(autoscaler)
    (first,) = workload.wait_for_replicas(1)
    with overload(f"{first.url()}/v1", "m") as load:
        workload.wait_for_replicas(2)
    assert load.errors() == []
    workload.wait_for_replicas(1)
    assert not any("annotations" in pod.raw["metadata"] for pod in workload.pods())


def install_leader_worker_set_crd():
    """A stand-in, with the real one's names and scale paths."""
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.hpaPodSelector",
    }
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"scale": scale}}
    names = {"kind": "LeaderWorkerSet", "plural": "leaderworkersets"}
    group = "leaderworkerset.x-k8s.io"
    spec = {"group": group, "names": names, "scope": "Namespaced", "versions": [version]}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    kube.apply(kind | {"metadata": {"name": f"leaderworkersets.{group}"}, "spec": spec})
    kube.kubectl("wait", f"crd/leaderworkersets.{group}", "--for=condition=Established")


def test_a_custom_resource_scales_in_groups_of_which_only_the_leaders_are_read(namespace):
    install_leader_worker_set_crd()
    workload = Workload(namespace.name, "groups", "LeaderWorkerSet")
    metadata = {"namespace": namespace.name, "name": workload.name}
    status = {"replicas": 1, "hpaPodSelector": "app=groups,worker-index=0"}
    kind = {key: workload.reference()[key] for key in ("apiVersion", "kind")}
    kube.apply(kind | {"metadata": metadata, "spec": {"replicas": 1}, "status": status})

    def add_group(group):
        """As its controller would."""
        for index in "01":
            pod = pod_template({"app": "groups", "worker-index": index}, fake_vllm("m", *PACE))
            pod["metadata"] |= metadata | {"name": f"groups-{group}-{index}"}
            kube.apply({"apiVersion": "v1", "kind": "Pod"} | pod)
        wait_for("the group", lambda: len(workload.ready_pods()) == 2 * (group + 1))

    add_group(0)
    autoscaler = workload.autoscaler(mode="Scale", autoscaling=AUTOSCALING)
    workload.permit(autoscaler)
    with overload(f"{workload.ready_pods()[0].url()}/v1", "m") as load:
        wait_for("a second group to be asked for", lambda: workload.size() == 2)
        add_group(1)
        wait_for("two leaders", lambda: autoscaler.status()["readyReplicas"] == 2)
    assert load.errors() == []
    wait_for("one group to be asked for", lambda: workload.size() == 1)
    assert autoscaler.status()["replicas"] == 2


def test_each_mistake_gets_a_condition_that_says_what_to_do_and_changes_no_size(namespace):
    workload = Workload.create(namespace, "mistaken", fake_vllm("m"), replicas=2)
    pods = workload.wait_for_replicas(2)
    autoscaler = Autoscaler(namespace.name, workload.name)
    workload.permit(autoscaler)
    spec = {"mode": "Scale", "autoscaling": {"maxReplicas": 1}}
    spec["scaleTargetRef"] = right = workload.reference()
    for mistake, kind, status, saying in [
        ({"scaleTargetRef": {"name": "typo"}}, "Degraded", "True", "no Deployment typo"),
        (
            {"scaleTargetRef": right | {"kind": "ReplicaSet"}},
            "Degraded",
            "True",
            "autoscalers.kinds",
        ),
        ({"scaleTargetRef": right | {"apiVersion": "apps/v9"}}, "Degraded", "True", "apiVersion"),
        ({"engine": {"port": 8001}}, "MetricsValid", "False", "Set spec.engine.port"),
        ({"engine": {"path": "/health"}}, "MetricsValid", "False", "no engine that Weir knows"),
        ({"engine": {"type": "TGI"}}, "MetricsValid", "False", "Check spec.engine.type"),
    ]:
        autoscaler.apply(spec | mistake)
        autoscaler.wait_for_condition(kind, status, saying)

    for pod in pods:
        pod.http("/fake/rename?from=vllm:num_requests_waiting&to=vllm:waiting", method="POST")
    autoscaler.apply(spec)
    autoscaler.wait_for_condition("MetricsValid", "False", "`vllm:num_requests_waiting`")
    holds("the size stays", lambda: workload.size() == 2, 4)
    for pod in pods:
        pod.http("/fake/restore", method="POST")
    workload.wait_for_replicas(1)


@pytest.mark.alone
def test_an_installation_for_observing_can_change_nothing_and_keeps_the_report(
    namespace, own_release, tmp_path
):
    workload = Workload.create(namespace, "watched", fake_vllm("m"), replicas=2)
    autoscaler = workload.autoscaler(autoscaling=AUTOSCALING)
    wait_for("a recommendation to shrink", lambda: autoscaler.recommendation() == 1)
    before = autoscaler.report()["observed"]

    release.install({"autoscalers": {"observeOnly": True}})
    account = f"system:serviceaccount:{release.NAMESPACE}:weir-operator"
    rights = kube.kubectl("auth", "can-i", "--list", "-n", namespace.name, "--as", account)
    writable = {
        line.split()[0]
        for line in rights.splitlines()
        if any(verb in line for verb in ("create", "patch", "update", "delete"))
        and not line.startswith("selfsubject")
    }
    assert writable == {"autoscalers.weir.dev/status", "events.events.k8s.io"}

    workload.permit(autoscaler)
    autoscaler.patch(mode="Scale")
    autoscaler.wait_for_condition("ScalingActive", "False", "autoscalers.observeOnly")
    after = autoscaler.report()["observed"]
    assert workload.size() == 2 and after["seconds"] > before["seconds"]
    assert before["predicted"]["replicaHours"] < after["predicted"]["replicaHours"]
    assert after["predicted"]["replicaHours"] < after["measured"]["replicaHours"]
    text = kube.run(WEIR, "report", "-n", namespace.name, "--plot", tmp_path / "report.svg")
    assert "Weir would have used" in text and "<svg" in (tmp_path / "report.svg").read_text()
    autoscaler.kubectl("delete")
