# Weights in S3, which an init container copies before the engine starts. The service account
# `weights` must be allowed to read the bucket.
apiVersion: weir.dev/v1alpha1
kind: Model
metadata:
  name: from-s3
spec:
  source: file:///weights
  gpus: 1
  resources:
    requests: {ephemeral-storage: 20Gi}
  podTemplate:
    spec:
      serviceAccountName: weights
      volumes:
        - {name: weights, emptyDir: {}}
      initContainers:
        - name: download
          image: public.ecr.aws/aws-cli/aws-cli:latest
          args: [s3, sync, --only-show-errors, "s3://example-models/Llama-3.1-8B-Instruct", /weights]
          env: [{name: HOME, value: /tmp}]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: weights, mountPath: /weights}]
      containers:
        - name: engine
          volumeMounts: [{name: weights, mountPath: /weights, readOnly: true}]
