{{- /* Neither account can read a Secret or a ConfigMap, or write the spec of a Model or an Autoscaler. */}}

{{- define "weir.rules.fleets" -}}
{{- $autoscalers := .Values.autoscalers | default dict -}}
- {apiGroups: [weir.dev], resources: [models, autoscalers], verbs: [list, watch]}
- {apiGroups: [weir.dev], resources: [autoscalers/status], verbs: [patch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- range $autoscalers.kinds }}
- {apiGroups: [{{ .apiGroup | quote }}], resources: [{{ .resource | quote }}], verbs: [list, watch]}
- apiGroups: [{{ .apiGroup | quote }}]
  resources: [{{ printf "%s/scale" .resource | quote }}]
  verbs: [get{{ if not $autoscalers.observeOnly }}, patch{{ end }}]
{{- end }}
{{- if not $autoscalers.observeOnly }}
- {apiGroups: [weir.dev], resources: [models/status], verbs: [patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch]}
# During a failed rollout, the pod template that works is read from its ReplicaSet.
- {apiGroups: [apps], resources: [replicasets], verbs: [list]}
# Under rollout.holdEviction a Job that expires owns the budget, and a change of owner takes delete.
- {apiGroups: [batch], resources: [jobs], verbs: [get, create, patch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [delete]}
{{- if not .Values.namespaces }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
# patch sets the deletion cost, and an eviction replaces a replica that corrupts its output.
- {apiGroups: [""], resources: [pods], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}

{{- define "weir.rules.home" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "weir.fullname" . }}-operator]
  verbs: [get, update]
# The gateway's pods.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}

{{- define "weir.rules.routes" -}}
- {apiGroups: [weir.dev], resources: [models, autoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "weir.metadata" (list $ "operator") | nindent 2 }}
{{- include "weir.grant" (dict "root" $ "component" "operator" "purpose" "fleets" "namespaces" .Values.namespaces "rules" (include "weir.rules.fleets" .)) }}
{{- include "weir.grant" (dict "root" $ "component" "operator" "purpose" "home" "namespaces" (list .Release.Namespace) "rules" (include "weir.rules.home" .)) }}
{{- if .Values.gateway.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "weir.metadata" (list $ "gateway") | nindent 2 }}
{{- include "weir.grant" (dict "root" $ "component" "gateway" "purpose" "routes" "namespaces" .Values.namespaces "rules" (include "weir.rules.routes" .)) }}
{{- end }}
