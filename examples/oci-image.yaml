# Weights in an OCI image, which each node pulls once. The image has the model's files in /models,
# readable by all. The cluster needs image volumes, which are on by default from Kubernetes 1.35.
apiVersion: weir.dev/v1alpha1
kind: Model
metadata:
  name: from-image
spec:
  source: file:///weights/models
  gpus: 1
  podTemplate:
    spec:
      volumes:
        - name: weights
          image: {reference: "registry.example.com/team/llama-3.1-8b-instruct:1"}
      containers:
        - name: engine
          volumeMounts: [{name: weights, mountPath: /weights, readOnly: true}]
