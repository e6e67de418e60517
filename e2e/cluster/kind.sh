# shellcheck shell=bash
# cluster.sh's commands on kind. `exec` joins the network and the processes of kind's node, so
# that the tests find pod addresses, Service names and process ids as on the embedded cluster.

KIND_NAME=weir-$(cksum <<<"$CLUSTER_DIR" | cut -d' ' -f1)
readonly KIND_NAME KIND_NODE=$KIND_NAME-control-plane KIND_IMAGE=kindest/node:v1.34.0

kind_check() {
  ((EUID == 0)) || die "the tests need root to join kind's node"
  have kind || die "install kind"
  docker info >/dev/null 2>&1 || die "kind needs a running Docker"
}

kind_up() {
  kind_check
  "$ROOT/scripts/install.sh" clients node
  [[ ! -e $RUN/kind ]] || die "already up in $CLUSTER_DIR; stop it with: CLUSTER_DIR=$CLUSTER_DIR $SELF down"
  new_state 6443
  touch "$RUN/kind"
  trap kind_down EXIT
  mkdir -p "$RUN/bin" "$RUN/tmp" "$WEIR_CACHE/models"
  kind_config | kind create cluster --name "$KIND_NAME" --image "$KIND_IMAGE" --config - \
    --kubeconfig "$RUN/host.kubeconfig" --wait "${PATIENCE}s"
  adopt_kind_credentials
  printf '#!/bin/sh\nexec docker exec --interactive %s ctr "$@"\n' "$KIND_NODE" >"$RUN/bin/ctr"
  chmod +x "$RUN/bin/ctr"
  write_resolv_conf "$(kubectl --kubeconfig "$RUN/host.kubeconfig" get service/kube-dns \
    --namespace kube-system -o 'jsonpath={.spec.clusterIP}')"
  make_base_images
  "$SELF" load "$RUN/busybox.tar"
  await "$PATIENCE" coredns "$SELF" exec getent hosts kubernetes.default.svc.cluster.local
  "$SELF" exec "$SELF" _assign-users
  trap - EXIT
}

# Claims name folders of this machine, so the node has those at the same paths.
kind_config() {
  cat <<END
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
networking: {ipFamily: $IP_FAMILY}
featureGates: {MutatingAdmissionPolicy: true}
runtimeConfig: {admissionregistration.k8s.io/v1beta1: "true"}
nodes:
  - role: control-plane
    extraMounts:
      - {hostPath: "$WEIR_CACHE/models", containerPath: "$WEIR_CACHE/models"}
      - {hostPath: "$RUN/tmp", containerPath: "$RUN/tmp"}
END
}

# The admin's kubeconfig stays, and the files that it names become kind's.
adopt_kind_credentials() {
  local pair
  for pair in 'ca.crt=clusters[0].cluster.certificate-authority-data' \
    'admin.crt=users[0].user.client-certificate-data' 'admin.key=users[0].user.client-key-data'; do
    kubectl --kubeconfig "$RUN/host.kubeconfig" config view --raw -o "jsonpath={.${pair#*=}}" |
      base64 --decode >"$PKI/${pair%%=*}"
  done
  kubectl config set clusters.test.tls-server-name kubernetes >/dev/null
}

kind_exec() {
  local pid
  pid=$(docker inspect --format '{{.State.Pid}}' "$KIND_NODE") || die "no cluster is up in $CLUSTER_DIR"
  # shellcheck disable=SC2016 # for the inner shell
  PATH=$RUN/bin:$PATH TMPDIR=$RUN/tmp exec nsenter --target "$pid" --net --pid unshare --mount --mount-proc \
    sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$CONF/resolv.conf" "$@"
}

kind_down() {
  kind export logs --name "$KIND_NAME" "$LOGS/kind" || true
  kind delete cluster --name "$KIND_NAME" --kubeconfig "$RUN/host.kubeconfig"
  rm -rf --one-file-system "$RUN"
}
