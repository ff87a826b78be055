apiVersion: v1
kind: Service
metadata:
  name: {{ include "operator.service" . }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
  annotations: {{- toYaml (.Values.service.annotations | default dict) | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "operator.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.service.metricsPort }}, targetPort: metrics}
