#!/usr/bin/env python3
"""Run the three weeks under each configuration, and print a Markdown table row by row.

The first row is the peer that the others are compared with.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

FORMULA = (
    "--step-time 42800us --prefill-token-time 141us --decode-token-time 103us "
    "--context-token-time 480ns --kv-cache-tokens 80000"
)
"""Qwen3-32B on an RTX PRO 6000. With `--profile`, the same replica departs from the formula."""


@dataclass(frozen=True)
class Week:
    name: str
    cold_start: str
    peers_hold: str
    """Of 60 s, 300 s and 1,200 s, the one under which KEDA is cheapest on this week."""


WEEKS = [
    Week("m-large", "300s", "300s"),
    Week("m-mid", "600s", "1200s"),
    Week("m-small", "60s", "60s"),
]

KEDA = "--policy keda-token-rate --scale-down-delay {hold}"
WEIR = "--policy weir --objective"
MEASURED = f"{WEIR} --profile qwen3-32b-rtx-pro-6000 --engine"
RETRIES = f"{WEIR} --client-timeout 60s --client-retries 2"
ROWS = {
    "keda": KEDA,
    "weir": WEIR,
    "flex": f"{WEIR} --service-tiers",
    "order-of-arrival": f"{WEIR} --max-late-wait 0s",
    "no-objective": "--policy weir",
    "95%": f"{WEIR} --goal 95%",
    "99.9%": f"{WEIR} --goal 99.9%",
    "restart": f"{WEIR} --restart-at 84h",
    "measured-weir": f"{MEASURED} weir",
    "measured-vllm": f"{MEASURED} vllm",
    "measured-sglang": f"{MEASURED} sglang",
    "retries": RETRIES,
    "retries-order-of-arrival": f"{RETRIES} --max-late-wait 0s",
    "retries-15s": f"{RETRIES} --max-late-wait 15s",
    "keda-on-time-first": f"{KEDA} --objective --peers-on-time-first",
    "llm-d-published": "--policy llm-d=0.8",
    "llm-d": "--policy llm-d --scale-down-delay {hold}",
}


@dataclass(frozen=True)
class Result:
    replicas: float
    attainment: float
    p999_seconds: float
    longest_wait_seconds: float
    failed: float
    flex: str
    """The share that began in time, and the 99th percentile of their waits."""

    def __str__(self) -> str:
        # Rounded down, so that a miss never reads as the goal.
        return f"{self.replicas:.2f} ({int(self.attainment * 1e4) / 1e4:.2%})"


def flex_cell(flex: Mapping[str, float]) -> str:
    p99 = flex["p99TimeToFirstTokenSeconds"] or float("inf")
    return f"{int(flex['attainment'] * 1e4) / 1e4:.2%} ({p99:.0f} s)"


def simulate(
    weir: Path, folder: Path, week: Week, options: str, env: Mapping[str, str] = os.environ
) -> Result:
    """The best run of the one policy that `options` names."""
    flags = f"{FORMULA} --cold-start {week.cold_start} {options.format(hold=week.peers_hold)}"
    trace = folder / f"{week.name}-week1.csv"
    command = [str(weir), "simulate", str(trace), "--format", "json", *flags.split()]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=env).stdout
    best = next(result for result in json.loads(output)["results"] if result["best"])
    return Result(
        best["meanReplicas"],
        best["attainment"],
        best["p999TimeToFirstTokenSeconds"] or float("inf"),
        best["longestWaitSeconds"],
        best["failed"],
        flex_cell(best["flex"]) if "flex" in best else "",
    )


def ratio(results: list[Result], others: list[Result]) -> float:
    return geometric_mean(a.replicas / b.replicas for a, b in zip(results, others, strict=True))


def table_row(name: str, results: list[Result], first: list[Result]) -> str:
    cells = [
        name,
        *map(str, results),
        f"{ratio(results, first):.3f}",
        ", ".join(f"{result.p999_seconds:.0f}" for result in results),
        ", ".join(f"{result.longest_wait_seconds:.0f}" for result in results),
        ", ".join(f"{result.failed:.4%}" for result in results),
        ", ".join(result.flex for result in results if result.flex),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("workloads", type=Path, help="the folder that week_workloads.py wrote")
    parser.add_argument("--weir", type=Path, default="target/release/weir")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    args, extra = parser.parse_known_args()
    weeks = " | ".join(f"{week.name}, {week.cold_start} start" for week in WEEKS)
    print(f"| | {weeks} | Cost | 99.9th percentile, s | Longest wait, s | Failed | Flex |")
    print("|---" * (len(WEEKS) + 6) + "|", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        options = {row: " ".join([ROWS[row], *extra]) for row in args.rows}
        runs = {
            row: [pool.submit(simulate, args.weir, args.workloads, week, flags) for week in WEEKS]
            for row, flags in options.items()
        }
        first = [run.result() for run in runs[args.rows[0]]]
        for row, weekly in runs.items():
            print(table_row(row, [run.result() for run in weekly], first), flush=True)


if __name__ == "__main__":
    main()
