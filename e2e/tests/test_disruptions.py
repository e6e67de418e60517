"""A Model keeps serving through a broken rollout, a node drain and its namespace's deletion."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness import kube, traffic
from harness.scripted_nodes import scripted_nodes
from harness.wait import wait_for

PROVISION_TIMEOUT = 15


def test_growth_during_a_broken_rollout_goes_to_the_spec_that_works(namespace):
    pace = ["--max-num-seqs=1", "--step-ms=100"]
    autoscaling = {"maxReplicas": 5, "targetTokensInQueue": 10, "scaleDownDelay": "10m"}
    model = namespace.fake_model("outgrown", *pace, autoscaling=autoscaling)
    (first,) = model.wait_for_replicas(1)
    model.patch(engine={"args": ["--nope"]})
    model.wait_for_condition("Degraded", "True", saying="unexpected argument '--nope'")

    def broken():
        pods = [pod for pod in model.pods() if not pod.draining]
        return sum("--nope" in pod.raw["spec"]["containers"][0]["args"] for pod in pods)

    def has_grown():
        assert broken() <= 1
        return len(model.ready_pods()) == 5

    with traffic.streams(model.name, clients=24, tokens=5) as load:
        wait_for("5 working replicas", has_grown)
    wait_for("the broken spec to get its one pod back", lambda: has_grown() and broken() == 1)

    assert load.errors() == []
    assert first.name in [pod.name for pod in model.ready_pods()]
    assert "RolloutFailed" in model.kubectl("get")

    model.patch(engine={"args": pace[:1]}, autoscaling={"maxReplicas": 1})
    model.wait_for_condition("Degraded", "False")
    wait_for("the fixed spec", lambda: model.status()["updatedReplicas"] == len(model.pods()) == 1)


def drain(model):
    """Drain the node of the Model's one pod. Returns the seconds it took, and the fewest Ready."""
    (pod,) = model.ready_pods()
    node, start, fewest = pod.raw["spec"]["nodeName"], time.monotonic(), 1
    command = ["drain", node, "--delete-emptydir-data", "--ignore-daemonsets", "--timeout=4m"]
    draining = ThreadPoolExecutor(1).submit(kube.kubectl, *command)
    while not draining.done():
        fewest = min(fewest, len(model.ready_pods()))
        time.sleep(0.05)
    draining.result()
    return time.monotonic() - start, min(fewest, len(model.ready_pods()))


def test_a_held_drain_waits_for_the_replacement_and_not_for_good(namespace, record_property):
    with scripted_nodes(namespace.name, 2) as nodes:
        model = namespace.fake_model(
            "drained",
            podTemplate=nodes.pod_template(),
            rollout={"holdEviction": True},
            autoscaling={"maxReplicas": 1, "provisionTimeout": "4m"},
        )
        model.wait_for_replicas(1)
        budget = ("poddisruptionbudgets", namespace.name, "drained-weir")
        wait_for("the hold", lambda: kube.get(*budget)["spec"]["maxUnavailable"] == 0)

        took, fewest = drain(model)
        record_property("a held drain, with a replacement", f"{took:.0f} s, fewest Ready {fewest}")
        assert fewest == 1
        wait_for("the count to fall again", lambda: model.size() == len(model.pods()) == 1)

        # The first node is still cordoned, so there is nowhere to go.
        model.patch(autoscaling={"provisionTimeout": f"{PROVISION_TIMEOUT}s"})
        took, fewest = drain(model)
        record_property("a held drain, with no room", f"{took:.0f} s of {PROVISION_TIMEOUT} s")
        assert took >= PROVISION_TIMEOUT - 1
        model.wait_for_warning("no Ready replacement")


def test_a_deleted_namespace_lets_streams_finish_and_ends_once_it_is_touched(namespace):
    model = namespace.fake_model("doomed", "--step-ms=200")
    model.wait_for_replicas(1)
    with traffic.streams(model.name, clients=1, each=1, tokens=60) as load:
        wait_for("the stream to start", lambda: model.held("requestsInFlight") == 1)
        kube.kubectl("delete", "namespace", namespace.name, "--wait=false")
    assert load.errors() == []
    wait_for("the pod to end", lambda: not model.pods())

    # Kubernetes looks again only after half the pods' grace period, or when the namespace changes.
    kube.kubectl("annotate", "namespace", namespace.name, "touched=yes")
    kube.kubectl("wait", "--for=delete", f"namespace/{namespace.name}", "--timeout=2m")
