{{- if .Values.gateway.enabled }}
{{- $gateway := list $ "gateway" }}
{{- $keys := .Values.gateway.apiKeys.secretName }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "weir.selector" $gateway | nindent 6 }}
  template:
    metadata:
      {{- include "weir.podTemplateMetadata" $gateway | nindent 6 }}
    spec:
      {{- include "weir.placement" $gateway | nindent 6 }}
      {{- include "weir.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.gateway.terminationGracePeriodSeconds }}
      containers:
        - name: gateway
          {{- include "weir.container" . | nindent 10 }}
          command: [/usr/local/bin/weir-gateway]
          args:
            - "--host=::"
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if $keys }}
            - --api-keys-file=/etc/weir/api-keys/keys
            {{- end }}
            {{- range .Values.gateway.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: metrics}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 10
          lifecycle:
            # New connections keep coming for a few seconds after the pod leaves the Service.
            preStop: {sleep: {seconds: 5}}
          resources:
            {{- toYaml .Values.gateway.resources | nindent 12 }}
          {{- if $keys }}
          volumeMounts:
            - {name: api-keys, mountPath: /etc/weir/api-keys, readOnly: true}
      volumes:
        - name: api-keys
          secret: {secretName: {{ $keys | quote }}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" $gateway | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  {{- with .Values.gateway.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "weir.selector" $gateway | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.gateway.service.port }}, targetPort: http}
---
# Apart from the API's Service, which may face the internet.
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" (list $ "gateway-admin") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "weir.selector" $gateway | nindent 4 }}
  ports:
    - {name: metrics, port: 9400}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "weir.metadata" $gateway | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "weir.selector" $gateway | nindent 6 }}
{{- end }}
