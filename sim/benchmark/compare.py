#!/usr/bin/env python3
"""Run `weir simulate` on every workload in a folder, and print a Markdown table.

Each cell is the mean replicas of a policy's best setting. Other arguments go to `weir simulate`.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import geometric_mean

GOAL = 0.99


def simulate(weir: str, trace: Path, options: list[str]) -> dict[str, tuple[float, float]]:
    """Each policy's cost and attainment, then those of the best peer and of the limit."""
    command = [weir, "simulate", str(trace), "--format", "json", *options]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    best = {
        result["policy"]: (result["meanReplicas"], result["attainment"])
        for result in report["results"]
        if result["best"]
    }
    if peers := [result for policy, result in best.items() if not policy.startswith("weir")]:
        best["best peer"] = min(peers, key=lambda result: (result[1] < GOAL, result[0]))
    return best | {"limit": (report["limitReplicas"], 1.0)}


def cell(policy: str, cost: float, attainment: float) -> str:
    shown = policy.startswith("weir") or attainment < GOAL
    return f"{cost:.2f} ({int(attainment * 1e4) / 1e4:.2%})" if shown else f"{cost:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("workloads", type=Path)
    parser.add_argument("--weir", default="target/release/weir", help="the program to run")
    args, options = parser.parse_known_args()
    traces = sorted(args.workloads.glob("*.csv"))
    if not traces:
        parser.error(f"{args.workloads} has no workloads; write them with workloads.py")
    columns = [simulate(args.weir, trace, options) for trace in traces]
    print("| |", " | ".join(trace.stem for trace in traces), "| geometric mean |")
    print("|---" * (len(traces) + 2) + "|")
    for policy in columns[0]:
        cells = " | ".join(cell(policy, *column[policy]) for column in columns)
        mean = geometric_mean(column[policy][0] for column in columns)
        print(f"| {policy} | {cells} | {mean:.2f} |")
    if {"weir", "best peer"} <= columns[0].keys():
        ratios = [column["weir"][0] / column["best peer"][0] for column in columns]
        cells = " | ".join(f"{ratio:.2f}" for ratio in [*ratios, geometric_mean(ratios)])
        print(f"| weir / best peer | {cells} |")


if __name__ == "__main__":
    main()
