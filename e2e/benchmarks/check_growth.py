"""How `weir check` grows with its input, and how large files can make the sidecar.

    PYTHONPATH=e2e python -m benchmarks.check_growth BINARIES

Needs Linux and no cluster. Fails if ten times the input takes over 15 times as long, or if the
sidecar passes the memory limit that the operator gives it.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.sidecar import free_address, peak_mebibytes, serve

MOST_RATIO, MOST_MEBIBYTES = 15, 256
RUNS = 3
# What the sidecar reads at most.
FILES = (8 << 20) - 4096
VLLM = "".join(
    f"vllm:{name} 0\n"
    for name in (
        "num_requests_running",
        "num_requests_waiting",
        "prompt_tokens_total",
        "generation_tokens_total",
    )
)
STALE = "vllm:gpu_cache_usage_perc"
# A file's name and its text. `scrape.prom` is the engine's.
Files = dict[str, str]


def name(number: int) -> str:
    return f"app_{hashlib.sha1(str(number).encode()).hexdigest()[:24]}"


def dashboard(queries: Iterable[str], **more: object) -> str:
    return json.dumps({"panels": [{"targets": [{"expr": query} for query in queries]}], **more})


def autoscaler(count: int, title: str = "chat") -> str:
    spec = {"metrics": [{"metricName": name(number)} for number in range(count)]}
    return json.dumps({"kind": "Autoscaler", "metadata": {"name": title}, "spec": spec})


def unknown_names(scale: int) -> Files:
    known = "".join(f"{name(number)} 0\n" for number in range(1000 * scale))
    return {"scrape.prom": known, "d.json": dashboard(name(-n) for n in range(1, 100 * scale + 1))}


def variables(scale: int) -> Files:
    count = 2000 * scale
    listed = [{"name": f"v{n}", "query": f"label_values(l{n})"} for n in range(count)]
    known = "".join(f'{name(n)}{{l{n}="a"}} 0\n' for n in range(count))
    return {"scrape.prom": known, "d.json": dashboard(["up"] * count, templating={"list": listed})}


def adapter_rules(scale: int) -> Files:
    def pair(number: int) -> list[object]:
        series = STALE if number % 2 else '{__name__=~"vllm:.*"}'
        rule = {"seriesQuery": series, "name": {"as": name(number)}}
        return [rule, {"type": "Pods", "pods": {"metric": {"name": name(number)}}}]

    return {"a.json": json.dumps([pair(number) for number in range(500 * scale)])}


GROWTH: dict[str, Callable[[int], Files]] = {
    "1,000 unknown names, 10,000 known": unknown_names,
    "50,000 findings on one line": lambda scale: {"d.json": dashboard([STALE] * 5000 * scale)},
    "20,000 variables and queries": variables,
    "5,000 adapter rules and HPAs": adapter_rules,
    "40,000 names that are not judged": lambda scale: {"a.json": autoscaler(4000 * scale)},
    "16 MB of zeros, JSON": lambda scale: {"d.json": "[" + "0," * 800_000 * scale + "0]"},
    "16 MB of zeros, YAML": lambda scale: {"d.yaml": "a: [" + "0," * 800_000 * scale + "0]"},
}


def write(files: Files, folder: Path) -> None:
    for file, text in ({"scrape.prom": VLLM} | files).items():
        (folder / file).write_text(text, encoding="latin-1")


def run_check(weir: Path, files: Files) -> tuple[float, float, bool]:
    """The least CPU time of some runs, the peak memory, and whether a limit was named."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        write(files, Path(scratch))
        usages = []
        for _ in range(RUNS):
            command = [str(weir), "check", scratch, f"--metrics={scratch}/scrape.prom"]
            usages.append(os.wait4(subprocess.Popen(command, stdout=output).pid, 0)[2])
        output.seek(0)
        seconds = min(usage.ru_utime + usage.ru_stime for usage in usages)
        return seconds, usages[0].ru_maxrss / 1024, b"over the limit" in output.read(4096)


def grows_slowly(weir: Path) -> bool:
    ratios = []
    for case, files in GROWTH.items():
        (small, _, _), (large, peak, is_refused) = (run_check(weir, files(n)) for n in (1, 10))
        ratios.append(large / small)
        refusal = ", refused at a limit" if is_refused else ""
        print(f"{case}: {large:.2f} s, {ratios[-1]:.1f} times a tenth, {peak:.0f} MiB{refusal}")
    return max(ratios) <= MOST_RATIO


def filled(start: str, unit: str, end: str, size: int = FILES) -> str:
    return start + unit * ((size - len(start) - len(end)) // len(unit)) + end


def numbered(line: str, count: int) -> str:
    return "".join(line.replace("@", f"{number:06x}") for number in range(count))


def heavy_scrape() -> str:
    """At the sidecar's limits on lines, on labels and nearly on bytes."""
    labels = ",".join(f'{letter}=""' for letter in "abcdefghij")
    name = "a" * 38
    return VLLM + numbered(f"# TYPE {name}@ histogram\n{name}@_sum{{{labels}}} 0\n", 24_990)


def heavy_files() -> dict[str, Files]:
    """The costliest that we could write, on each side of each limit."""
    sums = "+".join("a" * 400)
    aliases = f"q: &q {'a' * 60_000}\ntargets: [{'{expr: *q},' * 16}]"
    maps = '{"a":"\\n"},' * 124_000
    nested = "expr: 0\na: |\n" + "".join(f"{' ' * n}expr: 0\n{' ' * n}a: |\n" for n in (1, 2, 3))
    return {
        "zeros, JSON": {"d.json": filled("[", "0,", "0]")},
        "zeros, YAML": {"d.yaml": filled("[", "0,", "0, a]")},
        "maps just under the limit": {"d.json": f"[{maps}0]"},
        "anchors": {"d.yaml": numbered("- &@ {a: b}\n", 450_000)},
        "empty lines": {"d.yaml": filled("a: 0", "\n", "")},
        "strings in strings": {"d.yaml": filled(nested, "    a\n", "    expr: 0")},
        "those, not in UTF-8": {
            "d.yaml": filled(nested, "    " + "\xffaaa" * 24 + "\n", "    expr: 0")
        },
        "those, after maps": {"d.yaml": filled(f"b: [{maps}]\n{nested}", "    a\n", "    expr: 0")},
        "names": {"d.json": dashboard([sums] * 10_000)},
        "names just under the limit": {"d.json": dashboard([STALE] * 24_900)},
        "broken queries": {"d.json": dashboard(["(" + "a" * 140] * 24_900)},
        "notes just under the limit": {"a.json": autoscaler(49_900, "\U0001f600" * 80)},
        "long names": {"d.json": dashboard(f"vllm:{n}{'a' * 60_000}" for n in range(135))},
        "aliases in 500 files": {f"{number}.yaml": aliases for number in range(500)},
    }


def sidecar_peak(binary: Path, files: Files) -> float:
    """Beside a heavy scrape, over three checks: a report is made while the last is served."""
    engine = serve(heavy_scrape().encode())
    with tempfile.TemporaryDirectory() as scratch:
        write(files, Path(scratch))
        host, port = free_address()
        flags = [f"--engine-url=http://127.0.0.1:{engine.server_port}", f"--port={port}"]
        command = [str(binary), "--engine-type=vllm", f"--dashboards={scratch}", *flags]
        sidecar = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            for number in range(3):
                # It sorts first, so it is read before any limit is reached.
                Path(scratch, "!.json").write_text(dashboard([f"vllm:marker_{number}"]))
                wait_for_report(
                    f"http://{host}:{port}", f"no metric is called `vllm:marker_{number}"
                )
            return peak_mebibytes(sidecar.pid)
        finally:
            sidecar.terminate()
            sidecar.wait()
            engine.shutdown()


def wait_for_report(url: str, saying: str) -> None:
    for _ in range(480):
        time.sleep(0.25)
        try:
            with urllib.request.urlopen(f"{url}/report") as answer:
                if saying.encode() in answer.read():
                    return
        except OSError:
            continue
    sys.exit(f"the sidecar never reported {saying}")


def stays_small(binary: Path) -> bool:
    peaks = []
    for case, files in heavy_files().items():
        peaks.append(sidecar_peak(binary, files))
        print(f"sidecar, {case}: peak {peaks[-1]:.0f} MiB", flush=True)
    return max(peaks) < MOST_MEBIBYTES


def main() -> None:
    binaries = Path(sys.argv[1]).resolve()
    if not all([grows_slowly(binaries / "weir"), stays_small(binaries / "weir-sidecar")]):
        sys.exit("a bound was passed")


if __name__ == "__main__":
    main()
