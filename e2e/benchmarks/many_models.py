"""The operator at 100 and at 1,000 Models of five replicas. docs/benchmarks.md has the method.

    many_models.py BINARIES [COUNT...]

The API server, the operator and the gateway are real. The pods are objects that this script
creates and marks Ready, and fake sidecars answer for them.
"""

import contextlib
import http.client
import json
import math
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import fake_sidecars
from harness import kube
from harness.kube import Json
from harness.node import daemon_pid
from harness.paths import LOGS, ROOT, STATE
from harness.wait import wait_for

REPLICAS = 5
SECONDS = 30
OPERATOR, GATEWAY = "127.2.0.1", "127.2.0.2"
PODS = "/api/v1/namespaces/default/pods"
MODELS = "/apis/weir.dev/v1alpha1/namespaces/default/models"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
WRITTEN = "models|deployments|services|poddisruptionbudgets|pods|events"
INTERVAL = "weir_operator_decision_interval_seconds"

connections = threading.local()


def api(method: str, path: str, body: Json | None = None) -> str:
    """On a kept-alive connection, since filling the cluster takes 12,000 calls."""
    if getattr(connections, "used", 0) < time.monotonic() - 30:
        context = ssl.create_default_context(cafile=STATE / "pki/ca.crt")
        context.load_cert_chain(STATE / "pki/admin.crt", STATE / "pki/admin.key")
        port = int(os.environ.get("CLUSTER_PORT", "16443"))
        connections.api = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    connections.used = time.monotonic()
    media = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connections.api.request(method, path, body and json.dumps(body), {"content-type": media})
    answer = connections.api.getresponse()
    text: str = answer.read().decode()
    if answer.status >= 300:
        raise OSError(text)
    return text


def add_ready_pod(name: str, template: Json, address: str) -> None:
    api("POST", PODS, template | {"metadata": template["metadata"] | {"name": name}})
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
    status = {"phase": "Running", "podIP": address, "conditions": [ready]}
    api("PATCH", f"{PODS}/{name}/status", {"status": status})


def add_model(index: int) -> None:
    # The autoscaler decides as usual, but the count stays, because nothing here would follow it.
    autoscaling = {"minReplicas": REPLICAS, "maxReplicas": REPLICAS}
    spec = {"source": "hf://owner/model", "autoscaling": autoscaling}
    model = {"apiVersion": "weir.dev/v1alpha1", "kind": "Model", "spec": spec}
    api("POST", MODELS, model | {"metadata": {"name": f"m{index}"}})


def add_replicas(index: int) -> None:
    deployment = wait_for("a Deployment", lambda: api("GET", f"{DEPLOYMENTS}/m{index}-weir"))
    template = json.loads(deployment)["spec"]["template"]
    for pod in range(index * REPLICAS, (index + 1) * REPLICAS):
        add_ready_pod(f"p{pod}", template, fake_sidecars.address(pod))


@contextlib.contextmanager
def running(name: str, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with (LOGS / f"{name}.log").open("a") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()


def total(metrics: str, series: str) -> float:
    return sum(float(value) for value in re.findall(rf"^(?:{series}) (\S+)$", metrics, re.M))


def operator_metrics() -> str:
    with urllib.request.urlopen(f"http://{OPERATOR}:9400/metrics", timeout=60) as answer:
        return str(answer.read().decode())


def writes() -> float:
    """By the API server's own count. The Lease is left out."""
    labels = rf'.*resource="(?:{WRITTEN})".*verb="(?:APPLY|PATCH|POST|PUT|DELETE)".*'
    return total(api("GET", "/metrics"), rf"apiserver_request_total\{{{labels}\}}")


def wait_for_quiet(models: int) -> None:
    """Until little is written but each Model's heartbeat, which comes every ten minutes."""
    interval, counts = 12, [-math.inf]

    def is_quiet() -> bool:
        counts.append(writes())
        return counts[-1] - counts[-2] <= 2 * models * interval / 600 + 2

    wait_for("the writes to end", is_quiet, timeout=900, interval=interval)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def measure(label: str, models: int, operator: int) -> None:
    written, before = writes(), operator_metrics()
    cpu, start = cpu_seconds(operator), time.monotonic()
    time.sleep(SECONDS)
    after = operator_metrics()
    cores = (cpu_seconds(operator) - cpu) / (time.monotonic() - start)

    def rise(series: str) -> float:
        return total(after, series) - total(before, series)

    rounds = rise(f"{INTERVAL}_count")
    bounds = re.findall(rf'^{INTERVAL}_bucket{{le="(.*)"}}', after, re.M)
    within = (b for b in bounds if rise(re.escape(f'{INTERVAL}_bucket{{le="{b}"}}')) == rounds)
    answered = rise('weir_operator_polls_total{outcome="answered"}')
    print(
        f"{models} Models, {label}: {cores:.3f} cores, peak {peak_mib(operator):.0f} MiB, "
        f"{rounds:.0f} rounds at most {next(within)} s apart, "
        f"{rise('weir_operator_decisions_total') / rounds:.0f} decisions and "
        f"{answered / rounds:.0f} answers a round, {writes() - written:.0f} writes, "
        f"load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )


def run(binaries: Path, present: int, models: int) -> None:
    fakes = [sys.executable, "-m", "benchmarks.fake_sidecars", str(models * REPLICAS)]
    operate = [f"--host={OPERATOR}", "--gateway-selector=app=gateway"]
    with (
        running("sidecars", *fakes) as sidecars,
        running("gateway", binaries / "weir-gateway", f"--host={GATEWAY}") as gateway,
        running("operator", binaries / "weir-operator", *operate) as operator,
    ):
        for add in (add_model, add_replicas):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(add, range(present, models)))
        ready = r'weir_model_replicas\{.*state="ready"\}'
        wait_for("every pod", lambda: total(operator_metrics(), ready) == models * REPLICAS)
        wait_for_quiet(models)
        measure("idle", models, operator.pid)
        sidecars.send_signal(signal.SIGUSR1)
        measure("busy", models, operator.pid)
        print(f"{models} Models: the gateway's peak is {peak_mib(gateway.pid):.0f} MiB", flush=True)


def main() -> None:
    if not (STATE / "api-only").exists():
        raise SystemExit("this needs a cluster of its own, from `e2e/cluster/cluster.sh up-api`")
    # It would create pods of its own, which no node would run.
    os.kill(daemon_pid("kube-controller-manager"), signal.SIGTERM)
    kube.kubectl("apply", "--filename", ROOT / "charts/weir/files/crd.yaml")
    wait_for("the CRD", lambda: api("GET", MODELS))
    pod = {"containers": [{"name": "gateway", "image": "none"}]}
    add_ready_pod("gateway", {"metadata": {"labels": {"app": "gateway"}}, "spec": pod}, GATEWAY)
    counts = [int(count) for count in sys.argv[2:]] or [100, 1000]
    for present, models in zip([0, *counts], counts, strict=False):
        run(Path(sys.argv[1]), present, models)


if __name__ == "__main__":
    main()
