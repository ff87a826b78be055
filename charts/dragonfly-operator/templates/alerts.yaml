{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $values := . }}
{{- $text := $.Files.Get "monitoring/alerts.yaml" | replace "93600" (toString (int64 .snapshotMaxAgeSeconds)) }}
{{- $text = $text | replace "26 * 3600" (toString (int64 (.backupMaxAgeSeconds | default 93600))) }}
{{- $runbook := .runbookUrl | default (printf "http://%s.%s.svc:%v/runbook" (include "operator.service" $) ($.Values.namespaceOverride | default $.Release.Namespace) $.Values.service.metricsPort) }}
{{- $rules := list }}
{{- $names := list }}
{{- range (first (fromYaml $text).groups).rules }}
{{- $names = append $names .alert }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower .alert)) }}
{{- if not (has .alert $values.disabled) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- range .disabled }}
{{- if not (has . $names) }}{{ fail (printf "prometheusRule.disabled: there is no alert %s; name one of %s" . (join ", " $names)) }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "operator.fullname" $ }}
  namespace: {{ include "operator.namespace" $ }}
  labels: {{- include "operator.labels" (list $ .labels) | nindent 4 }}
spec:
  groups:
    - name: dragonfly
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
