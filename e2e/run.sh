#!/usr/bin/env bash
# Start a cluster, put Weir on it, run the cluster tests, and stop it.
#
#   run.sh [COMMAND...]   COMMAND runs beside the cluster, in place of the tests
#
#   BINARIES   the folder of built binaries (default: target/debug)
#   CLUSTER_*  the kind of cluster; see cluster/cluster.sh
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
cd "$ROOT"

cluster=e2e/cluster/cluster.sh
if ! "$cluster" check; then
  [[ -z ${CI:-}${CLUSTER_TYPE:-} && $# == 0 ]] || die "cannot run here"
  say "SKIPPED: NO CLUSTER TEST HAS RUN. Run them as root, or see docs/development.md for kind."
  exit 0
fi

on_new_cluster() (
  "$cluster" up
  trap '"$cluster" down' EXIT
  e2e/deploy.sh "${BINARIES:-$(cargo_output debug)}"
  "$cluster" exec env PYTHONPATH="$ROOT/e2e" "$@"
)

scripts/install.sh python prometheus promtool llama.cpp nginx chat-model embedding-model
if (($#)); then
  on_new_cluster "$@"
else
  # Most tests only wait for Kubernetes, so they share the time. They take the unusual cluster,
  # so that one run covers both.
  CLUSTER_IP_FAMILY=${CLUSTER_IP_FAMILY:-ipv6} CLUSTER_USERS=${CLUSTER_USERS-assigned} \
    on_new_cluster pytest -v --durations 10 -m 'not alone' --numprocesses 4 --dist worksteal
  on_new_cluster pytest -v --durations 10 -m alone
fi
