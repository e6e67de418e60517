#!/usr/bin/env python3
"""Halve and double each constant in policy/src/tuning.rs, and run the given weeks with each.

So that one build serves all runs, a copy of the source is made to read the constants' factors
from the environment. The exit status is 1 if any change moves the cost by over 5%, or misses 99%.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from weeks import WEEKS, WEIR, ratio, simulate

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target/sensitivity"
TUNING = "policy/src/tuning.rs"
CONSTANT = re.compile(r"const (\w+): f64 = (.+);")
ADJUSTABLE = r"""static \1: std::sync::LazyLock<f64> = std::sync::LazyLock::new(|| {
    \2 * std::env::var("\1").map_or(1.0, |factor| factor.parse::<f64>().unwrap())
});"""
GOAL, MOST_CHANGE = 0.99, 0.05


def constants() -> list[str]:
    return [name for name, _ in CONSTANT.findall((ROOT / TUNING).read_text())]


def adjustable(name: str, source: str) -> str:
    if name == "policy/src/lib.rs":
        return "#![allow(unused_parens)]\n" + source
    if name == TUNING:
        return CONSTANT.sub(ADJUSTABLE, source)
    # Imports match first, and are left as they are.
    uses = re.compile(rf"\buse [^;]*;|\b({'|'.join(constants())})\b")
    return uses.sub(lambda use: f"(*{use[1]})" if use[1] else use[0], source)


def build() -> Path:
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        content, copy = (ROOT / name).read_bytes(), COPY / name
        if name.startswith("policy/src/"):
            content = adjustable(name, content.decode()).encode()
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    command = ["cargo", "build", "--release", "--package", "weir", "--target-dir", "target"]
    subprocess.run(command, cwd=COPY, check=True)
    return COPY / "target/release/weir"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, help="the folder that week_workloads.py wrote")
    parser.add_argument("--constants", nargs="+", choices=constants(), default=constants())
    args = parser.parse_args()
    weir, passed = build(), True
    changes = [{name: factor} for name in args.constants for factor in ("0.5", "2")]
    print("| Constant | Factor |", " | ".join(week.name for week in WEEKS), "| Cost | |")
    print("|---" * (len(WEEKS) + 4) + "|", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        unchanged, *runs = [
            [pool.submit(simulate, weir, args.workloads, week, WEIR, change) for week in WEEKS]
            for change in [{}, *changes]
        ]
        base = [run.result() for run in unchanged]
        for change, weekly in zip(changes, runs, strict=True):
            results = [run.result() for run in weekly]
            cost, lowest = ratio(results, base), min(result.attainment for result in results)
            holds = abs(cost - 1) <= MOST_CHANGE and lowest >= GOAL
            cells = [*change.popitem(), *map(str, results), f"{cost:.3f}", "" if holds else "fails"]
            print(f"| {' | '.join(cells)} |", flush=True)
            passed &= holds
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
