"""Observe a plain Deployment of real vLLM on the CPU, and then scale it.

    plain_vllm.py VENV

VENV is a virtual environment with vLLM's CPU build, made with /usr/bin/python3.
"""

import sys
import time
from pathlib import Path

from benchmarks import capacity
from harness import kube, traffic
from harness.model import Namespace
from harness.paths import WEIR
from harness.wait import wait_for
from harness.workload import Workload

NAME = "plain-vllm"
AUTOSCALING = {"maxReplicas": 2, "scaleDownDelay": "10s", "objective": {"timeToFirstToken": "5s"}}


def deploy(namespace: Namespace, venv: Path) -> Workload:
    spec = capacity.vllm_spec(namespace, venv)
    engine, pod = spec["engine"], spec["podTemplate"]["spec"]
    serve = ["vllm", "serve", "/models/SmolLM2-135M-Instruct", f"--served-model-name={NAME}"]
    folders = {"models": "/models", "tmp": "/tmp", "shm": "/dev/shm"}
    mounts = [{"name": name, "mountPath": path} for name, path in folders.items()]
    container = {
        "image": engine["image"],
        "command": serve + engine["args"],
        "env": [
            *engine["env"],
            {"name": "HOME", "value": "/tmp"},
            {"name": "USER", "value": "vllm"},
        ],
        "resources": spec["resources"],
        "volumeMounts": pod["containers"][0]["volumeMounts"] + mounts,
    }
    volumes = [
        {"name": "models", "persistentVolumeClaim": {"claimName": "models", "readOnly": True}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    return Workload.create(namespace, NAME, container, drain=30, volumes=pod["volumes"] + volumes)


def main() -> None:
    namespace, start = Namespace.create(NAME), time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {text}", flush=True)

    try:
        workload = deploy(namespace, Path(sys.argv[1]).resolve())
        workload.wait_for_replicas(1, timeout=600)
        generation = workload.get()["metadata"]["generation"]
        autoscaler = workload.autoscaler(autoscaling=AUTOSCALING)
        autoscaler.wait_for_condition("MetricsValid", "True")
        say("one replica is Ready, and its metrics are valid")

        api = traffic.client(workload.url())
        # So many that they wait for longer than the objective allows.
        clients = 8 * capacity.MAX_SEQUENCES
        with traffic.Traffic(lambda: traffic.stream(api, NAME, tokens=16), clients) as load:
            wait_for("a recommendation to grow", lambda: autoscaler.recommendation() == 2)
            assert workload.get()["metadata"]["generation"] == generation
            say(f"Observe recommends 2: {autoscaler.status()['lastScale']['reason']}")
            workload.permit(autoscaler)
            autoscaler.patch(mode="Scale")
            workload.wait_for_replicas(2, timeout=600)
            say("Scale has two replicas Ready")
        workload.wait_for_replicas(1)
        say(f"back at one; {len(load.errors())} of {len(load.answers)} requests failed")
        for command in ("status", "report"):
            print(kube.run(WEIR, command, NAME, "--namespace", NAME))
        capacity.require_whole(load.answers)
    except BaseException:
        print(namespace.describe())
        print(kube.kubectl("logs", "--namespace", NAME, f"--selector=app={NAME}", "--tail=40"))
        raise
    finally:
        namespace.delete()


if __name__ == "__main__":
    main()
