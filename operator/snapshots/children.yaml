# cpu.yaml: 86dc716e f0a9a05a 257218d5
# embeddings.yaml: 2f2890df f7b70be3 7ffddfe8
# gpu.yaml: b645d1f7 d49d1a6f c967b120
# llama-cpp.yaml: b67b16eb f260c5bf a8c97d07
# oci-image.yaml: 54dfa90a e3377483 c8fa6f1b
# s3.yaml: a5e909da eb25352b 1be43cb8
# scale-to-zero.yaml: a3fb32a2 c6d751a9 7a509efa
# schedule.yaml: 20dc9a6d f7f0aeba 0a998403
# vllm.yaml: 0dc8f4af a91f6648 1b5d5648
# volume.yaml: 74e8cc5d 8b09a9a5 2c85c0c0
---
apiVersion: v1
kind: Service
metadata:
  name: m-weir
  labels:
    app.kubernetes.io/managed-by: weir
    weir.dev/model: m
  annotations:
    weir.dev/model-name: m
    weir.dev/digest: 5a9c3e26
  ownerReferences:
  - apiVersion: weir.dev/v1alpha1
    controller: true
    kind: Model
    name: m
    uid: "1"
spec:
  selector:
    app.kubernetes.io/managed-by: weir
    weir.dev/model: m
  ports:
  - name: http
    port: 8000
    targetPort: 8000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: m-weir
  labels:
    app.kubernetes.io/managed-by: weir
    weir.dev/model: m
  annotations:
    weir.dev/model-name: m
    weir.dev/digest: 5dde7977
  ownerReferences:
  - apiVersion: weir.dev/v1alpha1
    controller: true
    kind: Model
    name: m
    uid: "1"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: weir
      weir.dev/model: m
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: m-weir
  labels:
    app.kubernetes.io/managed-by: weir
    weir.dev/model: m
  annotations:
    weir.dev/model-name: m
    weir.dev/digest: cd9b1cbf
  ownerReferences:
  - apiVersion: weir.dev/v1alpha1
    controller: true
    kind: Model
    name: m
    uid: "1"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: weir
      weir.dev/model: m
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 0
  progressDeadlineSeconds: 3600
  revisionHistoryLimit: 2
  template:
    spec:
      containers:
      - name: engine
        image: localhost/weir-engine:1
        imagePullPolicy: IfNotPresent
        args:
        - owner/name
        - --host
        - "0.0.0.0"
        - --port
        - "8000"
        - --served-model-name
        - m
        - --device
        - cpu
        env:
        - name: HOME
          value: /cache
        - name: HF_HOME
          value: /cache/huggingface
        - name: USER
          value: weir
        - name: WEIR_LOG_FORMAT
          value: text
        ports:
        - name: http
          containerPort: 8000
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
            ephemeral-storage: 1Gi
        volumeMounts:
        - name: cache
          mountPath: /cache
          readOnly: false
        - name: tmp
          mountPath: /tmp
          readOnly: false
        startupProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 3600
          terminationGracePeriodSeconds: 10
        readinessProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 6
          terminationGracePeriodSeconds: 10
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      initContainers:
      - name: sidecar
        restartPolicy: Always
        image: localhost/weir:1
        imagePullPolicy: IfNotPresent
        command:
        - /usr/local/bin/weir-sidecar
        args:
        - --host=0.0.0.0
        - --port=9400
        - --engine-url=http://127.0.0.1:8000
        - --engine-type=weir
        env:
        - name: WEIR_LOG_FORMAT
          value: text
        ports:
        - name: metrics
          containerPort: 9400
        resources:
          requests:
            cpu: 10m
            memory: 16Mi
          limits:
            memory: 256Mi
        volumeMounts: []
        livenessProbe:
          httpGet:
            path: /health
            port: 9400
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 6
          terminationGracePeriodSeconds: 10
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      volumes:
      - name: cache
        emptyDir: {}
      - name: tmp
        emptyDir: {}
      terminationGracePeriodSeconds: 605
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/managed-by: weir
            weir.dev/model: m
      serviceAccount: ""
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: cache,tmp
        weir.dev/model-name: m
        weir.dev/digest: e64dfb11
      labels:
        app.kubernetes.io/managed-by: weir
        weir.dev/model: m
  replicas: 1
