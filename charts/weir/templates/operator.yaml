{{- $operator := list $ "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" $operator | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "weir.selector" $operator | nindent 6 }}
  template:
    metadata:
      {{- include "weir.podTemplateMetadata" $operator | nindent 6 }}
    spec:
      {{- include "weir.placement" $operator | nindent 6 }}
      {{- include "weir.pod" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "weir.container" . | nindent 10 }}
          command: [/usr/local/bin/weir-operator]
          args:
            - "--host=::"
            - --lease={{ include "weir.fullname" . }}-operator
            - --cluster-domain={{ .Values.clusterDomain }}
            - --log-format={{ .Values.logFormat }}
            - --pod-log-format={{ .Values.logFormat }}
            - {{ printf "--image-registry=%s" .Values.image.registry | quote }}
            - {{ printf "--image-tag=%s" (include "weir.imageTag" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- if .Values.assignedUsers }}
            - --assigned-users
            {{- end }}
            {{- if .Values.gateway.enabled }}
            - --gateway-selector=app.kubernetes.io/name=weir-gateway,app.kubernetes.io/instance={{ .Release.Name }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.autoscalers }}
            {{- range .kinds }}
            - --scalable-kind={{ .kind }}={{ .resource }}.{{ .apiGroup }}
            {{- end }}
            {{- if .observeOnly }}
            - --observe-only
            {{- end }}
            {{- end }}
            {{- range $pool, $gpus := .Values.gpuBudgets }}
            - --gpu-budget={{ $pool }}={{ int $gpus }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" $operator | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "weir.selector" $operator | nindent 4 }}
  ports:
    - {name: metrics, port: 9400}
