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
