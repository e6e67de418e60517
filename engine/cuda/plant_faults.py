"""Plant one fault at a time in the kernels, and show that the tests catch each.

The tests read the kernels from the folder in WEIR_TEST_KERNELS, so nothing is rebuilt but
the host shim. Run it from the repository's root; it exits 1 if a fault goes unnoticed.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"

# In the order they are tried. A fault is caught by the first that fails.
TESTS = [
    "tests::kernels::split_keys_and_a_vocabulary_beyond_the_shortlist_match_the_reference",
    "tests::kernels::float16_heads_of_64_in_threes_match_the_reference",
    "tests::kernels::twenty_queries_a_head_and_very_wide_rows_match_the_reference",
    "tests::kernels::the_benchmark_runs_every_measurement",
    "tests::backend::the_padding_of_a_graph_leaves_other_sequences_alone",
]

# The kernel, what is wrong, and the text that is replaced where it first appears.
FAULTS = [
    ("gather_rows", "row stride", "(u64)index * width", "(u64)index * (width - 1)"),
    ("broadcast_bias", "column", "bias[column]", "bias[column / 2]"),
    ("gated_activation", "start of the up half", "row[width + column]", "row[width - 1 + column]"),
    ("add_and_norm", "row of the delta", "delta[row + column]", "delta[column]"),
    ("add_and_norm", "stride in a wide row", "column += blockDim.x", "column += 2 * blockDim.x"),
    ("sum_words", "stride", "gridDim.x * ROW_THREADS", "gridDim.x * ROW_THREADS + 1"),
    ("rotate_and_store", "position", "positions[row]", "positions[0]"),
    ("rotate_and_store", "half of the head norm", "weights[HALF + part]", "weights[part]"),
    ("rotate_and_store", "padding's slot", "slot = slots[row]", "slot = slots[row] % ABSENT"),
    ("prefill_attention", "causal edge", "tile.cached + token + 1", "tile.cached + token + 2"),
    ("prefill_attention", "block table", "tables + tile.table", "tables"),
    ("prefill_attention", "start of a split", "pages, tile.first, end", "pages, 0, end"),
    ("prefill_attention", "end of a split", "min(tile.end, ", "min(tile.cached + tile.tokens, "),
    ("prefill_attention", "a token's chunks", "token * tile.chunks", "token"),
    ("prefill_attention", "head of a partial", "query_heads + head, part", "query_heads, part"),
    ("both attentions", "weight of a chunk", " + log2f(rows.total[side])", ""),
    ("decode_attention", "KV head", "tables + chunk.table, kv_head", "tables + chunk.table, 0"),
    ("decode_attention", "second sixteen of a group", "blockIdx.y * 16", "blockIdx.y * 17"),
    ("both attentions", "matrix lane", "lane % 8 + lane / 16 * 8", "lane % 16"),
    ("both attentions", "slot past the context", "first + token < end", "first + token <= end"),
    ("both attentions", "barrier", "key_tile);\n        __syncthreads();", "key_tile);"),
    ("merge_chunks", "first chunk", "merge.first_chunk + chunk", "chunk"),
    ("sample", "row stride", "all_logits + (u64)blockIdx.x * vocab", "all_logits + blockIdx.x"),
    ("sample", "mask bit", "word >> token % 32", "word >> token % 16"),
    ("sample", "carry of a bin", "(amount >> 32) + carry", "(amount >> 32)"),
    ("sample", "last ten bits", "shift >= 0; shift -=", "shift > 0; shift -="),
    ("sample", "edge of a bin", "wanted <= above.before +", "wanted < above.before +"),
    ("sample", "what is still wanted", "wanted - above.before", "wanted"),
    ("sample", "scan over warps", "lane < warp ?", "lane <= warp ?"),
    ("sample", "floor of a filter", "!(weight >= floor) ||", "!(weight >= 0.0f) ||"),
    ("sample", "full shortlist", "listed <= SHORTLIST)", "(listed = min(listed, SHORTLIST)))"),
    ("sample", "length of the shortlist", "{shortlist, listed}", "{shortlist, listed - 1}"),
    ("sample", "barrier", "chosen_bin = ABSENT;\n        __syncthreads();", "chosen_bin = ABSENT;"),
    ("sample", "stretch of the draw", "first += chosen * stretch", "first += chosen"),
    ("sample", "rank of a logprob", "out[1 + 2 * rank]", "out[1 + rank]"),
]


def build_tests() -> str:
    command = "cargo test -p weir-cuda --lib --no-run --message-format=json"
    output = subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout
    messages = map(json.loads, output.splitlines())
    return next(message["executable"] for message in messages if message.get("executable"))


def plant(folder: Path, right: str, wrong: str) -> None:
    [file] = [file for file in folder.iterdir() if right in file.read_text()]
    file.write_text(file.read_text().replace(right, wrong, 1))


def first_failure(binary: str, folder: Path) -> str | None:
    for test in TESTS:
        run = subprocess.run(
            [binary, "--exact", test],
            env=os.environ | {"WEIR_TEST_KERNELS": str(folder)},
            capture_output=True,
            text=True,
        )
        if "g++ failed" in run.stdout or "running 1 test" not in run.stdout:
            sys.exit(f"{test} did not run:\n{run.stdout}")
        if run.returncode < 0:
            return "a stray memory access"
        if run.returncode > 0:
            operation = re.search(r"the GPU's (.*?) differs", run.stdout)
            return f"a mismatch in {operation[1]}" if operation else test.split("::")[-1]
    return None


def outcome(binary: str, fault: tuple[str, str] | None) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(KERNELS, Path(scratch) / "kernels"))
        if fault:
            plant(folder, *fault)
        return first_failure(binary, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="?", help="weir-cuda's test binary (default: build it)")
    parser.add_argument("--only", default="", help="a pattern that the kernel's name must match")
    args = parser.parse_args()
    binary = args.tests or build_tests()
    if failure := outcome(binary, None):
        sys.exit(f"the tests fail with no fault: {failure}")
    missed = 0
    print("| Kernel | Fault | Caught as |\n|---|---|---|")
    for kernel, fault, right, wrong in FAULTS:
        if not re.search(args.only, kernel):
            continue
        failure = outcome(binary, (right, wrong))
        missed += failure is None
        print(f"| {kernel} | {fault} | {failure or 'NOT CAUGHT'} |", flush=True)
    sys.exit(missed > 0)


main()
