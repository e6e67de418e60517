#!/usr/bin/env bash
# A real single-node Kubernetes, without Docker, systemd or an image registry.
#
#   cluster.sh check           succeed if `up` can work here, or say why not
#   cluster.sh up              start a fresh cluster (root)
#   cluster.sh up-api          the control plane only, on loopback (any user)
#   cluster.sh exec CMD...     run CMD beside the cluster, with KUBECONFIG set
#   cluster.sh load IMAGE.tar  import a docker or OCI archive
#   cluster.sh down            stop everything; only the logs are kept
#
#   CLUSTER_DIR    state and logs, one folder a cluster (default: $TMPDIR/weir-cluster-UID)
#   CLUSTER_PORT   the API port of `up-api`; etcd takes the next two (default: 16443)
#
# For `check` and `up`:
#   CLUSTER_IP_FAMILY   ipv4 (default) or ipv6, which gives pods and Services no IPv4 address
#   CLUSTER_USERS       `assigned` gives pods an arbitrary user, as OpenShift does
#   CLUSTER_TYPE        embedded (default), or kind, which needs Docker
#
# The embedded node runs in network, mount, PID, UTS, IPC and cgroup namespaces of its
# own. The network has no link to the host and no default route, so nothing can leave
# it and clients have to come in through `exec`. On cgroup v1 the caller's limits
# still apply. On v2 the node's cgroup is at the top of the hierarchy.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

[[ $(uname) == Linux ]] || die "the embedded cluster needs Linux"

CLUSTER_DIR=$(realpath -m "${CLUSTER_DIR:-${TMPDIR:-/tmp}/weir-cluster-$EUID}")
readonly SELF=$ROOT/e2e/cluster/cluster.sh
readonly RUN=$CLUSTER_DIR/run LOGS=$CLUSTER_DIR/logs
readonly PKI=$RUN/pki CONF=$RUN/conf
readonly NODE=node1 IP_FAMILY=${CLUSTER_IP_FAMILY:-ipv4} TYPE=${CLUSTER_TYPE:-embedded}
case $IP_FAMILY in
ipv4)
  readonly NODE_IP=10.244.0.1 POD_CIDR=10.244.0.0/24 IPTABLES=iptables
  readonly SERVICE_CIDR=10.96.0.0/16 API_SERVICE_IP=10.96.0.1
  ;;
ipv6)
  readonly NODE_IP=fd00:10:244::1 POD_CIDR=fd00:10:244::/64 IPTABLES=ip6tables
  readonly SERVICE_CIDR=fd00:10:96::/112 API_SERVICE_IP=fd00:10:96::1
  ;;
*) die "CLUSTER_IP_FAMILY must be ipv4 or ipv6, got $IP_FAMILY" ;;
esac
[[ $TYPE == embedded || $TYPE == kind ]] || die "CLUSTER_TYPE must be embedded or kind, got $TYPE"
[[ ${CLUSTER_USERS:-assigned} == assigned ]] || die "CLUSTER_USERS must be assigned or empty, got $CLUSTER_USERS"
readonly PAUSE_IMAGE=localhost/pause:local BUSYBOX_IMAGE=localhost/busybox:local
readonly CRI_SOCKET=/run/containerd/containerd.sock
readonly PATIENCE=300 # seconds for any one step, on a machine that may be busy
export CLUSTER_DIR KUBECONFIG=$CONF/admin.kubeconfig

source "$ROOT/e2e/cluster/processes.sh"
source "$ROOT/e2e/cluster/credentials.sh"
source "$ROOT/e2e/cluster/control-plane.sh"
source "$ROOT/e2e/cluster/cgroups.sh"
source "$ROOT/e2e/cluster/isolation.sh"
source "$ROOT/e2e/cluster/node-config.sh"
source "$ROOT/e2e/cluster/node.sh"
source "$ROOT/e2e/cluster/kind.sh"

# new_state PORT: empty state with fresh credentials.
new_state() {
  if live_pid init >/dev/null || { [[ -e $RUN/api-only ]] && live_pid etcd >/dev/null; }; then
    die "already up in $CLUSTER_DIR; stop it with: CLUSTER_DIR=$CLUSTER_DIR $SELF down"
  fi
  cmd_down
  rm -f "$LOGS"/*.log
  mkdir -p "$LOGS"
  mkdir -m 700 "$RUN" "$PKI" "$CONF"
  touch "$RUN/made-by-cluster-sh"
  new_credentials "$1"
}

cmd_check() {
  local dir
  ((EUID == 0)) || die "the embedded cluster needs root"
  have apt-get || die "the embedded cluster needs Debian or Ubuntu, for containerd"
  unshare --net --mount --pid --cgroup --fork true 2>/dev/null ||
    die "the embedded cluster needs to make namespaces, which this container may not"
  for dir in "$CLUSTER_DIR" "$WEIR_CACHE" "$ROOT"; do
    case $dir/ in /run/* | /var/lib/* | /var/log/*) die "$dir would be hidden inside the node" ;; esac
  done
}

cmd_up() {
  cmd_check
  "$ROOT/scripts/install.sh" clients control-plane node
  SECONDS=0
  new_state 6443
  trap cmd_down EXIT
  write_node_config
  make_base_images
  make_cgroups
  setsid bash "$SELF" _supervise </dev/null >"$LOGS/node.log" 2>&1 &
  record_pid supervisor $!
  until [[ -e $RUN/ready ]]; do # every step of the node's start has its own time limit
    live_pid supervisor >/dev/null || die "the node stopped (see $LOGS): $(tail -n 5 "$LOGS/node.log")"
    sleep 0.2
  done
  trap - EXIT
  say "up after ${SECONDS}s"
}

cmd_up_api() {
  local port=${CLUSTER_PORT:-16443}
  "$ROOT/scripts/install.sh" clients control-plane
  SECONDS=0
  new_state "$port"
  touch "$RUN/api-only"
  trap cmd_down EXIT
  start_control_plane "$port" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none
  await_controllers
  trap - EXIT
  say "API up after ${SECONDS}s; KUBECONFIG=$KUBECONFIG"
}

cmd_exec() {
  (($#)) || usage
  local pid
  # No proxy can be reached from inside, and kubectl's cache belongs with the cluster.
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export KUBECACHEDIR=$RUN/kubectl-cache
  if [[ -e $RUN/api-only ]]; then exec "$@"; fi
  if [[ -e $RUN/kind ]]; then kind_exec "$@"; fi
  pid=$(live_pid init) || die "no cluster is up in $CLUSTER_DIR"
  # The working directory is looked up again inside: a handle on the outer one would
  # lead back into the host's mounts.
  exec nsenter --target "$pid" --net --mount --pid --uts --ipc env --chdir="$PWD" "$@"
}

cmd_load() {
  [[ $# == 1 && -r $1 ]] || usage
  [[ ! -e $RUN/api-only ]] || die "up-api has no node to load images into"
  cmd_exec ctr -n k8s.io images import - <"$1"
}

cmd_down() {
  local name pid names=(init unshare)
  [[ -d $RUN ]] || return 0
  [[ -e $RUN/made-by-cluster-sh ]] || die "$RUN was not made by this script"
  if [[ -e $RUN/kind ]]; then
    kind_down
    return
  fi
  # With a node, the daemons' records hold PIDs of its namespace: never use them here.
  [[ ! -e $RUN/api-only ]] || names=(kube-controller-manager kube-apiserver etcd)
  for name in "${names[@]}"; do
    if pid=$(live_pid "$name"); then kill -KILL "$pid" 2>/dev/null || true; fi
    await "$PATIENCE" "$name to end" gone "$name"
  done
  await "$PATIENCE" "the supervisor to end" gone supervisor
  await "$PATIENCE" "the cgroups to empty" remove_cgroups
  rm -rf --one-file-system "$RUN"
}

case ${1:-} in
check) if [[ $TYPE == kind ]]; then kind_check; else cmd_check; fi ;;
up) if [[ $TYPE == kind ]]; then kind_up; else cmd_up; fi ;;
up-api) cmd_up_api ;;
exec) cmd_exec "${@:2}" ;;
load) cmd_load "${@:2}" ;;
down) cmd_down ;;
_supervise) supervise_node ;;
_isolate) isolate_node ;;
_init) run_node ;;
_assign-users) assign_users ;;
*) usage ;;
esac
