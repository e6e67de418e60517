{{- /* Here and not in crds/, which helm upgrade never touches. Deleting one would delete all its objects. */}}
{{- if .Values.crds.install }}
{{- range $file := list "crd" "autoscaler-crd" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" $file) | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "weir.labels" $ | fromYaml) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
