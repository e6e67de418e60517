image:
  # Holds weir, weir-engine and weir-engine-cuda. Nothing is published yet: build and push them.
  registry: localhost
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  # Secret names, for the operator and the gateway. A Model's pods use those of their
  # namespace's service account, or of their podTemplate.
  pullSecrets: []

crds:
  # Install and upgrade the CRDs. They stay after an uninstall. Only one release can own them.
  install: true

# Confine Weir to these namespaces, with Roles in place of ClusterRoles. Empty means all.
namespaces: []

autoscalers:
  # Install with no right to change a workload or a pod. Every Autoscaler then only observes, and
  # Models are not run.
  observeOnly: false
  # What an Autoscaler may point at. Each kind needs a scale subresource with a selector.
  kinds:
    - {apiGroup: apps, kind: Deployment, resource: deployments}
    - {apiGroup: apps, kind: StatefulSet, resource: statefulsets}
    - {apiGroup: leaderworkerset.x-k8s.io, kind: LeaderWorkerSet, resource: leaderworkersets}
    - {apiGroup: argoproj.io, kind: Rollout, resource: rollouts}

# GPUs that the fleets of each pool share, such as {default: 8, h100: 16}. One with GPUs and
# no gpuPool draws on "default".
gpuBudgets: {}

# Name no user or group in any pod, Models' included, because the cluster assigns them. Set it on
# OpenShift. Elsewhere, other engines' images would be refused for starting as root.
assignedUsers: false

# For each Model's status.url.
clusterDomain: cluster.local

# text or json, for every Weir container.
logFormat: text

operator:
  # One leads and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

gateway:
  # Without it, clients use each Model's own Service, and no Model scales to zero.
  enabled: true
  replicas: 2
  apiKeys:
    # A Secret in the release's namespace, whose entry "keys" has one line for each API key:
    # KEY NAMESPACE/MODEL... Without one, anyone who reaches the gateway may use every Model.
    secretName: ""
  # Further flags, such as --max-queue-wait=5m.
  extraArgs: []
  # How long a gateway that is being replaced may take to finish its streams.
  terminationGracePeriodSeconds: 600
  service:
    type: ClusterIP
    port: 8000
    # PreferDualStack gives it an address of each family. The cluster's primary one by default.
    ipFamilyPolicy: ""
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  # Let only the gateway reach the engines, so that its API keys cannot be bypassed.
  enabled: false
  # Where Models run. Required if "namespaces" above is empty.
  modelNamespaces: []
  # NetworkPolicy peers that may read metrics, such as Prometheus.
  metricsFrom: []
  # NetworkPolicy peers that may still call the engines directly.
  enginesFrom: []

monitoring:
  # Needs the Prometheus operator's CRDs.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  # Needs them too.
  alerts:
    enabled: false
    labels: {}
  # ConfigMaps, labelled for the dashboard sidecars of Grafana's and Perses's own charts.
  grafana:
    enabled: false
    labels: {grafana_dashboard: "1"}
  perses:
    enabled: false
    project: weir
    labels: {perses.dev/resource: "true"}
