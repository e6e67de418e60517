"""Gives a real Prometheus days of made-up vLLM history, and puts it behind TLS and a token.

The counters are worked out from a trace by the formula of a step, with no engine. The load follows
the day, and pods come and go with it. One restarts every five hours, and 20 minutes are missing.
"""

import contextlib
import json
import math
import random
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.history_recording import (
    CONTEXT_NS,
    DECODE_US,
    KV_TOKENS,
    PREFILL_US,
    SCRAPE_SECONDS,
    STEP_MS,
)

# It has what a regular expression, a PromQL string and a shell each treat specially.
MODEL = 'org/chat (v1.5) "it\'s"'
TOKEN = "made-up-token"
BLOCK_SECONDS = 7200
REQUESTS_PER_POD_SECOND = 0.8
RESTART_SECONDS, GAP_SECONDS = 5 * 3600, 1200
MEAN_PROMPT, MEAN_OUTPUT = 1100, 200


def scrape(totals: defaultdict[str, float], sizes: list[tuple[int, int]]) -> dict[str, float]:
    """Serves these prompts and answers within one interval, in which the pod is never idle."""
    prompts, decoded = sum(p for p, _ in sizes), sum(o - 1 for _, o in sizes)
    context = sum((o - 1) * (p + o / 2) for p, o in sizes)
    tokens_seconds = (PREFILL_US * prompts + DECODE_US * decoded + CONTEXT_NS * context / 1e3) / 1e6
    steps = max(SCRAPE_SECONDS - tokens_seconds, 1) / (STEP_MS / 1e3) if sizes else 0
    # Answers end as they must for the gauge to be right.
    held = totals["time_to_first_token_seconds_count"] - totals["request_success_total"]
    running = min(round(decoded / max(steps, 1)), held + len(sizes))
    gains = {
        "prompt_tokens_total": prompts,
        "generation_tokens_total": decoded + len(sizes),
        "request_success_total": held + len(sizes) - running,
        "iteration_tokens_total_count": steps,
        "time_to_first_token_seconds_count": len(sizes),
        "time_to_first_token_seconds_sum": PREFILL_US * prompts / 1e6,
        "inter_token_latency_seconds_count": decoded,
        "inter_token_latency_seconds_sum": decoded * SCRAPE_SECONDS / max(steps, 1),
    }
    for name, gain in gains.items():
        totals[name] += gain
    usage = min(running * context / max(decoded, 1) / KV_TOKENS, 1)
    gauges = {"num_requests_running": running, "kv_cache_usage_perc": usage}
    return totals | gauges | {"num_requests_waiting": 0}


def exposition(namespace: str, pod: int, time: int, values: dict[str, float]) -> str:
    target = f'namespace="{namespace}",pod="chat-{pod}",instance="pod-{pod}:8000"'
    labels = f"{target},model_name={json.dumps(MODEL)}"
    lines = [f"vllm:{name}{{{labels}}} {value} {time}\n" for name, value in values.items()]
    info = f'vllm:cache_config_info{{{target},kv_cache_size_tokens="{KV_TOKENS}"}} 1 {time}\n'
    return "".join(lines) + info


def backfill(folder: Path, start: int, seconds: int) -> float:
    """Writes Prometheus's blocks and `trace.csv`, and returns the mean replicas.

    The namespace `staging` has an idle pod of the same model.
    """
    rng, created, replica_seconds = random.Random(1), 0, 0
    pods: dict[int, defaultdict[str, float]] = {}
    arrival, gap = 0.0, range(seconds // 2, seconds // 2 + GAP_SECONDS)
    with open(folder / "trace.csv", "w") as trace:
        trace.write("seconds,prompt_tokens,output_tokens\n")
        for block in range(0, seconds, BLOCK_SECONDS):
            text = [exposition("staging", 0, start + block, scrape(defaultdict(float), []))]
            for now in range(block, min(block + BLOCK_SECONDS, seconds), SCRAPE_SECONDS):
                rate = 3.5 + 2 * math.sin(2 * math.pi * now / 86_400)
                served = defaultdict(list)
                while arrival < now:
                    size = [1 + int(rng.expovariate(1 / m)) for m in (MEAN_PROMPT, MEAN_OUTPUT)]
                    trace.write(f"{arrival:.3f},{size[0]},{size[1]}\n")
                    served[rng.choice(list(pods))].append((size[0], size[1]))
                    arrival += rng.expovariate(rate)
                replica_seconds += len(pods) * SCRAPE_SECONDS
                wanted = math.ceil(rate / REQUESTS_PER_POD_SECOND)
                while len(pods) < wanted:
                    pods[created := created + 1] = defaultdict(float)
                if now % RESTART_SECONDS == RESTART_SECONDS // 5:
                    pods[min(pods)].clear()
                for pod, totals in pods.items():
                    values = scrape(totals, served[pod])
                    text += [] if now in gap else [exposition("prod", pod, start + now, values)]
                if len(pods) > wanted:
                    del pods[min(pods)]
            # promtool reads its whole input again for each block.
            (folder / "block.txt").write_text("".join(text) + "# EOF\n")
            command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "block.txt", "data"]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    (folder / "prometheus.json").write_text("{}")
    return replica_seconds / seconds


@dataclass
class Front:
    url: str
    certificate: Path
    statuses: Counter[int] = field(default_factory=Counter)
    most_points: int = 0


@contextlib.contextmanager
def guarded(upstream: str, folder: Path) -> Iterator[Front]:
    """An HTTPS proxy that asks for `TOKEN`, and notes the longest series that it passed on."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = 401, b""
            if self.headers["Authorization"] == f"Bearer {TOKEN}":
                try:
                    status, body = 200, urllib.request.urlopen(upstream + self.path).read()
                except urllib.error.HTTPError as refusal:
                    status, body = refusal.code, refusal.read()
            front.statuses[status] += 1
            points = (series.count(b"],[") + 1 for series in body.split(b'"metric"'))
            front.most_points = max(front.most_points, *points)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    certificate, key = folder / "tls.pem", folder / "tls.key"
    command = ["openssl", "req", "-x509", "-newkey=rsa:2048", "-nodes", "-subj=/CN=prometheus"]
    command += ["-addext=subjectAltName=IP:127.0.0.1", "-addext=basicConstraints=CA:FALSE"]
    command += [f"-out={certificate}", f"-keyout={key}"]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        front = Front(f"https://127.0.0.1:{server.server_port}", certificate)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield front
        finally:
            server.shutdown()
