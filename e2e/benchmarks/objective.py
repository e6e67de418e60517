"""Changing load under an objective on the real cluster, beside what the simulator predicts."""

import argparse
import json
import random
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from harness import kube, release
from harness.model import Model, Namespace
from harness.paths import LOGS, WEIR

TRACE = LOGS / "objective.csv"
DEADLINE, GOAL = "5s", "99%"
MIN_REPLICAS, MAX_REPLICAS = 2, 10
STARTUP_SECONDS = 20

PACE = ["--step-ms=100", "--prefill-token-us=250", "--max-num-seqs=16"]
SIMULATED_PACE = ["--step-time=100ms", "--prefill-token-time=250us", "--max-num-seqs=16"]
# Means. A request then takes 0.25 s of prefill, and 24 steps that it shares with 15 others.
PROMPT_TOKENS, OUTPUT_TOKENS = 1000, 24
REQUESTS_PER_REPLICA_SECOND = 2.5

# (minute, demand in full replicas), joined by straight lines. A minute given twice is a step.
DEMAND = [
    (0, 1.4), (2, 1.4), (2, 1.8), (3, 1.8), (6, 3.2), (7, 3.2), (7, 4.2), (9, 4.2), (10, 4.8),
    (11, 4.8), (11, 3.4), (13, 3.4), (15, 2.2), (16, 2.2), (16, 3.0), (18, 3.0), (20, 1.6),
]  # fmt: skip


def arrivals(generator: random.Random) -> Iterator[float]:
    """Poisson arrivals at the peak's rate, thinned to that of each moment."""
    peak = max(demand for _, demand in DEMAND)
    rate = peak * REQUESTS_PER_REPLICA_SECOND
    for (start, before), (end, after) in pairwise(DEMAND):
        second = 60.0 * start
        while (second := second + generator.expovariate(rate)) < 60 * end:
            demand = before + (after - before) * (second / 60 - start) / (end - start)
            if generator.random() < demand / peak:
                yield second


def write_trace(minutes: float, seed: int) -> None:
    generator = random.Random(seed)

    def about(mean: int) -> int:
        return generator.randint(mean // 2, mean * 3 // 2)

    seconds = (second for second in arrivals(generator) if second < 60 * minutes)
    rows = (f"{second:.3f},{about(PROMPT_TOKENS)},{about(OUTPUT_TOKENS)}\n" for second in seconds)
    TRACE.write_text("seconds,prompt_tokens,output_tokens\n" + "".join(rows))


def replay(model: Model) -> kube.Json:
    """What the clients saw, and the replicas that it took."""
    command = [f"{WEIR}", "bench", release.GATEWAY, f"--model={model.name}", f"--trace={TRACE}"]
    command += [f"--deadline={DEADLINE}", "--format=json"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bench,
        ThreadPoolExecutor(1) as counter,
    ):
        counted = counter.submit(model.count_pods, lambda: bench.poll() is None)
        report: kube.Json = json.loads(bench.communicate()[0])
    replica_seconds, peak = counted.result()
    return report | {"meanReplicas": replica_seconds / report["durationSeconds"], "peak": peak}


def predict(cold_start: float) -> kube.Json:
    flags = [
        *SIMULATED_PACE,
        *("--policy=weir", "--objective", f"--deadline={DEADLINE}", f"--goal={GOAL}"),
        *(f"--min-replicas={MIN_REPLICAS}", f"--max-replicas={MAX_REPLICAS}"),
        *(f"--initial-replicas={MIN_REPLICAS}", f"--cold-start={cold_start:.0f}s", "--warm-up=0s"),
    ]
    output = kube.run(WEIR, "simulate", TRACE, *flags, "--format=json")
    result: kube.Json = json.loads(output)["results"][0]
    return result


def print_table(real: kube.Json, predicted: kube.Json) -> None:
    first_token = real["timeToFirstToken"]
    rows = [
        ("attainment, %", 100 * real["attainment"], 100 * predicted["attainment"]),
        ("mean replicas", real["meanReplicas"], predicted["meanReplicas"]),
        ("p95 first token, s", first_token["p95"], predicted["p95TimeToFirstTokenSeconds"]),
        ("longest wait, s", first_token["max"], predicted["longestWaitSeconds"]),
    ]
    print(f"{'':20}{'cluster':>10}{'simulator':>11}")
    for name, measured, simulated in rows:
        print(f"{name:20}{measured:10.2f}{simulated:11.2f}")
    error = predicted["meanReplicas"] / real["meanReplicas"] - 1
    print(f"The simulator's cost is off by {error:+.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="stop early (default: all 20)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the arrivals and the lengths")
    args = parser.parse_args()
    write_trace(args.minutes, args.seed)

    namespace = Namespace.create("objective")
    try:
        autoscaling = {
            "minReplicas": MIN_REPLICAS,
            "maxReplicas": MAX_REPLICAS,
            "objective": {"timeToFirstToken": DEADLINE, "attainment": GOAL},
        }
        flags = [*PACE, f"--startup-delay={STARTUP_SECONDS}s"]
        model = namespace.fake_model("objective", *flags, autoscaling=autoscaling)
        model.wait_for_replicas(MIN_REPLICAS)
        real = replay(model)
        print(kube.run(WEIR, "status", model.name, "--namespace", model.namespace))
        cold_start = model.status()["learned"]["coldStartSeconds"]
    finally:
        namespace.delete()

    print(f"{real['requests']} requests, {real['failed']} failed, at most {real['peak']} pods.")
    assert cold_start < 2 * STARTUP_SECONDS, f"pods took {cold_start} s: the node was overloaded"
    print_table(real, predict(cold_start))


if __name__ == "__main__":
    main()
