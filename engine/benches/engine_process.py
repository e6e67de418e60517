"""Runs a weir-engine binary for a benchmark."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Engine:
    host: str
    port: int
    load_seconds: float


@contextmanager
def running(binary: Path, arguments: list[str], variables: dict[str, str]) -> Iterator[Engine]:
    """Waits until the engine listens, on a free port of the loopback interface."""
    usual = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    process = subprocess.Popen(
        [str(binary), *arguments, "--port", "0", "--log-format", "json"],
        env=usual | variables,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        assert process.stderr
        line, load_seconds = "", 0.0
        for line in process.stderr:
            record = json.loads(line) if line.startswith("{") else {}
            if record.get("message") == "model loaded":
                load_seconds = record["milliseconds"] / 1e3
            if record.get("message") == "listening":
                break
        else:
            raise SystemExit(f"{binary} did not start: {line}")
        threading.Thread(target=process.stderr.read, daemon=True).start()
        host, port = record["address"].rsplit(":", 1)
        yield Engine(host, int(port), load_seconds)
    finally:
        process.kill()
        process.wait()


def llama_config(vocabulary: int, hidden: int, inner: int, layers: int, heads: int) -> str:
    return json.dumps(
        {
            "architectures": ["LlamaForCausalLM"],
            "vocab_size": vocabulary,
            "hidden_size": hidden,
            "intermediate_size": inner,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": heads // 4,
            "max_position_embeddings": 8192,
            "dtype": "bfloat16",
        }
    )
