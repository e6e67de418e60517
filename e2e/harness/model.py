"""A Model under test, and the namespace that holds it."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from harness import kube, release
from harness.kube import Json
from harness.paths import CACHE, ROOT
from harness.pod import Pod, find_pods
from harness.wait import PATIENCE, wait_for

CHAT_MODEL = "pvc://models/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "pvc://models/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Model:
    KIND: ClassVar[str] = "Model"

    namespace: str
    name: str

    def apply(self, spec: Json) -> None:
        metadata = {"namespace": self.namespace, "name": self.name}
        kind = {"apiVersion": "weir.dev/v1alpha1", "kind": self.KIND}
        kube.apply(kind | {"metadata": metadata, "spec": spec})

    def patch(self, **spec: Any) -> None:
        """Merge these fields into the spec."""
        self.kubectl("patch", "--type=merge", "--patch", json.dumps({"spec": spec}))

    def kubectl(self, verb: str, *args: str) -> str:
        return kube.kubectl(verb, f"{self.KIND}/{self.name}", "--namespace", self.namespace, *args)

    def status(self) -> Json:
        status: Json = kube.get(f"{self.KIND.lower()}s", self.namespace, self.name).get(
            "status", {}
        )
        return status

    def condition(self, kind: str) -> Json:
        return next((c for c in self.status().get("conditions", []) if c["type"] == kind), {})

    def events(self) -> list[Json]:
        about = f"involvedObject.kind={self.KIND},involvedObject.name={self.name}"
        return kube.find("events", self.namespace, fields=about)

    def size(self) -> int:
        """The count that the operator wrote to the Deployment."""
        return int(kube.get("deployments", self.namespace, f"{self.name}-weir")["spec"]["replicas"])

    def asked_size(self) -> int:
        """The count that was written to the Model's scale subresource, as an HPA does."""
        return int(kube.get("models", self.namespace, self.name)["spec"].get("replicas", 1))

    def pods(self) -> list[Pod]:
        return find_pods(self.namespace, f"weir.dev/model={self.name}")

    def ready_pods(self) -> list[Pod]:
        return [pod for pod in self.pods() if pod.ready]

    def count_pods(self, goes_on: Callable[[], bool]) -> tuple[float, int]:
        """Replica-seconds, starting and draining pods included, and the most pods at once."""
        total, peak, last = 0.0, 0, time.monotonic()
        while goes_on():
            time.sleep(1)
            pods, now = len(self.pods()), time.monotonic()
            total, peak, last = total + pods * (now - last), max(peak, pods), now
        return total, peak

    def held(self, *fields: str) -> float:
        """The sum of these fields of the gateways' `/load`, such as `requestsWaiting`."""
        key = f"{self.namespace}/{self.name}"
        loads = (gateway.load()["models"] for gateway in release.gateways() if gateway.ready)
        return float(sum(load[key][field] for load in loads if key in load for field in fields))

    def tokens_in_queue(self) -> float:
        """The fleet's queue at this moment, read from the gateways and the engines themselves."""
        held = self.held("prefillTokensInQueue", "decodeTokensInQueue")
        return held + sum(pod.metric("vllm:total_tokens_in_queue") for pod in self.ready_pods())

    def time_next_scale_up(
        self, target: float, count: Callable[["Model"], int] = size
    ) -> Future[tuple[float, float]]:
        """When the queue crosses `target` for each replica, and when `count` then grows.

        Call it before the load starts. The first time is that of the last look which found the
        queue under target, so the distance between the two errs on the long side.
        """
        size, start = count(self), time.monotonic()
        assert self.tokens_in_queue() <= target * size, "the queue is over its target already"
        return ThreadPoolExecutor(1).submit(
            self._watch_for_growth, lambda: count(self) > size, target * size, start
        )

    def _watch_for_growth(
        self, has_grown: Callable[[], bool], limit: float, start: float
    ) -> tuple[float, float]:
        under, crossed = start, False
        while not has_grown():
            now = time.monotonic()
            assert now - start < PATIENCE, f"{self.name} did not grow"
            if not crossed and not (crossed := self.tokens_in_queue() > limit):
                under = now
            time.sleep(0.05)
        grew = time.monotonic()
        if not crossed:  # both can happen between two looks
            wait_for("the queue to cross its target", lambda: self.tokens_in_queue() > limit, 5)
        return under, grew

    def wait_for_condition(self, kind: str, status: str, saying: str = "") -> Json:
        def reached() -> Json | None:
            condition = self.condition(kind)
            found = condition.get("status") == status and saying in condition["message"]
            return condition if found else None

        return wait_for(f"{kind}={status} on {self.name}, saying {saying!r}", reached)

    def wait_for_warning(self, saying: str) -> Json:
        def warning() -> Json | None:
            warnings = (event for event in self.events() if event["type"] == "Warning")
            return next((event for event in warnings if saying in event["message"]), None)

        return wait_for(f"a Warning about {self.name}, saying {saying!r}", warning)

    def wait_for_replicas(self, count: int) -> list[Pod]:
        """Wait for exactly `count` Ready pods, by the Model's status too. Others may drain."""

        def reached() -> bool:
            status = self.status()
            counts = [status.get(field) for field in ("desiredReplicas", "readyReplicas")]
            return counts == [count, count] and len(self.ready_pods()) == count

        wait_for(f"{count} ready replicas of {self.name}", reached)
        return self.ready_pods()


@dataclass(frozen=True)
class Namespace:
    name: str

    @classmethod
    def create(cls, name: str) -> "Namespace":
        """A namespace with the claim `models`, which holds what install.sh downloaded."""
        namespace = cls(name)
        kube.create_namespace(name)
        namespace.claim("models", CACHE / "models")
        return namespace

    def claim(self, name: str, folder: Path) -> None:
        manifests = kube.run(ROOT / "e2e/host-claim.sh", self.name, name, folder)
        kube.kubectl("apply", "-f", "-", stdin=manifests)

    def model(self, name: str, **spec: Any) -> Model:
        """Apply a Model. All namespaces share the gateway's names, so give each its own."""
        model = Model(self.name, name)
        model.apply({"source": CHAT_MODEL} | spec)
        return model

    def fake_model(self, name: str, *flags: str, kind: str = "Weir", **spec: Any) -> Model:
        """A Model that runs the paced fake engine with these flags, at next to no CPU.

        `kind` is the `engine.type` that it passes for: Weir, VLLM or SGLang.
        """
        engine = {"type": kind, "image": release.image("weir-fake-engine"), "args": flags}
        resources = {"requests": {"cpu": "25m", "memory": "16Mi"}}
        return self.model(name, **{"engine": engine, "resources": resources} | spec)

    def describe(self) -> str:
        """All that explains a failure."""
        kubectl = ["kubectl", "--namespace", self.name]
        logs = ["logs", "--selector=weir.dev/model", "--all-containers", "--prefix", "--tail=15"]
        return "\n".join(
            [
                kube.run(*kubectl, "get", "models,autoscalers", "--output=yaml"),
                kube.run(*kubectl, "get", "pods"),
                kube.run(*kubectl, "events"),
                kube.run(*kubectl, *logs, "--ignore-errors", "--max-log-requests=100"),
            ]
        )

    def delete(self) -> None:
        """Weir's resources go at once, which frees their served names; the rest in its own time."""
        kube.kubectl("delete", "models,autoscalers", "--all", "--namespace", self.name)
        kube.kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")
