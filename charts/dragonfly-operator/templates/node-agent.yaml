{{- if (.Values.nodeAgent).enabled }}
{{- $agent := .Values.nodeAgent }}
{{- $name := printf "%s-node-agent" (include "operator.fullname" . | trunc 52 | trimSuffix "-") }}
{{- /* Not the operator's, which its Service and the instances' NetworkPolicies select. */}}
{{- $selector := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (omit (include "operator.labels" (list . dict) | fromYaml) "control-plane") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- range .Values.watchNamespaces | default (list "") }}
{{ include "operator.grant" (dict "root" $ "name" $name "namespace" . "rules" "operator.nodeAgentRules" "account" $name) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # With the default of one, a single dead node would hold up an upgrade.
      maxUnavailable: 25%
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations: {{- toYaml $agent.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # The node's connection tracking is in its network namespace.
      hostNetwork: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $agent $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: node-agent
          {{- with .Values.manager.image }}
          image: {{ printf "%s:%v" .repository (.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [/node-agent, --netns-dir=/netns]
          env:
            - name: WATCH_NAMESPACE
              value: {{ join "," .Values.watchNamespaces | quote }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          securityContext: {{- toYaml $agent.securityContext | nindent 12 }}
          volumeMounts:
            # Propagation brings in the pods that start later.
            - {name: netns, mountPath: /netns, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: netns
          hostPath: {path: {{ quote $agent.netnsDir }}, type: DirectoryOrCreate}
{{- end }}
