"""Does Observe predict what Scale then uses? docs/benchmarks.md has the method.

    prediction.py [--minutes MINUTES]

One load goes to four Deployments of the paced fake engine at once, with no gateway. Two have twice
the replicas that its mean demand needs, and two have 0.7 times. Of each pair, one is observed and
one is scaled.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import socket
import statistics
import time

from harness import kube
from harness.model import Namespace
from harness.paths import LOGS, WEIR
from harness.workload import Autoscaler, Workload, fake_vllm

TOLERANCE = 0.1
# One replica serves 32 sequences at once, and about 2 requests a second.
PACE = ["--step-ms=200", "--prefill-token-us=200", "--max-num-seqs=32", "--startup-delay=15s"]
PROMPT_TOKENS, OUTPUT_TOKENS = 1000, (20, 70)
CAPACITY = 1 / (PROMPT_TOKENS * 200e-6 + statistics.mean(OUTPUT_TOKENS) * 0.2 / 32)
# Demand in replicas, in equal parts of the run.
DEMAND = (3.0, 4.0, 6.5, 5.5, 4.0, 3.0)
SIZES = {"twice": 2.0, "short": 0.7}
AUTOSCALING = {"maxReplicas": 12, "objective": {"timeToFirstToken": "5s"}}


def arrivals(seconds: float) -> list[tuple[float, int]]:
    generator, part = random.Random(1), seconds / len(DEMAND)
    return sorted(
        (part * (index + generator.random()), generator.randint(*OUTPUT_TOKENS))
        for index, demand in enumerate(DEMAND)
        for _ in range(round(part * demand * CAPACITY))
    )


async def send(address: str, tokens: int) -> bool:
    """On a connection of its own, so that the Service picks a pod for each request."""
    body = json.dumps({"model": "m", "prompt": "word" * PROMPT_TOKENS, "max_tokens": tokens})
    head = "POST /v1/completions HTTP/1.1\r\nhost: m\r\ncontent-type: application/json\r\n"
    try:
        reader, writer = await asyncio.open_connection(address, 8000)
        try:
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
            return b" 200 " in await reader.readline()
        finally:
            writer.close()
    except OSError:
        return False


def replica_seconds(autoscaler: Autoscaler) -> float:
    """By `weir report`: the prediction while it observes, and the measurement while it scales."""
    report = autoscaler.report()
    figures = report["scaled"]["measured"] if report["scaled"] else report["observed"]["predicted"]
    return float(figures["replicaHours"]) * 3600


async def count_pods(workload: Workload, totals: dict[str, float]) -> None:
    """Apart from the operator, so that its measurement is checked too."""
    last = time.monotonic()
    while True:
        await asyncio.sleep(2)
        pods, now = len(await asyncio.to_thread(workload.pods)), time.monotonic()
        totals[workload.name] += pods * (now - last)
        last = now


async def replay(fleets: list[tuple[Workload, Autoscaler]], seconds: float) -> dict[str, float]:
    addresses = {it.name: socket.gethostbyname(it.host()) for it, _ in fleets}
    before = {it.name: replica_seconds(it) for _, it in fleets}
    counted = dict.fromkeys(addresses, 0.0)
    counters = [asyncio.create_task(count_pods(it, counted)) for it, _ in fleets]
    sent: dict[str, list[asyncio.Task[bool]]] = {name: [] for name in addresses}
    start = time.monotonic()
    for due, tokens in arrivals(seconds):
        await asyncio.sleep(start + due - time.monotonic())
        for name, address in addresses.items():
            sent[name].append(asyncio.create_task(send(address, tokens)))
    used = {it.name: replica_seconds(it) - before[it.name] for _, it in fleets}
    for name, requests in sent.items():
        ended = [request.result() for request in requests if request.done()]
        print(
            f"{name}: {sum(ended)} of {len(requests)} requests served, {ended.count(False)} "
            f"failed, {counted[name]:.0f} pod-seconds counted"
        )
    for counter in counters:
        counter.cancel()
    return used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=8)
    seconds = 60 * parser.parse_args().minutes
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    namespace, workloads = Namespace.create("prediction"), []
    try:
        for label, factor in SIZES.items():
            size = round(factor * statistics.mean(DEMAND))
            for mode in ("Observe", "Scale"):
                name, engine = f"{label}-{mode.lower()}", fake_vllm("m", *PACE)
                workloads.append((Workload.create(namespace, name, engine, size, drain=5), mode))
        fleets = []
        for workload, _ in workloads:
            workload.permit(Autoscaler(namespace.name, workload.name))
            workload.wait_for_replicas(workload.size())
        for workload, mode in workloads:
            fleets.append((workload, workload.autoscaler(mode=mode, autoscaling=AUTOSCALING)))
        for _, autoscaler in fleets:
            autoscaler.wait_for_condition("MetricsValid", "True")
        time.sleep(2)  # a report counts whole seconds
        used = asyncio.run(replay(fleets, seconds))
        print(kube.run(WEIR, "report", "-n", namespace.name, "--plot", LOGS / "prediction.svg"))
    finally:
        namespace.delete()

    errors = []
    for label, factor in SIZES.items():
        predicted, scaled = used[f"{label}-observe"], used[f"{label}-scale"]
        errors.append(predicted / scaled - 1)
        print(
            f"At {factor} times the need: Observe predicted {predicted:.0f} replica-seconds and "
            f"Scale used {scaled:.0f}: {errors[-1]:+.1%}"
        )
    print(f"Load average {os.getloadavg()[0]:.1f}")
    if max(map(abs, errors)) > TOLERANCE:
        raise SystemExit(f"a prediction is off by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
