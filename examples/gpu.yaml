# A gated model on one GPU for each replica. First:
#   kubectl create secret generic hugging-face --from-literal=token="$HF_TOKEN"
apiVersion: weir.dev/v1alpha1
kind: Model
metadata:
  name: llama-3.1-8b
spec:
  source: hf://meta-llama/Llama-3.1-8B-Instruct
  hfTokenSecretRef: {name: hugging-face}
  gpus: 1
  engine:
    args: [--max-model-len, "32768"]
  resources:
    requests: {cpu: "4", memory: 16Gi}
  podTemplate:
    spec:
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  autoscaling:
    maxReplicas: 8
    objective: {timeToFirstToken: 5s, attainment: "99%", timePerOutputToken: 80ms}
