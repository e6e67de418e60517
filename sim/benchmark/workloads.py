#!/usr/bin/env python3
"""Write the benchmark's workloads: real request sizes arriving along real daily load curves.

docs/benchmarks.md lists the files that DATA must hold, and where they come from.
"""

import argparse
import csv
import json
import math
import random
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

Size = tuple[int, int]
Request = tuple[float, int, int]
Mix = tuple[list[Size], float]
"""Sizes to draw from, and the mean requests a second."""

STEP = 200.0
"""Seconds between a curve's points. They were 600 s apart, so a day plays in eight hours."""
HELD_OUT_SEED = 1


class Data:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.conversations = self.azure("conv")
        self.completions = self.azure("code")
        with open(folder / "conversation_trace.jsonl") as file:
            self.mooncake: list[Request] = [
                (row["timestamp"] / 1000, row["input_length"], row["output_length"])
                for row in map(json.loads, file)
            ]
        self.chat = sizes(self.conversations)
        self.code = sizes(self.completions)
        self.documents = sizes(self.mooncake)
        self.reasoning = [(int(p), int(o)) for p, o in self.rows("sizes-reasoning.csv")]
        self.peaky = [float(row[1]) for row in self.rows("curve-reasoning.csv")]
        self.busy = [float(row[1]) for row in self.rows("curve-large.csv")]

    def rows(self, name: str) -> list[list[str]]:
        with open(self.folder / name) as file:
            return list(csv.reader(file))[1:]

    def azure(self, name: str) -> list[Request]:
        rows = self.rows(f"AzureLLMInferenceTrace_{name}.csv")
        times = [datetime.fromisoformat(row[0][:26]).timestamp() for row in rows]
        return [(t - times[0], int(r[1]), int(r[2])) for t, r in zip(times, rows, strict=True)]


def sizes(trace: list[Request]) -> list[Size]:
    return [(prompt, output) for _, prompt, output in trace]


def along(
    levels: list[float], mix: Callable[[float], Mix], seed: int, step: float = STEP
) -> Iterator[Request]:
    """Poisson arrivals whose rate follows the levels."""
    mean, rng, now = sum(levels) / len(levels), random.Random(seed), 0.0
    while (index := int(now / step)) < len(levels) - 1:
        level = levels[index] + (levels[index + 1] - levels[index]) * (now / step - index)
        choices, rate = mix(now)
        yield (now, *rng.choice(choices))
        now += rng.expovariate(max(rate * level / mean, 0.01))


def overlaid(trace: list[Request], copies: int, seed: int) -> list[Request]:
    """Copies of a trace, each rotated in time, as if from that many tenants."""
    rng, span = random.Random(seed), trace[-1][0]
    shifts = [rng.uniform(0, span) for _ in range(copies)]
    return sorted(((t + shift) % span, p, o) for shift in shifts for t, p, o in trace)


def in_turn(seconds: float, *mixes: Mix) -> Callable[[float], Mix]:
    return lambda now: mixes[int(now // seconds) % len(mixes)]


def main_set(data: Data) -> Iterator[tuple[str, Iterable[Request]]]:
    chat, documents, reasoning = (data.chat, 100.0), (data.documents, 8.0), (data.reasoning, 20.0)
    yield "day-chat", along(data.peaky, lambda _: chat, 1)
    yield "day-documents", along(data.busy, lambda _: documents, 2)
    yield "day-reasoning", along(data.peaky, lambda _: reasoning, 6)
    yield "day-mixed", along(data.busy, in_turn(3600, chat, documents, reasoning), 3)
    yield "hour-chat", overlaid(data.conversations, 20, 4)
    yield "hour-code", overlaid(data.completions, 30, 5)


def tuning_set(data: Data) -> Iterator[tuple[str, Iterable[Request]]]:
    """Other pairings, rates, paces and shapes, on which to try a change to the autoscaler."""
    rotated = data.peaky[50:] + data.peaky[:50]
    mixes = in_turn(2700, (data.documents, 6), (data.code, 45), (data.reasoning, 10))
    wave = [1 + 0.6 * math.sin(index / 7) for index in range(73)]
    bursts = [2.5 if index % 40 in (10, 11, 12) else 1.0 for index in range(361)]
    yield "peaky-documents", along(data.peaky, lambda _: (data.documents, 10), 11)
    yield "busy-reasoning", along(data.busy, lambda _: (data.reasoning, 14), 12)
    yield "morning-chat", along(data.peaky[:40], lambda _: (data.chat, 60), 13, step=300)
    yield "evening-code", along(data.busy[:71:-1], lambda _: (data.code, 50), 14)
    yield "rotated-mixed", along(rotated, mixes, 15)
    yield "wave-reasoning", along(wave, lambda _: (data.reasoning, 25), 16)
    yield "bursts-documents", along(bursts, lambda _: (data.documents, 6), 17, step=30)
    yield "tenants-code", overlaid(data.completions, 42, 18)
    yield "tenants-chat", overlaid(data.conversations, 13, 19)
    yield "tenants-documents", overlaid(data.mooncake, 4, 20)


def held_out_set(data: Data) -> Iterator[tuple[str, Iterable[Request]]]:
    """Drawn at random, for measuring only. Once a constant has been chosen on these, change the
    seed. Days outnumber hours two to one, as in the main set.
    """
    rng = random.Random(HELD_OUT_SEED)
    kinds: dict[str, Mix] = {
        "chat": (data.chat, 80),
        "code": (data.code, 60),
        "documents": (data.documents, 8),
        "reasoning": (data.reasoning, 18),
    }
    for index, (name, (choices, rate)) in enumerate(3 * list(kinds.items())):
        curve, start = rng.choice([data.peaky, data.busy]), rng.randrange(len(data.peaky))
        levels = (curve[start:] + curve[:start])[:: rng.choice([1, -1])]
        mix, step = (choices, rate * rng.uniform(0.6, 1.4)), rng.choice([150, 200, 300, 600])
        eight_hours, seed = levels[: 8 * 3600 // step], rng.getrandbits(32)
        yield f"day-{name}-{index // 4 + 1}", along(eight_hours, in_turn(step, mix), seed, step)
    hours = [("chat", data.conversations, 20), ("code", data.completions, 30)]
    for index, (name, trace, copies) in enumerate(2 * [*hours, ("documents", data.mooncake, 3)]):
        tenants = round(copies * rng.uniform(0.6, 1.4))
        yield f"hour-{name}-{index // 3 + 1}", overlaid(trace, tenants, rng.getrandbits(32))


SETS = {"main": main_set, "tuning": tuning_set, "held-out": held_out_set}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path, help="the folder of public traces")
    parser.add_argument("out", metavar="OUT", type=Path, help="the folder to write to")
    parser.add_argument("--set", choices=SETS, default="main")
    args = parser.parse_args()
    try:
        data = Data(args.data)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing; docs/benchmarks.md says where it comes from")
    args.out.mkdir(parents=True, exist_ok=True)
    for name, requests in SETS[args.set](data):
        with open(args.out / f"{name}.csv", "w") as file:
            file.write("seconds,prompt_tokens,output_tokens\n")
            file.writelines(f"{t:.3f},{p},{o}\n" for t, p, o in requests)


if __name__ == "__main__":
    main()
