"""A pod as it was when it was listed, and the servers in it."""

import json
import re
import urllib.request
from dataclasses import dataclass

from harness import kube
from harness.kube import Json

API_PORT = 8000
ADMIN_PORT = 9400


@dataclass(frozen=True)
class Pod:
    raw: Json

    def __repr__(self) -> str:
        return f"Pod({self.name})"

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def draining(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def ready(self) -> bool:
        conditions = self.raw["status"].get("conditions", [])
        passing = any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
        return passing and not self.draining

    def container(self, name: str) -> Json:
        """The status of a container, the sidecar included."""
        status = self.raw["status"]
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return next(container for container in containers if container["name"] == name)

    def url(self, port: int = API_PORT) -> str:
        address = self.raw["status"]["podIP"]
        return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def http(self, path: str, port: int = API_PORT, method: str = "GET") -> str:
        request = urllib.request.Request(self.url(port) + path, method=method)
        with urllib.request.urlopen(request, timeout=30) as answer:
            return str(answer.read().decode())

    def load(self) -> Json:
        """`/load` of a sidecar or a gateway."""
        load: Json = json.loads(self.http("/load", ADMIN_PORT))
        return load

    def metric(self, name: str, port: int = API_PORT, **labels: str) -> float:
        """The sum of the series of `name` that have these labels, which must be exported."""
        series = re.findall(
            rf"^{re.escape(name)}({{.*}})? (\S+)$", self.http("/metrics", port), re.M
        )
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        values = [float(value) for found, value in series if all(w in found for w in wanted)]
        assert values, f"{self.name} does not export {name} {labels}"
        return sum(values)

    def delete(self) -> None:
        namespace = self.raw["metadata"]["namespace"]
        kube.kubectl("delete", "pod", self.name, "--namespace", namespace, "--wait=false")


def find_pods(namespace: str, labels: str) -> list[Pod]:
    return [Pod(raw) for raw in kube.find("pods", namespace, labels)]
