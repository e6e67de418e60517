"""A workload as its user wrote it, with nothing of Weir's in it, and an Autoscaler for it."""

import json
import socket
from dataclasses import dataclass
from typing import Any, ClassVar

from harness import kube, release
from harness.kube import Json
from harness.model import Model, Namespace
from harness.paths import WEIR
from harness.pod import Pod, find_pods
from harness.wait import wait_for

API_VERSIONS = {"LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1"}


def fake_vllm(name: str, *flags: str) -> Json:
    """The paced fake engine, with vLLM's command line and metrics."""
    return {
        "image": release.image("weir-fake-engine"),
        "command": ["vllm", "serve", name, "--host=::", *flags],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
    }


def pod_template(labels: Json, container: Json, drain: int = 3, **spec: Any) -> Json:
    """What PodSecurity `restricted` asks for, a readiness probe, and `drain` seconds to leave."""
    server = {
        "name": "server",
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": drain}}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}}
    usual = {"securityContext": user, "terminationGracePeriodSeconds": drain + 10}
    return {
        "metadata": {"labels": labels},
        "spec": usual | {"containers": [server | container]} | spec,
    }


@dataclass(frozen=True)
class Autoscaler(Model):
    KIND: ClassVar[str] = "Autoscaler"

    def report(self) -> Json:
        command = ["report", self.name, "--namespace", self.namespace, "--format=json"]
        report: Json = json.loads(kube.run(WEIR, *command))["reports"][0]
        return report

    def recommendation(self) -> int:
        return int(self.status().get("desiredReplicas", 0))


@dataclass(frozen=True)
class Workload:
    namespace: str
    name: str
    kind: str = "Deployment"

    @classmethod
    def create(
        cls,
        namespace: Namespace,
        name: str,
        container: Json,
        replicas: int = 1,
        kind: str = "Deployment",
        **pod: Any,
    ) -> "Workload":
        """A Deployment or a StatefulSet, and a Service in front of it."""
        metadata, labels = {"namespace": namespace.name, "name": name}, {"app": name}
        template = pod_template(labels, container, **pod)
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        service = {"selector": labels, "ports": [{"port": 8000}]}
        kube.apply(
            {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        )
        return cls(namespace.name, name, kind)

    def reference(self) -> Json:
        version = API_VERSIONS.get(self.kind, "apps/v1")
        return {"apiVersion": version, "kind": self.kind, "name": self.name}

    def autoscaler(self, name: str = "", **spec: Any) -> Autoscaler:
        autoscaler = Autoscaler(self.namespace, name or self.name)
        autoscaler.apply({"scaleTargetRef": self.reference()} | spec)
        return autoscaler

    def permit(self, autoscaler: Autoscaler) -> None:
        annotation = f"weir.dev/autoscaler={autoscaler.name}"
        kube.kubectl("annotate", self.kind, self.name, "--namespace", self.namespace, annotation)

    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc.cluster.local"

    def url(self) -> str:
        """Once the Service leads to a pod, which is a moment after that pod is Ready."""

        def connects() -> bool:
            socket.create_connection((self.host(), 8000), timeout=1).close()
            return True

        wait_for("the Service to connect", connects)
        return f"http://{self.host()}:8000/v1"

    def get(self) -> Json:
        return kube.get(f"{self.kind.lower()}s", self.namespace, self.name)

    def size(self) -> int:
        return int(self.get()["spec"]["replicas"])

    def pods(self) -> list[Pod]:
        return find_pods(self.namespace, f"app={self.name}")

    def ready_pods(self) -> list[Pod]:
        return [pod for pod in self.pods() if pod.ready]

    def wait_for_replicas(self, count: int, timeout: float = 240) -> list[Pod]:
        def reached() -> bool:
            return self.size() == count == len(self.ready_pods())

        wait_for(f"{count} ready replicas of {self.name}", reached, timeout)
        return self.ready_pods()
