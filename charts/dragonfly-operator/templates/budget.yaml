{{- if gt (int .Values.replicaCount) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "operator.fullname" . }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
{{- end }}
