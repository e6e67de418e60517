"""Does `weir simulate --prometheus` give the cost that the request trace gives? Needs no cluster.

    PYTHONPATH=e2e python -m benchmarks.history BINARIES FOLDER replay TRACES [--minutes 8]
    PYTHONPATH=e2e python -m benchmarks.history BINARIES FOLDER week

The trace is simulated with the engines' true profile. A recording in FOLDER is used again.
"""

import argparse
import asyncio
import itertools
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks import history_backfill as backfill
from benchmarks.history_recording import CASES, TRUE_PROFILE, prometheus, record

TOLERANCE = 0.15
WEEK_SECONDS = 7 * 86_400
MODES = {"gateway": [], "objective": ["--objective"], "no gateway": ["--no-gateway"]}
# With only the default, much of a short replay's cost would be its first size.
COLD_STARTS = ["20s", "120s"]
KEEP_OLD_BLOCKS = "--storage.tsdb.retention.time=100y"


def simulate(weir: Path, *args: str | Path) -> dict[str, Any]:
    command = [weir, "simulate", "--policy=weir", "--format=json", *args]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def compare(label: str, history: dict[str, Any], trace: dict[str, Any]) -> bool:
    rebuilt, true = history["results"][0], trace["results"][0]
    ratio = rebuilt["replicaSeconds"] / true["replicaSeconds"]
    print(
        f"{label:34} ran {history['history']['measured']['meanReplicas']:.2f}, "
        f"history {rebuilt['meanReplicas']:.2f} ({rebuilt['attainment']:.1%}), "
        f"trace {true['meanReplicas']:.2f} ({true['attainment']:.1%}), cost {ratio:.3f}×, "
        f"limit {history['limitReplicas'] / trace['limitReplicas']:.3f}×, "
        f"requests {history['requests'] / trace['requests']:.3f}×",
        flush=True,
    )
    return bool(abs(ratio - 1) <= TOLERANCE)


def replay(args: argparse.Namespace) -> bool:
    weir, folder, within = args.binaries / "weir", args.folder, []
    if not (folder / "until").exists():
        fake = args.binaries / "weir-fake-engine"
        asyncio.run(record(folder, fake, args.traces, 60 * args.minutes))
    (folder / "prometheus.json").write_text("{}")
    with prometheus(folder, KEEP_OLD_BLOCKS) as url:
        source = [f"--prometheus={url}", f"--until={(folder / 'until').read_text()}"]
        for name, case in CASES.items():
            replica = [f"--engine={case.engine}", f"--max-num-seqs={case.max_sequences}"]
            for (mode, flags), cold_start in itertools.product(MODES.items(), COLD_STARTS):
                both = [*flags, f"--initial-replicas={case.pods - 1}", f"--cold-start={cold_start}"]
                history = simulate(weir, *source, f"--model={name}", *both)
                trace = simulate(weir, folder / f"{name}.csv", *TRUE_PROFILE, *replica, *both)
                within.append(compare(f"{name}, {mode}, {cold_start}", history, trace))
    return all(within)


def week(args: argparse.Namespace) -> bool:
    weir, folder = args.binaries / "weir", args.folder
    if not (folder / "until").exists():
        end = int(time.time()) // 86_400 * 86_400
        print(f"{backfill.backfill(folder, end - WEEK_SECONDS, WEEK_SECONDS):.2f} replicas ran")
        (folder / "until").write_text(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(end)))
    os.environ["WEIR_PROMETHEUS_TOKEN"] = backfill.TOKEN
    with prometheus(folder, KEEP_OLD_BLOCKS) as url, backfill.guarded(url, folder) as front:
        source = [f"--prometheus={front.url}", f"--prometheus-ca={front.certificate}"]
        source += [f"--until={(folder / 'until').read_text()}", "--namespace=prod"]
        start = time.monotonic()
        history = simulate(weir, *source)
        middle = time.monotonic()
    trace = simulate(weir, folder / "trace.csv", *TRUE_PROFILE, "--engine=vllm")
    slower = (middle - start) / (time.monotonic() - middle)
    print(f"{history['requests']} requests; {json.dumps(history['history']['measured'])}")
    print(f"Answers by status: {dict(front.statuses)}; at most {front.most_points} points a series")
    print(f"The history took {middle - start:.0f} s, {slower:.1f}× as long as the trace")
    return compare("week", history, trace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binaries", type=Path)
    parser.add_argument("folder", type=Path)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("week").set_defaults(run=week)
    replaying = commands.add_parser("replay")
    replaying.set_defaults(run=replay)
    replaying.add_argument("traces", type=Path, help="the folder with Azure's two traces")
    replaying.add_argument("--minutes", type=float, default=8)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if not args.run(args):
        raise SystemExit(f"a cost is off by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
