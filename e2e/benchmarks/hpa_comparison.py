"""Replay one burst against Weir and against the real HPA. docs/benchmarks.md has the results.

The runs overlap on one cluster. A scale-up is timed at the scaler's own write: to the Deployment
for Weir, and to the Model's scale subresource for the HPA.
"""

import json
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from benchmarks import external_metrics
from harness import kube, release
from harness.model import Model, Namespace
from harness.paths import LOGS, WEIR
from harness.wait import wait_for

TRACE = LOGS / "burst.csv"
# (seconds, requests a second). The last part outlasts the HPA's five-minute hold.
BEFORE, BURST, AFTER = (60, 0.5), (120, 8.0), (360, 0.5)
PROMPT_TOKENS, OUTPUT_TOKENS = 1000, 20

# One replica serves about 2.2 of these requests a second.
PACE = ["--step-ms=100", "--prefill-token-us=200", "--max-num-seqs=8"]
SIMULATED_PACE = ["--step-time=100ms", "--prefill-token-time=200us", "--max-num-seqs=8"]
STARTUP_SECONDS = 20
TARGET, MAX_REPLICAS = 4096, 12

# The HPA looks every 15 s. The bursts start this long after a look, which samples that evenly.
# More runs than three of each would not fit on the node.
PHASES = (2.5, 7.5, 12.5)
# Between the runs' starts, so that no two of them start pods at once.
STAGGER_SECONDS = 60


@dataclass
class Run:
    scaler: str
    scale_up_after_onset: float
    scale_up_after_crossing: float
    p95_first_token: float
    attainment: float
    replica_seconds: float
    peak_replicas: int
    failed: int
    cold_start: float


def write_trace() -> None:
    generator = random.Random(1)
    arrivals, start = [0.0], 0
    for seconds, rate in (BEFORE, BURST, AFTER):
        arrivals += [start + generator.uniform(0, seconds) for _ in range(int(seconds * rate))]
        start += seconds
    rows = [f"{arrival:.3f},{PROMPT_TOKENS},{OUTPUT_TOKENS}\n" for arrival in sorted(arrivals)]
    TRACE.write_text("seconds,prompt_tokens,output_tokens\n" + "".join(rows))


def start_model(namespace: Namespace, scaler: str, number: int) -> Model:
    name, flags = f"{scaler}-{number}", [*PACE, f"--startup-delay={STARTUP_SECONDS}s"]
    if scaler == "weir":
        autoscaling = {"maxReplicas": MAX_REPLICAS, "targetTokensInQueue": TARGET}
        model = namespace.fake_model(name, *flags, autoscaling=autoscaling)
        model.wait_for_replicas(1)
        # That wait ends on one of the operator's looks, so sample its second evenly too.
        time.sleep(number / len(PHASES))
        return model
    model = namespace.fake_model(name, *flags)
    model.wait_for_replicas(1)
    external_metrics.autoscale(model, TARGET, MAX_REPLICAS)
    # Its first looks follow changes to the object, and only later ones follow its clock.
    settled = time.monotonic() + 20
    wait_for("the HPA", lambda: external_metrics.last_asked.get(model, 0) > settled, interval=0.05)
    time.sleep(PHASES[number])  # the burst starts a whole number of periods after this
    return model


def replay(namespace: Namespace, scaler: str, number: int, delay: float) -> Run:
    time.sleep(delay)
    model = start_model(namespace, scaler, number)
    command = [f"{WEIR}", "bench", release.GATEWAY, f"--model={model.name}", f"--trace={TRACE}"]
    with (
        subprocess.Popen([*command, "--format=json"], stdout=subprocess.PIPE, text=True) as bench,
        ThreadPoolExecutor(1) as counter,
    ):
        onset = time.monotonic() + BEFORE[0]
        counted = counter.submit(model.count_pods, lambda: bench.poll() is None)
        time.sleep(BEFORE[0] - 1)
        # Each is timed at its own write, so the operator's relay is not held against the HPA.
        count = Model.size if scaler == "weir" else Model.asked_size
        crossed, grew = model.time_next_scale_up(TARGET, count).result()
        report = json.loads(bench.communicate()[0])
    return Run(
        scaler,
        grew - onset,
        grew - crossed,
        report["timeToFirstToken"]["p95"],
        report["attainment"],
        *counted.result(),
        report["failed"],
        model.status()["coldStartSeconds"],
    )


def predict(cold_start: float) -> list[kube.Json]:
    flags = [
        *SIMULATED_PACE,
        *("--policy=weir", f"--policy=hpa-tokens-in-queue={TARGET}"),
        *(f"--target-tokens-in-queue={TARGET}", f"--cold-start={cold_start:.0f}s"),
        *("--initial-replicas=1", f"--max-replicas={MAX_REPLICAS}", "--warm-up=0s"),
    ]
    output = kube.run(WEIR, "simulate", TRACE, *flags, "--format=json")
    results: list[kube.Json] = json.loads(output)["results"]
    return results


def print_table(runs: list[Run]) -> None:
    print(f"{'':24}{'Weir':>28}{'HPA':>28}")
    for field in list(asdict(runs[0]))[1:]:
        cells = ""
        for scaler in ("weir", "hpa"):
            values = [getattr(run, field) for run in runs if run.scaler == scaler]
            cells += f"{statistics.mean(values):.2f} ({min(values):.2f}-{max(values):.2f})".rjust(
                28
            )
        print(f"{field:24}{cells}")


def main() -> None:
    write_trace()
    namespace = Namespace.create("hpa-comparison")
    external_metrics.start(namespace.name)
    # Weir's fleets shrink sooner, so they go first and leave the node to the HPA's.
    plan = [(scaler, number) for scaler in ("weir", "hpa") for number in range(len(PHASES))]
    try:
        with ThreadPoolExecutor(len(plan)) as pool:
            running = [
                pool.submit(replay, namespace, scaler, number, place * STAGGER_SECONDS)
                for place, (scaler, number) in enumerate(plan)
            ]
        runs = [run.result() for run in running]
    finally:
        external_metrics.stop()
        namespace.delete()
    print(json.dumps({"runs": [asdict(run) for run in runs]}))
    print_table(runs)
    slowest = max(run.cold_start for run in runs)
    assert slowest < 2 * STARTUP_SECONDS, f"pods took {slowest} s to start: the node was overloaded"
    cold_start = statistics.median(run.cold_start for run in runs)
    print(json.dumps({"predicted": predict(cold_start)}, indent=2))


if __name__ == "__main__":
    main()
