# Watches the Deployment vllm-chat, and changes nothing. `weir report chat` shows what Weir would
# have used. To let it scale, set mode: Scale, and:
#
#   kubectl annotate deployment vllm-chat weir.dev/autoscaler=chat
apiVersion: weir.dev/v1alpha1
kind: Autoscaler
metadata: {name: chat}
spec:
  scaleTargetRef: {name: vllm-chat}
  mode: Observe
  autoscaling:
    maxReplicas: 8
    objective: {timeToFirstToken: 5s}
