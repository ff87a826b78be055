apiVersion: v1
kind: Service
metadata:
  name: {{ include "operator.fullname" . | trunc 48 | trimSuffix "-" }}-controller-svc
  namespace: {{ include "operator.namespace" . }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "operator.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.service.metricsPort }}, targetPort: metrics}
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
      relabelings: {{- toYaml .relabelings | nindent 8 }}
      metricRelabelings: {{- toYaml .metricRelabelings | nindent 8 }}
{{- end }}
{{- end }}
