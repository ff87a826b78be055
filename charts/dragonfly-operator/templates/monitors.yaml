{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "operator.fullname" $ }}
  namespace: {{ include "operator.namespace" $ }}
  labels: {{- include "operator.labels" (list $ .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "operator.selector" $ | nindent 6 }}
  endpoints:
    - port: metrics
      path: {{ quote .path }}
      interval: {{ quote .interval }}
      scrapeTimeout: {{ quote .timeout }}
      # The metrics name their instance's namespace, not the operator's.
      honorLabels: true
      relabelings: {{- toYaml (.relabelings | default list) | nindent 8 }}
      metricRelabelings: {{- toYaml (.metricRelabelings | default list) | nindent 8 }}
{{- end }}
{{- end }}
{{- with .Values.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "operator.fullname" $ | trunc 55 | trimSuffix "-" }}-servers
  namespace: {{ include "operator.namespace" $ }}
  labels: {{- include "operator.labels" (list $ .labels) | nindent 4 }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" $.Values.watchNamespaces) (empty $.Values.watchNamespaces) | toJson }}
  selector:
    matchLabels:
      app.kubernetes.io/name: dragonfly
      app.kubernetes.io/part-of: dragonfly
  podMetricsEndpoints:
    - port: admin
      interval: {{ quote .interval }}
      scrapeTimeout: {{ quote .timeout }}
      tlsConfig: {{ .tlsConfig | default (dict "insecureSkipVerify" true) | toJson }}
      relabelings:
        # The label that the operator's metrics name an instance by.
        - {sourceLabels: [__meta_kubernetes_pod_label_app], targetLabel: name}
        - {sourceLabels: [__meta_kubernetes_pod_annotation_dragonflydb_io_admin_tls], regex: "true", targetLabel: __scheme__, replacement: https}
        {{- with .relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
      metricRelabelings: {{- toYaml .metricRelabelings | nindent 8 }}
{{- end }}
{{- end }}
