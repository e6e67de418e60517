# shellcheck shell=bash
# The node: one process tree, in namespaces of its own, that holds the whole cluster.

# Images are never pulled, so even the pods' sandbox image is made here.
make_base_images() {
  local files=$RUN/busybox busybox=$WEIR_CACHE/debian/usr/bin/busybox applet
  install -d -m 755 "$files" "$files/bin"
  install -d -m 1777 "$files/tmp"
  cp "$busybox" "$files/bin/"
  for applet in $("$busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$files/bin/$applet"
  done
  "$ROOT/scripts/pack-image.sh" "$BUSYBOX_IMAGE" "$files" "$RUN/busybox.tar" '{"Env": ["PATH=/bin"]}'
  "$ROOT/scripts/pack-image.sh" "$PAUSE_IMAGE" "$files" "$RUN/pause.tar" \
    '{"Entrypoint": ["/bin/sleep", "2147483647"]}'
}

# Runs outside the namespaces, and tidies up the cgroups however the node ends.
supervise_node() {
  (
    join_cgroups
    record_pid unshare "$BASHPID"
    exec unshare --cgroup bash "$SELF" _isolate
  ) &
  trap 'kill -KILL $!' TERM INT HUP
  wait $! || true
  await "$PATIENCE" "the cgroups to empty" remove_cgroups
}

isolate_node() {
  delegate_cgroup
  exec unshare --net --mount --pid --uts --ipc --fork --kill-child bash "$SELF" _init
}

# PID 1 of the node. When it ends, the kernel ends every process in the node and drops
# its mounts and links.
run_node() {
  local host_pid
  [[ $$ == 1 ]] || die "_init is internal"
  read -r host_pid _ </proc/self/stat # /proc is still the host's here
  record_pid init "$host_pid"
  isolate_mounts
  isolate_network
  start_node
  touch "$RUN/ready"
  sleep infinity & # bash reaps orphans while it waits
  wait $!
}

start_node() {
  daemon containerd --config "$CONF/containerd.toml"
  start_control_plane 6443 --advertise-address "$NODE_IP"
  daemon kube-scheduler --kubeconfig "$CONF/scheduler.kubeconfig" --secure-port 0 --leader-elect=false
  await "$PATIENCE" containerd ctr version
  ctr -n k8s.io images import "$RUN/pause.tar"
  ctr -n k8s.io images import "$RUN/busybox.tar"
  daemon kubelet --config "$CONF/kubelet.yaml" --kubeconfig "$CONF/kubelet.kubeconfig" --node-ip "$NODE_IP"
  daemon coredns -conf "$CONF/Corefile"
  await "$PATIENCE" "the node to register" kubectl get node "$NODE"
  daemon kube-proxy --config "$CONF/kube-proxy.yaml"

  await_controllers
  await "$PATIENCE" "the node" node_schedulable
  await "$PATIENCE" kube-proxy "$IPTABLES" -t nat -S KUBE-SVC-NPX46M4PTMTKRN6Y # default/kubernetes:https
  await "$PATIENCE" coredns getent hosts kubernetes.default.svc.cluster.local
  assign_users
}

assign_users() {
  [[ ${CLUSTER_USERS:-} == assigned ]] || return 0
  kubectl apply --filename "$ROOT/e2e/cluster/assigned-users.yaml"
  await "$PATIENCE" "users to be assigned" is_user_assigned
  touch "$RUN/assigns-users"
}

is_user_assigned() {
  [[ $(kubectl run probe --image "$PAUSE_IMAGE" --dry-run=server -o 'jsonpath={.spec.securityContext.runAsUser}') ]]
}

node_schedulable() {
  [[ $(kubectl get node "$NODE" \
    -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}
