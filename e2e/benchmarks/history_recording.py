"""Replays traces against paced fake engines while a real Prometheus scrapes them every 15 s.

In each fleet one pod joins late, one leaves early and one crashes. Prometheus itself is down for
a while, which leaves a gap.
"""

import asyncio
import contextlib
import csv
import json
import random
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from harness.wait import wait_for

Request = tuple[float, int, int]

SCRAPE_SECONDS = 15
# A slow replica, so that the traces need several and their steps need little CPU.
STEP_MS, PREFILL_US, DECODE_US, CONTEXT_NS = 25, 250, 150, 400
KV_TOKENS = 120_000
TRUE_PROFILE = [
    *(f"--step-time={STEP_MS}ms", f"--prefill-token-time={PREFILL_US}us"),
    *(f"--decode-token-time={DECODE_US}us", f"--context-token-time={CONTEXT_NS}ns"),
    f"--kv-cache-tokens={KV_TOKENS}",
]
# As shares of the run.
JOINS, CRASHES, OUTAGE, LEAVES = 0.25, 0.4, (0.55, 0.61), 0.75


@dataclass(frozen=True)
class Case:
    engine: str
    source: str
    pods: int
    max_sequences: int = 256
    # Thins the trace, so that its load rises and falls.
    wave: bool = False

    def requests(self, data: Path, seconds: float) -> list[Request]:
        with open(data / f"AzureLLMInferenceTrace_{self.source}.csv") as file:
            rows = list(csv.reader(file))[1:]
        times = [datetime.fromisoformat(row[0][:26]).timestamp() for row in rows]
        trace = [(t - times[0], int(r[1]), int(r[2])) for t, r in zip(times, rows, strict=True)]
        rng = random.Random(1)
        kept = [
            r for r in trace if not self.wave or rng.random() > abs(1.7 * r[0] / seconds - 0.85)
        ]
        return [request for request in kept if request[0] < seconds]


CASES = {
    "vllm-chat": Case("vllm", "conv", pods=8),
    "vllm-chat-short": Case("vllm", "conv", pods=4, max_sequences=32),
    "vllm-code": Case("vllm", "code", pods=6),
    "sglang-chat": Case("sglang", "conv", pods=6),
    "sglang-wave": Case("sglang", "conv", pods=5, wave=True),
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def prometheus(folder: Path, *flags: str) -> Iterator[str]:
    """Serves the data in `folder`, and scrapes what its `prometheus.json` lists."""
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", f"--web.listen-address={address}", *flags]
    command += [f"--config.file={folder}/prometheus.json", f"--storage.tsdb.path={folder}/data"]
    with (folder / "prometheus.log").open("a") as log:
        server = subprocess.Popen(command, stderr=log)
    try:
        ready = f"http://{address}/-/ready"
        wait_for("Prometheus", lambda: server.poll() or urllib.request.urlopen(ready))
        assert server.poll() is None, (folder / "prometheus.log").read_text()
        yield f"http://{address}"
    finally:
        server.terminate()
        server.wait()


class Fleet:
    """Sends each request to a random pod, as a Service does."""

    def __init__(self, name: str, case: Case, binary: Path) -> None:
        self.name, self.ports = name, [free_port() for _ in range(case.pods)]
        self.command = [
            *(str(binary), name, f"--dialect={case.engine}", f"--step-ms={STEP_MS}"),
            *(f"--prefill-token-us={PREFILL_US}", f"--decode-sequence-us={DECODE_US}"),
            *(f"--context-token-us={CONTEXT_NS / 1000}", f"--kv-cache-tokens={KV_TOKENS}"),
            f"--max-num-seqs={case.max_sequences}",
        ]
        self.running: dict[int, subprocess.Popen[bytes]] = {}
        self.ready: list[int] = []
        self.failed = 0

    async def start(self, pod: int) -> None:
        command = [*self.command, f"--port={self.ports[pod]}"]
        self.running[pod] = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        health = f"http://127.0.0.1:{self.ports[pod]}/health"
        await asyncio.to_thread(wait_for, "an engine", lambda: urllib.request.urlopen(health))
        self.ready.append(pod)

    async def stop(self, pod: int, drain_seconds: float = 0) -> None:
        self.ready = [other for other in self.ready if other != pod]
        await asyncio.sleep(drain_seconds)
        self.running[pod].kill()
        self.running.pop(pod).wait()

    async def churn(self, seconds: float) -> None:
        await asyncio.sleep(JOINS * seconds)
        await self.start(len(self.ports) - 1)
        await asyncio.sleep((CRASHES - JOINS) * seconds)
        await self.stop(0)
        await self.start(0)
        await asyncio.sleep((LEAVES - CRASHES) * seconds)
        await self.stop(1, drain_seconds=2 * SCRAPE_SECONDS)

    async def send(self, request: Request) -> None:
        arrival, prompt, output = request
        await asyncio.sleep(arrival)
        fields = {"model": self.name, "prompt": " the" * prompt, "max_tokens": output}
        body = json.dumps(fields | {"ignore_eos": True})
        head = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        try:
            port = self.ports[random.choice(self.ready)]
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write((head + body).encode())
            answer = await reader.read()
            self.failed += b" 200 " not in answer[:16]
            writer.close()
        except OSError:
            self.failed += 1


async def scrape(folder: Path, seconds: float, started: asyncio.Event, done: asyncio.Event) -> None:
    with prometheus(folder):
        await asyncio.sleep(SCRAPE_SECONDS + 10)
        started.set()
        await asyncio.sleep(OUTAGE[0] * seconds)
    await asyncio.sleep((OUTAGE[1] - OUTAGE[0]) * seconds)
    with prometheus(folder):
        await done.wait()
        await asyncio.sleep(SCRAPE_SECONDS + 1)


async def record(folder: Path, binary: Path, data: Path, seconds: float) -> None:
    """Leaves Prometheus's data in `folder`, with each case's trace and the time of the end."""
    fleets = [Fleet(name, case, binary) for name, case in CASES.items()]
    traces = [case.requests(data, seconds) for case in CASES.values()]
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": "a", "pod": f"pod-{port}"}}
        for fleet in fleets
        for port in fleet.ports
    ]
    job = {"job_name": "pods", "scrape_interval": f"{SCRAPE_SECONDS}s", "static_configs": targets}
    (folder / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))
    started, done = asyncio.Event(), asyncio.Event()
    try:
        for fleet, trace in zip(fleets, traces, strict=True):
            with open(folder / f"{fleet.name}.csv", "w") as file:
                csv.writer(file).writerows([("seconds", "prompt_tokens", "output_tokens"), *trace])
            for pod in range(len(fleet.ports) - 1):
                await fleet.start(pod)
        scraping = asyncio.create_task(scrape(folder, seconds, started, done))
        await started.wait()
        sends = [fleet.send(r) for fleet, trace in zip(fleets, traces, strict=True) for r in trace]
        await asyncio.gather(*sends, *(fleet.churn(seconds) for fleet in fleets))
        done.set()
        await scraping
    finally:
        for fleet in fleets:
            for process in fleet.running.values():
                process.kill()
                process.wait()
    print("Requests that failed, as in the crash:", {f.name: f.failed for f in fleets}, flush=True)
    (folder / "until").write_text(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
