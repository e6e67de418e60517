"""What one costly request does to another client's stream, and to the engine's memory.

    PYTHONPATH=e2e python -m benchmarks.engine_isolation WEIR_ENGINE MODEL_FOLDER [CASE...]

Needs Linux and no cluster. Each case gets its own engine, with one compute thread and the model's
context raised to 131,072 tokens. Fails if the stream ever waits 1 s for a token, or if the engine
and its workers together grow by 300 MiB.
"""

import contextlib
import hashlib
import http.client
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.sidecar import free_address

LONGEST_GAP, MOST_MEBIBYTES = 1.0, 300
# The costly client leaves after this long.
PATIENCE = 12
Body = dict[str, object]


def names(count: int) -> list[str]:
    return [hashlib.sha1(str(number).encode()).hexdigest()[:12] for number in range(count)]


def held_to(schema: Body, n: int = 1) -> Body:
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    return {"prompt": "JSON:", "max_tokens": 12, "n": n, "seed": 1, "response_format": wanted}


def pattern(regex: str) -> Body:
    return held_to({"type": "string", "pattern": regex})


def doubling(depth: int) -> Body:
    """Each level refers to the next twice, in a way that cannot be shared."""
    levels: Body = {
        str(at): {"allOf": [{"anyOf": [{"$ref": f"#/$defs/{at + 1}"}, {"minLength": at}]}] * 2}
        for at in range(depth)
    }
    return held_to({"$ref": "#/$defs/0", "$defs": levels | {str(depth): {"type": "string"}}})


def properties(count: int, each: object, n: int = 1) -> Body:
    return held_to({"type": "object", "properties": dict.fromkeys(names(count), each)}, n)


# The bodies of each case are sent at once.
CASES: dict[str, Callable[[], list[Body]]] = {
    "optional-pattern": lambda: [pattern("^x" + "a?b?" * 60_000 + "y$")],
    "optional-pattern-x8": lambda: [pattern("^x" + "a?b?" * 10_000 + "y$")] * 8,
    "counted-pattern": lambda: [pattern("^((a{1,900}b?){1,900}c?){1,900}$")],
    "doubling-refs": lambda: [doubling(40)],
    "9000-properties": lambda: [properties(9000, True)],
    "9000-properties-x8": lambda: [properties(9000, True)] * 8,
    "1000-properties": lambda: [properties(1000, {"type": "string"})],
    "300-properties-n128": lambda: [properties(300, {"type": "string"}, n=128)],
    "pattern-properties": lambda: [
        held_to({"patternProperties": {f"^{name}.*$": {"type": "null"} for name in names(1000)}})
    ],
    "long-constant": lambda: [held_to({"const": "".join(names(300_000))})],
    "4MB-of-numbers": lambda: [{"prompt": "12.5,7,1024,3.75 " * 235_000}],
    "4MB-of-spaces": lambda: [{"prompt": " " * 4_000_000}],
    "4MB-of-values": lambda: [
        {"messages": [{"role": "user"}], "chat_template_kwargs": {"a": [{"a": 0}] * 400_000}}
    ],
    "30000-messages": lambda: [{"messages": [{"role": "user", "content": "a"}] * 30_000}],
    "long-prompt": lambda: [{"prompt": [100 + at % 999 for at in range(100_000)]}],
    "n128": lambda: [{"prompt": "Hi", "n": 128, "max_tokens": 8000, "ignore_eos": True}],
}


def post(port: int, body: Body, timeout: float) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    connection.request("POST", path, json.dumps(body), {"connection": "close"})
    return connection.getresponse()


def outcome(port: int, body: Body) -> str:
    began = time.monotonic()
    try:
        response = post(port, body, PATIENCE)
    except TimeoutError:
        return f"left after {PATIENCE} s"
    code = json.load(response).get("error", {}).get("code", "")
    return f"{response.status} in {time.monotonic() - began:.1f} s {code}"


def mebibytes(process: int) -> float:
    """The proportional set size of a process and all below it, so shared pages count once."""
    try:
        fields = Path(f"/proc/{process}/smaps_rollup").read_text().split()
        lists = Path(f"/proc/{process}/task").glob("*/children")
        children = [int(child) for path in lists for child in path.read_text().split()]
        return int(fields[fields.index("Pss:") + 1]) / 1024 + sum(map(mebibytes, children))
    except (OSError, ValueError):
        return 0


@contextlib.contextmanager
def engine(binary: str, model: Path) -> Iterator[tuple[int, int]]:
    with tempfile.TemporaryDirectory() as folder:
        for file in model.iterdir():
            if file.name != "config.json":
                Path(folder, file.name).symlink_to(file.absolute())
        config = json.loads((model / "config.json").read_text())
        config["max_position_embeddings"] = 131_072
        Path(folder, "config.json").write_text(json.dumps(config))
        port = free_address()[1]
        flags = [f"--port={port}", "--threads=1", "--kv-cache-tokens=131072"]
        with subprocess.Popen([binary, folder, *flags], stderr=subprocess.PIPE) as process:
            try:
                next(line for line in process.stderr or [] if b"listening" in line)
                yield process.pid, port
            finally:
                process.kill()


def measure(process: int, port: int, bodies: list[Body]) -> tuple[float, float, str]:
    endless: Body = {"prompt": "Hi", "max_tokens": 9000, "ignore_eos": True, "stream": True}
    stream = post(port, endless, 60)
    stream.readline()
    times = [time.monotonic()]

    def listen() -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            times.extend(time.monotonic() for line in stream if line.strip())

    threading.Thread(target=listen, daemon=True).start()
    before = peak = mebibytes(process)
    with ThreadPoolExecutor(len(bodies)) as clients:
        answers = [clients.submit(outcome, port, body) for body in bodies]
        while not all(answer.done() for answer in answers):
            peak = max(peak, mebibytes(process))
            time.sleep(0.02)
    gap = max(later - earlier for earlier, later in pairwise([*times, time.monotonic()]))
    return gap, peak - before, answers[0].result()


def main() -> None:
    binary, model, *chosen = sys.argv[1:]
    missed = False
    for name in chosen or CASES:
        with engine(binary, Path(model)) as (process, port):
            gap, growth, answer = measure(process, port, CASES[name]())
        print(f"{name:20} longest gap {gap:5.2f} s, {growth:+5.0f} MiB: {answer}", flush=True)
        missed |= gap >= LONGEST_GAP or growth >= MOST_MEBIBYTES
    sys.exit(missed)


if __name__ == "__main__":
    main()
