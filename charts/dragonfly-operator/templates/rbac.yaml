{{- $name := include "operator.fullname" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "operator.serviceAccount" . }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
  annotations: {{- toYaml (.Values.serviceAccount.annotations | default dict) | nindent 4 }}
automountServiceAccountToken: {{ .Values.serviceAccount.automount }}
{{- end }}

{{- range .Values.watchNamespaces | default (list "") }}
{{ include "operator.grant" (dict "root" $ "name" (printf "%s-instances" $name) "namespace" . "rules" "operator.instanceRules") }}
{{- end }}
{{ include "operator.grant" (dict "root" . "name" (printf "%s-lease" $name) "namespace" (.Values.namespaceOverride | default .Release.Namespace) "rules" "operator.leaseRules") }}

{{- if .Values.createAggregateRoles }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "operator.labels" (list $ (dict (printf "rbac.authorization.k8s.io/aggregate-to-%s" $role) "true")) | nindent 4 }}
rules:
  - apiGroups: [dragonflydb.io]
    resources: [dragonflies, dragonflies/scale, dragonflyclusters, dragonflyclusters/scale, dragonflyusers, dragonflybackups, dragonflyrestores]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
