{{/* Short enough for the longest suffix to fit in a Service's name. */}}
{{- define "weir.fullname" -}}
{{- $name := contains "weir" .Release.Name | ternary .Release.Name (printf "%s-weir" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "weir.imageTag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "weir.labels" -}}
app.kubernetes.io/part-of: weir
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The templates below take (list $ "operator"), (list $ "gateway") or (list $ "test"). */}}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "weir.metadata" -}}
name: {{ include "weir.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "weir.selector" . | nindent 2 }}
  {{- include "weir.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "weir.podTemplateMetadata" -}}
labels:
  {{- include "weir.selector" . | nindent 2 }}
{{- with (get (first .).Values (last .)).podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The service account, and where the pods run: on different nodes if they can. */}}
{{- define "weir.placement" -}}
serviceAccountName: {{ include "weir.fullname" (first .) }}-{{ last . }}
{{- $values := get (first .).Values (last .) }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "weir.selector" . | nindent 8 }}
{{- end }}

{{/* With weir.container, this passes PodSecurity "restricted". */}}
{{- define "weir.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not .Values.assignedUsers }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "weir.container" -}}
image: {{ printf "%s/weir:%s" .Values.image.registry (include "weir.imageTag" .) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Grants `rules` to a component's service account in `namespaces`, or everywhere if empty. */}}
{{- define "weir.grant" -}}
{{- $account := printf "%s-%s" (include "weir.fullname" .root) .component }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $role := $namespace | empty | ternary "ClusterRole" "Role" }}
{{- /* The release's namespace keeps two releases of one name apart. */}}
{{- $name := printf "%s:%s:%s" $.root.Release.Namespace $account $.purpose }}
{{- range $kind := list $role (printf "%sBinding" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "weir.labels" $.root | nindent 4 }}
{{- if eq $kind $role }}
rules:
  {{- $.rules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
