"""Is the capacity that the autoscaler learns the throughput of a saturated replica?

    capacity.py [--vllm VENV] [--half-load SECONDS] [--saturation SECONDS]

One replica of SmolLM2-135M-Instruct serves about half of what it can, and then all that it can.
The capacity in `status.learned` after each is compared with what the clients counted during the
second. It needs a quiet machine: other work on the engine's core changes the true capacity.
"""

import argparse
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import node, traffic
from harness.kube import Json
from harness.model import Model, Namespace
from harness.traffic import Answer
from harness.wait import wait_for

NAME = "capacity"
TOLERANCE = 0.2
# Prompt and answer tokens. They vary apart, so that their prices can be told apart.
LENGTHS = [(prompt, answer) for prompt in (24, 64, 112, 200) for answer in (8, 20, 44)]
MEAN_PROMPT, MEAN_ANSWER = (statistics.mean(lengths) for lengths in zip(*LENGTHS, strict=True))
MAX_SEQUENCES = 8
ENGINE_ARGS = ["--max-model-len=2048", f"--max-num-seqs={MAX_SEQUENCES}"]

VLLM_IMAGE = "localhost/vllm-stand-in:test"
VLLM_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}


def weir_spec() -> Json:
    return {"engine": {"args": [*ENGINE_ARGS, "--threads=1"]}}


def vllm_spec(namespace: Namespace, venv: Path) -> Json:
    """An empty image, into which this machine's /usr and the virtual environment are mounted."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "root"
        root.mkdir()
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        node.load_image(VLLM_IMAGE, root, {"Env": [f"PATH={venv}/bin:/usr/bin"]})
    volumes, mounts = [], []
    for name, path in {"usr": Path("/usr"), "venv": venv}.items():
        namespace.claim(name, path)
        claim = {"claimName": name, "readOnly": True}
        volumes.append({"name": name, "persistentVolumeClaim": claim})
        mounts.append({"name": name, "mountPath": str(path), "readOnly": True})
    engine = {
        "type": "VLLM",
        "image": VLLM_IMAGE,
        "args": [*ENGINE_ARGS, "--enforce-eager", "--dtype=float32"],
        "env": [{"name": name, "value": value} for name, value in VLLM_ENV.items()],
    }
    pod = {"volumes": volumes, "containers": [{"name": "engine", "volumeMounts": mounts}]}
    # Without a limit, vLLM reserves nearly all of the node's memory.
    resources = {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "6Gi"}}
    return {"engine": engine, "resources": resources, "podTemplate": {"spec": pod}}


class Workload:
    """Every pair of lengths once in each round, so that even a short run has the same means."""

    def __init__(self) -> None:
        self._api, self._lock, self._lengths = traffic.client(), threading.Lock(), self._rounds()

    @staticmethod
    def _rounds() -> Iterator[tuple[int, int]]:
        while True:
            yield from random.sample(LENGTHS, len(LENGTHS))

    def send(self) -> Answer:
        with self._lock:
            prompt, answer = next(self._lengths)
        return traffic.stream(self._api, NAME, prompt, answer)


def require_whole(answers: list[Answer]) -> None:
    if errors := [answer.error for answer in answers if answer.error]:
        raise SystemExit(f"{len(errors)} of {len(answers)} requests failed: {errors[0]}")


def learned_capacity(model: Model) -> float | None:
    """In requests a second."""
    learned = model.status().get("learned", {})
    prefill, decode = learned.get("prefillTokenSeconds"), learned.get("decodeTokenSeconds")
    return 1 / (MEAN_PROMPT * prefill + MEAN_ANSWER * decode) if prefill and decode else None


def send_open_loop(model: Model, rate: float, seconds: float) -> float | None:
    """Returns the capacity that has been learned when the last request leaves."""
    workload, sent, due = Workload(), [], time.monotonic()
    end = due + seconds
    with ThreadPoolExecutor(256) as clients:
        while (due := due + random.expovariate(rate)) < end:
            time.sleep(max(0, due - time.monotonic()))
            sent.append(clients.submit(workload.send))
        learned = learned_capacity(model)
    require_whole([answer.result() for answer in sent])
    return learned


def saturate(model: Model, seconds: float) -> tuple[float, float | None]:
    """The requests served a second, and the capacity learned by the end."""
    with traffic.Traffic(Workload().send, clients=2 * MAX_SEQUENCES) as load:
        # The first batch starts all at once, and its short answers end first.
        wait_for("a first batch of answers", lambda: len(load.answers) >= MAX_SEQUENCES)
        before, start = len(load.answers), time.monotonic()
        time.sleep(seconds)
        served, took = len(load.answers) - before, time.monotonic() - start
        learned = learned_capacity(model)
    require_whole(load.answers)
    if not served:
        raise SystemExit(f"no request ended in {seconds:.0f} s: raise --saturation")
    return served / took, learned


def report(label: str, learned: float | None, throughput: float) -> bool:
    if learned is None:
        print(f"{label}: nothing learned")
        return False
    print(f"{label}: learned {learned:.2f} requests/s, ratio {learned / throughput:.2f}")
    return abs(learned / throughput - 1) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vllm", type=Path, metavar="VENV", help="made with /usr/bin/python3")
    parser.add_argument("--half-load", type=float, default=120, metavar="SECONDS")
    parser.add_argument("--saturation", type=float, default=60, metavar="SECONDS")
    args = parser.parse_args()
    random.seed(1)

    namespace, start = Namespace.create(NAME), time.monotonic()
    try:
        spec = vllm_spec(namespace, args.vllm.resolve()) if args.vllm else weir_spec()
        model = namespace.model(NAME, **spec)
        wait_for("a Ready replica", model.ready_pods, timeout=600)
        print(f"Ready after {time.monotonic() - start:.0f} s", flush=True)
        # A Model of fixed size learns no prices, so finding the rate gives nothing away.
        rough, learned = saturate(model, args.saturation / 4)
        assert learned is None, "prices were learned before the half load"
        model.patch(autoscaling={"maxReplicas": 1})
        at_half_load = send_open_loop(model, rough / 2, args.half_load)
        throughput, at_saturation = saturate(model, args.saturation)
    except BaseException:
        print(namespace.describe())
        raise
    finally:
        namespace.delete()

    print(f"Saturated: {throughput:.2f} requests/s, load average {os.getloadavg()[0]:.1f}")
    results = {f"At {rough / 2 / throughput:.0%} load": at_half_load, "Saturated": at_saturation}
    within = [report(label, learned, throughput) for label, learned in results.items()]
    if not all(within):
        raise SystemExit(f"the learned capacity is off by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
