"""Time how long a GPU would idle between decode steps, at 256 streams, with no GPU.

The real binary runs on a driver that computes nothing (cuda/shim/idle_driver.h). The gap is the
time from reading a step's tokens back to launching the next forward pass. What the host does
after that launch overlaps with the card's work, and is shown beside it. The engine may
leave a stream out of a step, so each gap is scaled to 256 sequences.

Needs g++, and NVRTC on LD_LIBRARY_PATH.
"""

import argparse
import json
import os
import random
import re
import selectors
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from engine_process import Engine, llama_config, running

CUDA = Path(__file__).parents[1] / "cuda"
STREAMS = 256
HEAD_DIM = 16
PROMPT_TOKENS = 1000
STEPS = 100
DEADLINE_SECONDS = 300

RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["admin", "editor", "viewer"]},
        "summary": {"type": "string"},
    },
    "required": ["name", "age", "role", "summary"],
    "additionalProperties": False,
}
# Enough records that no answer ends.
SCHEMA = {"type": "array", "items": RECORD, "minItems": 200}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "people", "schema": SCHEMA}}
KINDS: dict[str, dict[str, object]] = {
    "plain": {"ignore_eos": True},
    "repetition_penalty": {"ignore_eos": True, "repetition_penalty": 1.1},
    "JSON schema": {"response_format": JSON_FORMAT},
}


def build_driver(cuda: Path, folder: Path) -> None:
    """Joins the shim and the kernels as cuda/src/tests/shim.rs does."""
    listing = (cuda / "src/kernel.rs").read_text()
    constants = dict(re.findall(r"const (\w+): usize = (\d+);", listing))
    constants |= {"ABSENT": "~0u", "BFLOAT16": 1, "HEAD_DIM": HEAD_DIM, "BLOCK_TOKENS": 16}
    names = [name for name in re.findall(r'kernels/([\w.]+)"', listing) if name != "ptx.cuh"]
    kernels = "".join((cuda / "kernels" / name).read_text() for name in names)
    declared = re.findall(r"\nKERNEL\((.*?),.*\n(\w+)\(", kernels)
    source = [
        *(f"#define {name} {value}" for name, value in constants.items()),
        '#include "threads.h"\n#include "ptx.h"',
        kernels,
        "#define EXPORTS " + " ".join(f"EXPORT({name}, {bound})" for bound, name in declared),
        '#include "launch.h"\n#include "idle_driver.h"',
    ]
    flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE"
    command = f"g++ {flags} -fcf-protection=none -x c++ - -o libcuda.so -I".split()
    text = "\n".join(source).encode()
    subprocess.run([*command, (CUDA / "shim").resolve()], input=text, cwd=folder, check=True)
    (folder / "libcublas.so").symlink_to("libcuda.so")


def open_stream(engine: Engine, vocabulary: int, options: dict[str, object]) -> socket.socket:
    # Ids follow Zipf's law, as in text, which sets how many a penalty falls on: about 600.
    prompt = [int(vocabulary ** random.random()) for _ in range(PROMPT_TOKENS)]
    body = json.dumps({"prompt": prompt, "max_tokens": 4000, "stream": True} | options)
    head = "POST /v1/completions HTTP/1.1\r\nhost: engine\r\ncontent-type: application/json"
    stream = socket.create_connection((engine.host, engine.port), timeout=DEADLINE_SECONDS)
    stream.sendall(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
    return stream


def timed_steps(streams: list[socket.socket], log: Path) -> list[list[int]]:
    """Reads the streams, and returns the driver's log of steps from when all have started."""
    began, answers, starting = time.monotonic(), selectors.DefaultSelector(), set(streams)
    for stream in streams:
        answers.register(stream, selectors.EVENT_READ, stream)
    first = None
    while time.monotonic() - began < DEADLINE_SECONDS:
        # Seldom, so that this client takes little of the engine's processors.
        time.sleep(0.05)
        for answer, _ in answers.select(0):
            text = answer.data.recv(1 << 20)
            if not text or b'"error":' in text or b"data: [DONE]" in text:
                raise SystemExit(f"a stream ended early: {text[-400:]!r}")
            if b"data: " in text:
                starting.discard(answer.data)
        lines = log.read_text().split("\n")[:-1]
        if first is None and not starting:
            log.with_name("slow").unlink()
            first = len(lines) + 2
        if first is not None and len(lines) >= first + STEPS:
            return [list(map(int, line.split())) for line in lines[first : first + STEPS]]
    raise SystemExit(f"{STREAMS} streams did not run together for {STEPS} steps")


def measure(engine: Engine, vocabulary: int, kind: str, log: Path) -> list[list[int]]:
    log.write_text("")
    log.with_name("slow").touch()
    streams = [open_stream(engine, vocabulary, KINDS[kind]) for _ in range(STREAMS)]
    steps = timed_steps(streams, log)
    for stream in streams:
        stream.close()
    size = -1
    while size != (size := log.stat().st_size):
        time.sleep(0.5)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path, help="a weir-engine binary")
    parser.add_argument("model", type=Path, help="a folder whose tokenizer is used")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--step-ms", type=int, default=0, help="how long the card takes for a step")
    parser.add_argument("--source", type=Path, default=CUDA, help="the binary's engine/cuda folder")
    args = parser.parse_args()
    random.seed(1)
    vocabulary = json.loads((args.model / "config.json").read_text())["vocab_size"]
    quote = json.loads((args.model / "tokenizer.json").read_text())["model"]["vocab"]['"']

    steps: dict[str, list[list[int]]] = {kind: [] for kind in KINDS}
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch) / "steps"
        build_driver(args.source, folder)
        # A decode step is one launch, so the model's size makes no difference to the host.
        (folder / "config.json").write_text(llama_config(vocabulary, 4 * HEAD_DIM, 64, 1, 4))
        for file in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(args.model / file, folder)
        variables = {
            "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "XDG_CACHE_HOME": scratch,
            "FAKE_MEMORY_MIB": "4096",
            "FAKE_LOGITS_BYTES": str(4 * STREAMS * vocabulary),
            "FAKE_SLOW_FILE": str(log.with_name("slow")),
            "FAKE_QUOTE_TOKEN": str(quote),
            "FAKE_STEP_LOG": str(log),
            "FAKE_STEP_MICROSECONDS": str(1000 * args.step_ms),
        }
        flags = f"--device cuda --load-format dummy --max-num-seqs {STREAMS}".split()
        with running(args.engine, [scratch, *flags], variables) as engine:
            for kind in list(KINDS) * args.rounds:
                steps[kind] += measure(engine, vocabulary, kind, log)

    print(f"Medians of {args.rounds * STEPS} steps of {STREAMS} streams")
    print("| Requests | Sequences a step | Gap | Over plain | Host's work after the launch |")
    print("|---|--:|--:|--:|--:|")
    gaps = {
        kind: statistics.median(gap * STREAMS / rows for rows, gap, _ in logged) / 1e6
        for kind, logged in steps.items()
    }
    for kind, gap in gaps.items():
        rows, _, after = map(statistics.median, zip(*steps[kind], strict=True))
        ratio = gap / gaps["plain"]
        print(f"| {kind} | {rows:.0f} | {gap:.2f} ms | {ratio:.2f}x | {after / 1e6:.2f} ms |")


if __name__ == "__main__":
    main()
