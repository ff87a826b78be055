{{/* A template, unlike a file in crds/, is upgraded with the release. */}}
{{- if .Values.crds.install }}
{{- range $plural := list "dragonflies" "dragonflyusers" "dragonflybackups" "dragonflyrestores" "dragonflyclusters" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" $plural) | fromYaml }}
{{- $annotations := deepCopy ($.Values.crds.annotations | default dict) }}
{{- if $.Values.crds.keep }}{{ $_ := set $annotations "helm.sh/resource-policy" "keep" }}{{ end }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
{{- $_ := set $crd.metadata "labels" (include "operator.labels" (list $ dict) | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
