# shellcheck shell=bash
# What keeps the node from touching its host: mounts and a network of its own.

isolate_mounts() {
  local mount type options flag dir resolver
  # First, and with -n, or mount(8) would leave its own files in the host's /run.
  mount -n -t tmpfs -o mode=755 tmpfs /run
  mount -t proc proc /proc
  # Mount propagation was cut off by unshare, so this shares within the node only.
  mount --make-rshared /

  # A sysfs that shows our links, and cgroup trees whose root is our sub-tree.
  umount -R /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r mount type options; do
    mkdir -p "$mount"
    mount -t "$type" -o "$options" "$type" "$mount"
  done <"$RUN/cgroup-mounts"
  ! has_cgroup_v2 || echo "$CGROUP_CONTROLLERS" >/sys/fs/cgroup/cgroup.subtree_control

  # Only the per-namespace net.* sysctls stay writable. The kubelet insists on
  # six host-wide values, so it is shown plain files that already hold them.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mkdir "$RUN/sysctl"
  for flag in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${flag#*=}" >"$RUN/sysctl/$(basename "${flag%=*}")"
    mount --bind "$RUN/sysctl/$(basename "${flag%=*}")" "/proc/sys/${flag%=*}"
  done

  # With systemd-resolved it is a link into /run, which is empty here.
  resolver=$(realpath -m /etc/resolv.conf)
  [[ $resolver != /run/* ]] || install -D /dev/null "$resolver"
  mount --bind "$CONF/resolv.conf" /etc/resolv.conf
  mount --bind "$CONF/hosts" /etc/hosts
  # The kubelet, containerd and CNI have paths below these built in.
  for dir in /var/lib /var/log; do
    mkdir -p "$RUN$dir"
    mount --bind "$RUN$dir" "$dir"
  done
}

isolate_network() {
  hostname "$NODE"
  ip link set lo up
  # Or the bridge could not ask for a pod's MAC until it had checked its own link-local address.
  [[ $IP_FAMILY != ipv6 ]] || echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  # A fixed MAC, or the bridge would change it as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip link set cni0 up
  if [[ $IP_FAMILY == ipv6 ]]; then
    ip address add "$NODE_IP/${POD_CIDR#*/}" dev cni0 nodad
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
  else
    ip address add "$NODE_IP/${POD_CIDR#*/}" dev cni0
    echo 1 >/proc/sys/net/ipv4/ip_forward
  fi
  ip route add "$SERVICE_CIDR" dev cni0 # lets `exec` commands reach ClusterIPs
}
