# shellcheck shell=bash
# etcd, the API server and the controller manager.

# start_control_plane PORT APISERVER_FLAGS...
start_control_plane() {
  local port=$1 etcd=http://127.0.0.1:$(($1 + 1)) peer=http://127.0.0.1:$(($1 + 2))
  shift
  daemon etcd --data-dir "$RUN/etcd" --logger zap --log-level warn \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd" --listen-peer-urls "$peer" \
    --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
  await "$PATIENCE" etcd etcdctl --endpoints "$etcd" endpoint health

  # The requestheader and proxy-client flags switch on the aggregation layer,
  # which an external.metrics.k8s.io adapter for the HPA needs.
  daemon kube-apiserver "$@" --secure-port "$port" --etcd-servers "$etcd" \
    --service-cluster-ip-range "$SERVICE_CIDR" \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1 \
    --authorization-mode Node,RBAC --client-ca-file "$PKI/ca.crt" \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/service-account.key" \
    --service-account-signing-key-file "$PKI/service-account.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
    --requestheader-client-ca-file "$PKI/front-proxy-ca.crt" \
    --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- \
    --proxy-client-cert-file "$PKI/front-proxy.crt" --proxy-client-key-file "$PKI/front-proxy.key"
  await "$PATIENCE" kube-apiserver kubectl get --raw /readyz

  daemon kube-controller-manager --kubeconfig "$CONF/controller-manager.kubeconfig" \
    --secure-port 0 --leader-elect=false --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/service-account.key" \
    --flex-volume-plugin-dir "$RUN/flexvolume"
}

# Pods are refused until these two exist in their namespace.
await_controllers() {
  await "$PATIENCE" kube-controller-manager kubectl get serviceaccount/default configmap/kube-root-ca.crt
}
