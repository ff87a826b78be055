{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
{{- $name := printf "%s-dashboard" (include "operator.fullname" $ | trunc 53 | trimSuffix "-") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ include "operator.namespace" $ }}
  labels: {{- include "operator.labels" (list $ (dict .labels.name "1")) | nindent 4 }}
  annotations: {{ dict .annotations.name .folder | toJson }}
data:
  dragonfly.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- if .grafanaOperator.enabled }}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata:
  name: {{ $name }}
  namespace: {{ include "operator.namespace" $ }}
  labels: {{- include "operator.labels" (list $ dict) | nindent 4 }}
spec:
  folder: {{ quote .folder }}
  allowCrossNamespaceImport: {{ .grafanaOperator.allowCrossNamespaceImport }}
  instanceSelector:
    matchLabels: {{ .grafanaOperator.matchLabels | default (dict "dashboards" "grafana") | toJson }}
  configMapRef: {name: {{ $name }}, key: dragonfly.json}
{{- end }}
{{- end }}
{{- end }}
