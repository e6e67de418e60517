#!/usr/bin/env python3
"""Write the demo's trace, given on stdin the JSON report of `weir bench` on one full replica.

demo_traffic.py PROMPT_TOKENS OUTPUT_TOKENS FILE
"""

import json
import math
import random
import sys
from pathlib import Path

SECONDS = 300
# In full replicas, at both ends and in the middle.
TROUGH, PEAK = 0.3, 1.5


def demand(second: float) -> float:
    return TROUGH + (PEAK - TROUGH) * math.sin(math.pi * second / SECONDS) ** 2


def main(prompt_tokens: str, output_tokens: str, path: str) -> None:
    report = json.load(sys.stdin)
    capacity = report["succeeded"] / report["durationSeconds"]
    generator, second, rows = random.Random(1), 0.0, ["seconds,prompt_tokens,output_tokens"]
    # Poisson arrivals at the peak's rate, thinned to that of each moment.
    while (second := second + generator.expovariate(PEAK * capacity)) < SECONDS:
        if generator.random() < demand(second) / PEAK:
            rows.append(f"{second:.3f},{prompt_tokens},{output_tokens}")
    Path(path).write_text("\n".join(rows) + "\n")
    print(
        f"It serves {capacity:.1f} requests a second. Over {SECONDS} s the traffic will rise from "
        f"{TROUGH * capacity:.1f} to {PEAK * capacity:.1f} a second, and fall back."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
