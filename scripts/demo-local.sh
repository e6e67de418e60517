#!/usr/bin/env bash
# One engine and its sidecar under a burst, with no cluster and no root.
# They listen on loopback, on $PORT (18000) and the next port.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/demo-lib.sh
source "$(dirname "$0")/demo-lib.sh"
cd "$ROOT"

readonly PORT=${PORT:-18000}
readonly ENGINE=http://127.0.0.1:$PORT SIDECAR=http://127.0.0.1:$((PORT + 1))
readonly BURST=(--rate 10 --duration 10s --prompt-tokens 96 --output-tokens 32)

fetch() { curl --silent --fail --noproxy '*' "$1"; }

alive() { kill -0 "$1" 2>/dev/null; }

engine_is_ready_or_gone() { fetch "$ENGINE/health" || ! alive "$engine"; }

sidecar_has_a_reading() { fetch "$SIDECAR/load" | grep '"reading"'; }

# Print the gauges, as the sidecar passes them on, for as long as process $1 runs.
watch_engine() {
  local start=$SECONDS running queue
  printf '%5s %8s %16s\n' time running "tokens in queue"
  while alive "$1"; do
    read -r running queue < <(fetch "$SIDECAR/metrics" | awk '
      /^vllm:num_requests_running/ { running = $NF }
      /^vllm:total_tokens_in_queue/ { queue = $NF }
      END { printf "%d %d\n", running, queue }')
    printf '%4ss %8s %16s %s\n' $((SECONDS - start)) "$running" "$queue" "$(queue_bar "$queue")"
    sleep 4
  done
}

for program in curl python3; do have "$program" || die "install $program"; done
trap clean_up EXIT

step "Building Weir"
build_binaries

step "weir-engine $MODEL"
RUST_LOG=warn "$BINARIES/weir-engine" "$MODEL" --served-model-name smollm --port "$PORT" --threads 1 "${ENGINE_FLAGS[@]}" &
engine=$!
await 1800 "the engine to fetch and load the model" engine_is_ready_or_gone
alive "$engine" || die "the engine stopped"
RUST_LOG=warn "$BINARIES/weir-sidecar" --engine-url "$ENGINE" --port $((PORT + 1)) &
await 60 "the sidecar" sidecar_has_a_reading

step "$QUESTION"
scripts/ask.py "$ENGINE" smollm "$QUESTION"

step "A burst: weir bench ${BURST[*]}"
"$BINARIES/weir" bench "$ENGINE" --model smollm "${BURST[@]}" >"$WORK/burst" 2>&1 &
bench=$!
watch_engine "$bench"

step "What the clients saw"
cat "$WORK/burst"
wait "$bench"
