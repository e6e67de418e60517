"""What a Model's pod gets from its cluster, and from its `podTemplate`."""

import os

import pytest

from harness import node, release, traffic
from harness.paths import ASSIGNS_USERS

ASSIGNED_USER = 1000650000


@pytest.fixture(scope="module")
def filled(module_namespace):
    """The real engine, on weights that an init container copies."""
    weights = {"name": "weights", "mountPath": "/weights"}
    copy = {
        "name": "copy",
        "image": "localhost/busybox:local",
        "command": ["cp", "-R", "/bucket/all-MiniLM-L6-v2", "/weights/minilm"],
        "volumeMounts": [weights, {"name": "bucket", "mountPath": "/bucket", "readOnly": True}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "volumes": [
            {"name": "weights", "emptyDir": {}},
            {"name": "bucket", "persistentVolumeClaim": {"claimName": "models"}},
        ],
        "initContainers": [copy],
        "containers": [{"name": "engine", "volumeMounts": [weights | {"readOnly": True}]}],
    }
    model = module_namespace.model(
        "filled", source="file:///weights/minilm", podTemplate={"spec": pod}
    )
    model.wait_for_replicas(1)
    return model


def test_an_init_container_fills_a_file_source(filled):
    filled.wait_for_condition("MetricsValid", "True")
    answer = traffic.client().embeddings.create(model="filled", input="a weir")
    assert len(answer.data[0].embedding) == 384


def test_every_container_runs_as_the_user_that_the_cluster_assigns_or_else_as_weirs(filled):
    (pod,) = filled.ready_pods()
    containers = [(pod, "engine"), (pod, "sidecar")]
    containers += [(operator, "operator") for operator in release.operators()]
    containers += [(gateway, "gateway") for gateway in release.gateways()]
    users = {os.stat(f"/proc/{node.container_pid(*each)}").st_uid for each in containers}
    assert users == {ASSIGNED_USER if ASSIGNS_USERS else 65532}
