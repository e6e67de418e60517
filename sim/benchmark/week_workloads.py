#!/usr/bin/env python3
"""Write week-long workloads in real time, from the customers of three production models.

Each file takes about 450 MB. docs/benchmarks.md says what in them is real, and what DATA holds.
"""

import argparse
import json
from pathlib import Path

import numpy as np

WINDOW_SECONDS = 600
REQUESTS_PER_SECOND = {"m-large": 20.0, "m-mid": 24.0, "m-small": 16.0}


def arrivals(rates: np.ndarray, dispersion: float, rng: np.random.Generator) -> np.ndarray:
    """Gamma-spaced arrivals. Each change of rate is a step, at a random moment near its time."""
    inner = np.arange(1, len(rates)) + rng.uniform(-0.5, 0.5, len(rates) - 1)
    edges = WINDOW_SECONDS * np.concatenate([[0], inner, [len(rates)]])
    due = np.concatenate([[0], np.cumsum(rates * np.diff(edges))])
    marks = np.cumsum(rng.gamma(1 / dispersion, dispersion, int(due[-1] * 1.05) + 100))
    return np.interp(marks[marks < due[-1]], due, edges)


def write_week(data: Path, out: Path, mean_rate: float, backwards: bool, days: float) -> None:
    customers, rng = json.loads(data.read_text()), np.random.default_rng(2 if backwards else 1)
    kept = mean_rate / sum(np.mean(customer["rate"]) for customer in customers)
    parts = []
    for rank, customer in enumerate(customers):
        # Keeping a share of a customer's requests takes as much of its burstiness away.
        dispersion = 1 + kept * (customer["cv"] ** 2 - 1)
        rates = kept * np.array(customer["rate"])
        times = arrivals(rates[::-1] if backwards else rates, dispersion, rng)
        sizes = [rng.choice(customer[kind], len(times)) for kind in ("prompt", "output")]
        parts.append((times, *sizes, np.full(len(times), rank)))
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")[: np.count_nonzero(columns[0] < days * 86_400)]
    # The data does not say who could wait. That every third customer could is an assumption.
    senders = [f"t{n},{'flex' if n % 3 == 1 else 'default'}" for n in range(len(customers))]
    unfinished = out.with_suffix(".part")
    with open(unfinished, "w") as file:
        file.write("seconds,prompt_tokens,output_tokens,tenant,service_tier\n")
        for chunk in np.array_split(order, 100):
            rows = zip(*(column[chunk].tolist() for column in columns), strict=True)
            file.writelines(f"{t:.3f},{p},{o},{senders[n]}\n" for t, p, o, n in rows)
    unfinished.rename(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path, help="the folder of public traces")
    parser.add_argument("out", metavar="OUT", type=Path, help="files that it has are kept")
    parser.add_argument("--backwards", action="store_true", help="reverse the rates in time")
    parser.add_argument("--days", type=float, default=7, help="stop after so many")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for model, rate in REQUESTS_PER_SECOND.items():
        data, out = args.data / f"servegen/{model}-week1.json", args.out / f"{model}-week1.csv"
        if out.exists():
            continue
        if not data.exists():
            parser.error(f"{data} is missing; docs/benchmarks.md says where it comes from")
        write_week(data, out, rate, args.backwards, args.days)


if __name__ == "__main__":
    main()
