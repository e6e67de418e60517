# shellcheck shell=bash
# The settings of containerd, the pod network, the kubelet, kube-proxy and CoreDNS.

write_node_config() {
  mkdir "$CONF/cni"
  cat >"$CONF/cni/10-bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}}]}
END
  cat >"$CONF/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  # Lowering oom_score_adj takes CAP_SYS_RESOURCE; never ask for it.
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$WEIR_CACHE/node/lib/cni"
  conf_dir = "$CONF/cni"
END
  cat >"$CONF/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CRI_SOCKET
authentication: {x509: {clientCAFile: "$PKI/ca.crt"}}
tlsCertFile: "$PKI/kubelet-serving.crt"
tlsPrivateKeyFile: "$PKI/kubelet-serving.key"
clusterDNS: ["$NODE_IP"]
clusterDomain: cluster.local
resolvConf: ""
cgroupDriver: cgroupfs
failSwapOn: false
volumePluginDir: "$RUN/flexvolume"
# Stay within what a process may do without CAP_SYS_RESOURCE.
oomScoreAdj: $(</proc/self/oom_score_adj)
maxOpenFiles: $(ulimit -Hn)
# A collected image could not be pulled again, and a full shared disk is no
# reason to evict test pods.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: "0%", imagefs.available: "0%"}
END
  cat >"$CONF/kube-proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: "$CONF/proxy.kubeconfig"}
mode: iptables
clusterCIDR: "$POD_CIDR"
# Answers then return through the node, so the host need not have loaded br_netfilter.
iptables: {masqueradeAll: true}
oomScoreAdj: $(</proc/self/oom_score_adj)
# Zero means "leave alone": the conntrack table's size is host-wide.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END
  # No forwarder: names outside the cluster are refused at once.
  cat >"$CONF/Corefile" <<END
cluster.local:53 {
  bind $NODE_IP
  errors
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG test
    pods insecure
  }
}
END
  write_resolv_conf "$NODE_IP"
  printf '127.0.0.1 localhost\n%s %s\n' "$NODE_IP" "$NODE" >"$CONF/hosts"
}

write_resolv_conf() { printf 'nameserver %s\nsearch cluster.local\noptions ndots:5\n' "$1" >"$CONF/resolv.conf"; }
