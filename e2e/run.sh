#!/usr/bin/env bash
# Start the embedded cluster, put Weir on it, run the cluster tests, and stop it.
#
#   run.sh [COMMAND...]   COMMAND runs beside the cluster, in place of the tests
#
#   BINARIES   the folder of built binaries (default: target/debug)
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
cd "$ROOT"

cluster=e2e/cluster/cluster.sh
if ! "$cluster" check; then
  [[ -z ${CI:-} && $# == 0 ]] || die "cannot run here"
  say "SKIPPED: NO CLUSTER TEST HAS RUN. \`make demo\` runs the main job on kind."
  exit 0
fi

scripts/install.sh python prometheus promtool llama.cpp nginx chat-model embedding-model
"$cluster" up
trap '"$cluster" down' EXIT
e2e/deploy.sh "${BINARIES:-$(cargo_output debug)}"

if (($#)); then
  "$cluster" exec env PYTHONPATH="$ROOT/e2e" "$@"
else
  # Most tests only wait for Kubernetes, so they share the time.
  "$cluster" exec pytest -v --durations 10 -m 'not alone' --numprocesses 4 --dist worksteal
  "$cluster" exec pytest -v --durations 10 -m alone
fi
