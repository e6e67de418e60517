"""Nodes that are only objects in the real API server. A thread stands in for their kubelets.

The scheduler, the controllers and the eviction API are real. The pods run nothing and have no
address, and a taint keeps every other test's pods away.
"""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import kube
from harness.kube import Json

LABEL = "weir.dev/scripted-for"
START_SECONDS = 3.0
HEARTBEAT_SECONDS = 10.0


@dataclass(frozen=True)
class ScriptedNodes:
    namespace: str
    names: list[str]

    def pod_template(self) -> Json:
        """Puts a Model's pods on these nodes."""
        tolerations = [{"key": LABEL, "value": self.namespace}]
        return {"spec": {"nodeSelector": {LABEL: self.namespace}, "tolerations": tolerations}}


@contextlib.contextmanager
def scripted_nodes(namespace: str, count: int) -> Iterator[ScriptedNodes]:
    names = [f"{namespace}-node-{index}" for index in range(count)]
    taint = {"key": LABEL, "value": namespace, "effect": "NoSchedule"}
    node = {"apiVersion": "v1", "kind": "Node", "spec": {"taints": [taint]}}
    kube.apply(*(node | {"metadata": {"name": n, "labels": {LABEL: namespace}}} for n in names))
    nodes, stop = ScriptedNodes(namespace, names), threading.Event()
    kubelets = ThreadPoolExecutor(1).submit(_run_kubelets, nodes, stop)
    try:
        yield nodes
    finally:
        stop.set()
        kube.kubectl("delete", "nodes", *names)
        kubelets.result()


def _run_kubelets(nodes: ScriptedNodes, stop: threading.Event) -> None:
    first_seen: dict[str, float] = {}
    heartbeat_at = 0.0
    while not stop.wait(0.25):
        now = time.monotonic()
        # A pod or a node may go between the list and the write.
        with contextlib.suppress(kube.CommandFailed):
            if now >= heartbeat_at:
                for name in nodes.names:
                    _report_node(name)
                heartbeat_at = now + HEARTBEAT_SECONDS
            for pod in kube.find("pods", nodes.namespace):
                name, where = pod["metadata"]["name"], f"--namespace={nodes.namespace}"
                if pod["spec"].get("nodeName") not in nodes.names:
                    continue
                has_started = now - first_seen.setdefault(name, now) >= START_SECONDS
                if "deletionTimestamp" in pod["metadata"]:
                    kube.kubectl("delete", "pod", name, where, "--force", "--wait=false")
                elif has_started and pod["status"]["phase"] == "Pending":
                    _set_status(f"pod/{name}", {"phase": "Running", "conditions": _ready()}, where)


def _report_node(name: str) -> None:
    room = {"cpu": "4", "memory": "8Gi", "ephemeral-storage": "1Ti", "pods": "16"}
    conditions = [_ready()[0] | {"lastHeartbeatTime": _now()}]
    _set_status(f"node/{name}", {"capacity": room, "allocatable": room, "conditions": conditions})


def _ready() -> list[Json]:
    return [{"type": "Ready", "status": "True", "lastTransitionTime": _now()}]


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _set_status(resource: str, status: Json, *flags: str) -> None:
    patch = json.dumps({"status": status})
    kube.kubectl("patch", resource, "--subresource=status", "--patch", patch, *flags)
