"""The Helm release that the tests share, installed from the packaged chart."""

import functools
import json

from harness import kube
from harness.kube import Json
from harness.paths import ASSIGNS_USERS, CHART
from harness.pod import Pod, find_pods
from harness.wait import wait_for

NAMESPACE = "weir-system"
GATEWAY = f"http://weir-gateway.{NAMESPACE}.svc.cluster.local:8000/v1"


def helm(*args: str, stdin: str = "") -> str:
    return kube.run("helm", "--namespace", NAMESPACE, *args, stdin=stdin)


def install(values: Json | None = None) -> None:
    """Install or upgrade to the chart's defaults with `values` over them, and wait for that."""
    kube.create_namespace(NAMESPACE)
    upgrade = ["upgrade", "--install", "weir", str(CHART), "--reset-values", "--values", "-"]
    helm(*upgrade, stdin=json.dumps({"assignedUsers": ASSIGNS_USERS} | (values or {})))
    settle()


def uninstall() -> None:
    helm("uninstall", "weir")
    wait_for("the release's pods to end", lambda: not operators() and not gateways())


def settle() -> None:
    """Wait until the release runs only what it was last told to, and an operator leads."""
    for name in ("weir-operator", "weir-gateway"):
        kube.kubectl("rollout", "status", f"deployment/{name}", "-n", NAMESPACE, "--timeout=4m")
    wait_for("old pods to end", lambda: all(pod.ready for pod in operators() + gateways()))


def operators() -> list[Pod]:
    return find_pods(NAMESPACE, "app.kubernetes.io/name=weir-operator")


def gateways() -> list[Pod]:
    return find_pods(NAMESPACE, "app.kubernetes.io/name=weir-gateway")


@functools.cache
def image(name: str) -> str:
    """The full name of one of the images that deploy.sh loaded."""
    chart = kube.run("helm", "show", "chart", CHART).splitlines()
    version = next(line.split()[1] for line in chart if line.startswith("appVersion:"))
    return f"localhost/{name}:{version.strip(chr(34))}"


if __name__ == "__main__":
    # A rebuilt image keeps its tag, so only new pods run it.
    for old in operators() + gateways():
        old.delete()
    install()
