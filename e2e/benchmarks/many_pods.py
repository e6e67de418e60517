"""The operator scraping 500 pods, alone and among 5,000 others. docs/benchmarks.md has the method.

    many_pods.py BINARIES SCRAPE

SCRAPE is a file with the body of a real vLLM's /metrics. The API server and the operator are real.
The pods are objects that this script creates and marks Ready, and it answers for them itself.
"""

import asyncio
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import fake_sidecars, many_models
from benchmarks.many_models import DEPLOYMENTS, PODS, api, operator_metrics, total
from harness import kube
from harness.kube import Json
from harness.node import daemon_pid
from harness.paths import ROOT, STATE
from harness.wait import wait_for

WORKLOADS, REPLICAS, UNRELATED = 10, 50, 5000
AUTOSCALERS = "/apis/weir.dev/v1alpha1/namespaces/default/autoscalers"
MOST_CORES, MOST_MIB = 0.5, 300


def answer_for_pods(body: bytes) -> None:
    engine = fake_sidecars.Engine()
    engine.response = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    loop = asyncio.new_event_loop()
    for index in range(WORKLOADS * REPLICAS):
        address = fake_sidecars.address(index)
        server = loop.create_server(lambda: fake_sidecars.Sidecar(engine), address, 8000)
        loop.run_until_complete(server)
    threading.Thread(target=loop.run_forever, daemon=True).start()


def template(app: str) -> Json:
    pod = {"containers": [{"name": "vllm", "image": "none"}]}
    return {"metadata": {"labels": {"app": app}}, "spec": pod}


def add_workload(index: int) -> None:
    name = f"w{index}"
    selector = {"matchLabels": {"app": name}}
    spec = {"replicas": REPLICAS, "selector": selector, "template": template(name)}
    api("POST", DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec})
    for pod in range(index * REPLICAS, (index + 1) * REPLICAS):
        many_models.add_ready_pod(f"p{pod}", template(name), fake_sidecars.address(pod))
    spec = {"scaleTargetRef": {"name": name}, "autoscaling": {"maxReplicas": REPLICAS}}
    kind = {"apiVersion": "weir.dev/v1alpha1", "kind": "Autoscaler"}
    api("POST", AUTOSCALERS, kind | {"metadata": {"name": name}, "spec": spec})


def add_unrelated(index: int) -> None:
    pod = template("unrelated")
    api("POST", PODS, pod | {"metadata": pod["metadata"] | {"name": f"u{index}"}})


def measure(label: str, binaries: Path) -> bool:
    """On a new operator, so that its first list counts towards the peak."""
    command = [str(binaries / "weir-operator"), f"--host={many_models.OPERATOR}"]
    with many_models.running("operator", *command) as operator:
        valid = r'weir_model_condition\{condition="MetricsValid".*\}'
        polls = 'weir_operator_polls_total{outcome="answered"}'
        wait_for("valid metrics", lambda: total(operator_metrics(), valid) == WORKLOADS)
        before, cpu = total(operator_metrics(), polls), many_models.cpu_seconds(operator.pid)
        start = time.monotonic()
        time.sleep(many_models.SECONDS)
        after, seconds = operator_metrics(), time.monotonic() - start
        cores = (many_models.cpu_seconds(operator.pid) - cpu) / seconds
        mib = many_models.peak_mib(operator.pid)
    print(
        f"{label}: {(total(after, polls) - before) / seconds:.0f} scrapes a second, "
        f"{total(after, valid):.0f} of {WORKLOADS} workloads valid, {cores:.3f} cores, "
        f"peak {mib:.0f} MiB, load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return cores < MOST_CORES and mib < MOST_MIB and total(after, valid) == WORKLOADS


def main() -> None:
    if not (STATE / "api-only").exists():
        raise SystemExit("this needs a cluster of its own, from `e2e/cluster/cluster.sh up-api`")
    binaries, scrape = map(Path, sys.argv[1:])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # It would create pods of its own, which no node would run.
    os.kill(daemon_pid("kube-controller-manager"), signal.SIGTERM)
    for file in ("crd.yaml", "autoscaler-crd.yaml"):
        kube.kubectl("apply", "--filename", ROOT / "charts/weir/files" / file)
    wait_for("the CRD", lambda: api("GET", AUTOSCALERS))
    answer_for_pods(scrape.read_bytes())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_workload, range(WORKLOADS)))
        alone = measure(f"{WORKLOADS * REPLICAS} pods", binaries)
        list(pool.map(add_unrelated, range(UNRELATED)))
        among_others = measure(f"With {UNRELATED} unrelated pods", binaries)
    if not (alone and among_others):
        raise SystemExit(f"over {MOST_CORES} cores or {MOST_MIB} MiB, or a scrape was not valid")


if __name__ == "__main__":
    main()
