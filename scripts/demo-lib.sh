# shellcheck shell=bash
# shellcheck disable=SC2034 # the two demos use these
# What `make demo` and `make demo-local` share.

readonly MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
readonly ENGINE_FLAGS=(--max-num-seqs=4 --max-num-batched-tokens=256 --max-model-len=2048)
readonly QUESTION="What is the capital of France?"
WORK=$(mktemp -d)

step() { printf '\n== %s\n' "$*"; }

# Sets BINARIES, unless the caller has named a folder of built ones. The dev profile
# optimises the arithmetic, and is the build that the tests use.
build_binaries() {
  [[ -z ${BINARIES:-} ]] || return 0
  have cargo || die "install Rust, with rustup"
  ${CARGO:-cargo} build --workspace --all-targets --locked
  BINARIES=$(cargo_output debug)
}

# One mark for each 250 tokens in queue.
queue_bar() { printf '%*s' $(($1 < 12500 ? ($1 + 249) / 250 : 50)) '' | tr ' ' '#'; }

stop_cluster() { :; }

clean_up() {
  # shellcheck disable=SC2046 # one id a word
  kill $(jobs -p) 2>/dev/null || true
  stop_cluster
  wait
  rm -rf "$WORK"
}
