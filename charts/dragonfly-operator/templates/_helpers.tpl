{{- define "operator.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "operator.fullname" -}}
{{- $name := include "operator.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "operator.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace | quote -}}
{{- end }}

{{- define "operator.service" -}}
{{- include "operator.fullname" . | trunc 48 | trimSuffix "-" }}-controller-svc
{{- end }}

{{- define "operator.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "operator.fullname" .) "default" .Values.serviceAccount.create) | quote -}}
{{- end }}

{{/* The Go operator's selector, which is immutable. The instances' NetworkPolicies admit control-plane. */}}
{{- define "operator.selector" -}}
app.kubernetes.io/name: {{ include "operator.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
control-plane: controller-manager
{{- end }}

{{/* Takes the root and more labels. */}}
{{- define "operator.labels" -}}
{{- $root := first . -}}
{{- $standard := dict "app.kubernetes.io/version" $root.Chart.AppVersion "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- mergeOverwrite $standard ($root.Values.additionalLabels | default dict) (last . | default dict) (include "operator.selector" $root | fromYaml) | toYaml -}}
{{- end }}

{{/* Takes the root, a name, a namespace (empty for the whole cluster), the rules, and an account if it is not the operator's. */}}
{{- define "operator.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $metadata := dict "name" .name "labels" (include "operator.labels" (list .root dict) | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | default (include "operator.serviceAccount" .root) }}
    namespace: {{ include "operator.namespace" .root }}
{{- end }}
