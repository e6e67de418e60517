"""Time the two slow parts of a cold start, for one weir-engine binary or several side by side.

download: four shards from a fake hub on the loopback interface that limits each connection's
speed; then the same with every shard's first connection cut halfway.
load: a 2 GB checkpoint from a cold page cache, beside a plain read of the same files.
"""

import argparse
import hashlib
import json
import math
import mmap
import os
import random
import statistics
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from engine_process import llama_config, running

SHARDS = 4
VOCABULARY = 32_000
BYTES_PER_SECOND = 20e6
PIECE_BYTES = 1 << 18
ON_A_CPU = ["--device", "cpu", "--kv-cache-tokens", "4096"]

Shapes = dict[str, list[int]]


def write_model(folder: Path, hidden: int, inner: int, layers: int) -> list[Path]:
    """A Llama with random weights. Returns its shards."""
    shapes = {"model.embed_tokens": [VOCABULARY, hidden]}
    for layer in range(layers):
        parts = {
            "self_attn.q_proj": [hidden, hidden],
            "self_attn.k_proj": [hidden // 4, hidden],
            "self_attn.v_proj": [hidden // 4, hidden],
            "self_attn.o_proj": [hidden, hidden],
            "mlp.gate_proj": [inner, hidden],
            "mlp.up_proj": [inner, hidden],
            "mlp.down_proj": [hidden, inner],
            "input_layernorm": [hidden],
            "post_attention_layernorm": [hidden],
        }
        shapes |= {f"model.layers.{layer}.{part}": shape for part, shape in parts.items()}
    shapes |= {"model.norm": [hidden], "lm_head": [VOCABULARY, hidden]}

    shards: dict[str, Shapes] = {}
    total, before = sum(map(math.prod, shapes.values())), 0
    for name, shape in shapes.items():
        shard = (before + math.prod(shape) // 2) * SHARDS // total
        shards.setdefault(f"model-{shard}.safetensors", {})[f"{name}.weight"] = shape
        before += math.prod(shape)
    for file, tensors in shards.items():
        write_shard(folder / file, tensors)
    weight_map = {name: file for file, tensors in shards.items() for name in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(
        llama_config(VOCABULARY, hidden, inner, layers, hidden // 64)
    )
    tokenizer = {
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        "model": {"type": "BPE", "merges": [], "vocab": {"a": 0}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return [folder / file for file in shards]


def write_shard(path: Path, tensors: Shapes) -> None:
    """In order of name, as transformers saves them, which is not the order of the layers."""
    header, end = {}, 0
    for name, shape in sorted(tensors.items()):
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    values = bytearray(random.randbytes(1 << 20))
    values[1::2] = bytes(byte & 0x80 | 0x3C for byte in values[1::2])
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for offset in range(0, end, len(values)):
            file.write(values[: end - offset])
        file.flush()
        os.fsync(file.fileno())


class FakeHub(ThreadingHTTPServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self.hashes = {name: hashlib.sha256(it).hexdigest() for name, it in self.files.items()}
        self.to_cut: set[str] = set()
        self.sent: list[int] = []
        self.last_byte_at = 0.0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FakeHub

    def do_HEAD(self) -> None:
        self.send_headers()

    def do_GET(self) -> None:
        name, body = self.send_headers()
        if name in self.server.to_cut:
            self.server.to_cut.remove(name)
            body, self.close_connection = body[: len(body) // 2], True
        began = time.monotonic()
        for offset in range(0, len(body), PIECE_BYTES):
            time.sleep(max(0, began + offset / BYTES_PER_SECOND - time.monotonic()))
            self.wfile.write(body[offset : offset + PIECE_BYTES])
        self.server.sent.append(len(body))
        self.server.last_byte_at = time.monotonic()

    def send_headers(self) -> tuple[str, memoryview]:
        name = self.path.rsplit("/", 1)[1]
        whole = memoryview(self.server.files.get(name, b""))
        offset = int(self.headers.get("range", "").removeprefix("bytes=").rstrip("-") or 0)
        self.send_response(404 if not whole else 206 if offset else 200)
        self.send_header("x-repo-commit", "0" * 40)
        self.send_header("x-linked-etag", self.server.hashes.get(name, ""))
        self.send_header("content-length", str(len(whole) - offset))
        if offset:
            self.send_header("content-range", f"bytes {offset}-{len(whole) - 1}/{len(whole)}")
        self.end_headers()
        return name, whole[offset:]

    def log_message(self, format: str, *args: object) -> None:
        pass


def download(binaries: list[Path], scratch: Path, rounds: int) -> None:
    shards = write_model(scratch, hidden=512, inner=2048, layers=24)
    hub = FakeHub(scratch)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    size = sum(map(len, hub.files.values()))

    def seconds(binary: Path) -> float:
        hub.sent.clear()
        with tempfile.TemporaryDirectory(dir=scratch) as home:
            variables = {"HF_HOME": home, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
            began = time.monotonic()
            with running(binary, ["org/model", *ON_A_CPU], variables) as engine:
                return time.monotonic() - began - engine.load_seconds

    print(f"{size / 1e6:.0f} MB in {SHARDS} shards, {BYTES_PER_SECOND / 1e6:.0f} MB/s a connection")
    print("| Engine | Download | Each shard cut once | Bytes sent then |\n|---|--:|--:|--:|")
    for binary in binaries:
        whole = [seconds(binary) for _ in range(rounds)]
        hub.to_cut = {shard.name for shard in shards}
        cut = seconds(binary)
        print(f"| {binary} | {summary(whole)} | {cut:.2f} s | {sum(hub.sent) / size:.0%} |")


def load(binaries: list[Path], scratch: Path, rounds: int) -> None:
    shards = write_model(scratch, hidden=2048, inner=5632, layers=20)
    size = sum(shard.stat().st_size for shard in shards)

    def evict() -> None:
        for shard in shards:
            with shard.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # A virtual machine may hand free memory back to its host, and take longer to get it
        # again than to read the disk. So the memory for the file and the model is used first.
        with mmap.mmap(-1, 5 * size // 2, flags=mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(math.ceil(len(memory) / mmap.PAGESIZE))

    def read() -> float:
        began, buffer = time.monotonic(), bytearray(1 << 20)
        for shard in shards:
            with shard.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return time.monotonic() - began

    def start(binary: Path) -> float:
        began = time.monotonic()
        with running(binary, [str(scratch), *ON_A_CPU], {}):
            return time.monotonic() - began

    reads: list[float] = []
    cold: dict[Path, list[float]] = {binary: [] for binary in binaries}
    warm: dict[Path, list[float]] = {binary: [] for binary in binaries}
    for _ in range(rounds):
        evict()
        reads.append(read())
        for binary in binaries:
            evict()
            cold[binary].append(start(binary))
            warm[binary].append(start(binary))
    print(f"{size / 1e9:.2f} GB, read from a cold page cache in {summary(reads)}")
    print("| Engine | Start to listening, cold | Over the read | Warm |\n|---|--:|--:|--:|")
    for binary in binaries:
        ratio = statistics.median(cold[binary]) / statistics.median(reads)
        print(f"| {binary} | {summary(cold[binary])} | {ratio:.2f}x | {summary(warm[binary])} |")


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parts = {"download": download, "load": load}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("engines", type=Path, nargs="+", help="weir-engine binaries")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", default="/var/tmp", help="a folder on the disk to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        parts[args.part](args.engines, Path(scratch), args.rounds)


if __name__ == "__main__":
    main()
