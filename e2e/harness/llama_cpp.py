"""An image of real llama.cpp, and a small model with random weights for it to serve."""

import re
import tempfile
from pathlib import Path

import gguf
import numpy as np

from harness import kube, node
from harness.model import Namespace
from harness.paths import CACHE, ROOT
from harness.traffic import WORDS

IMAGE = "localhost/llama.cpp:test"
# Batches under 32 tokens keep it away from MKL, whose 600 MB the image leaves out.
FLAGS = ["--parallel", "2", "--ctx-size", "2048", "--threads", "1", "--ubatch-size", "16"]

# Large enough that a CPU limit, and not the client, sets the pace.
LAYERS, WIDTH, FEED_FORWARD, HEADS, CONTEXT = 4, 512, 1536, 8, 2048


def prepare(namespace: Namespace, folder: Path) -> None:
    """Load the image, and put `random.gguf` in the claim `gguf`."""
    load_image()
    write_model(folder / "random.gguf")
    folder.chmod(0o755)
    namespace.claim("gguf", folder)


def load_image() -> None:
    server = CACHE / "llama.cpp/bin/llama-server"
    own_libraries = re.findall(rf"=> ({re.escape(str(CACHE))}.*) \(", kube.run("ldd", server))
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "root"
        kube.run(ROOT / "scripts/rootfs.sh", root, server, *own_libraries)
        node.load_image(IMAGE, root, {"Entrypoint": ["llama-server"]})


def write_model(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_weights(writer, *_add_vocabulary(writer))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter) -> tuple[int, int]:
    """Returns the number of tokens, and the id of the first that is text."""
    kind = gguf.TokenType
    tokens = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)}
    first_text = len(tokens)
    # The tokenizer reaches a word by merging, so it needs every prefix of it too.
    tokens |= {f"▁{word}"[:end]: kind.NORMAL for word in WORDS for end in range(1, len(word) + 2)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([float(len(token)) for token in tokens])
    return len(tokens), first_text


def _add_weights(writer: gguf.GGUFWriter, vocabulary: int, first_text: int) -> None:
    random = np.random.default_rng(seed=1)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((rows, columns), dtype=np.float32) / 50

    # Greedy sampling then never picks a lone byte, which would not be valid UTF-8.
    output = matrix(vocabulary, WIDTH)
    output[:first_text] = 0
    norm = np.ones(WIDTH, dtype=np.float32)
    tensors = {"token_embd": matrix(vocabulary, WIDTH), "output_norm": norm, "output": output}
    for layer in range(LAYERS):
        block = {
            name: matrix(WIDTH, WIDTH) for name in ("attn_q", "attn_k", "attn_v", "attn_output")
        }
        block |= {name: matrix(FEED_FORWARD, WIDTH) for name in ("ffn_gate", "ffn_up")}
        block |= {"ffn_down": matrix(WIDTH, FEED_FORWARD), "attn_norm": norm, "ffn_norm": norm}
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
