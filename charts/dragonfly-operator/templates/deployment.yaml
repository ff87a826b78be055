{{- $manager := .Values.manager }}
{{- include "operator.refuseValues" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "operator.fullname" . }}
  namespace: {{ include "operator.namespace" . }}
  labels: {{- include "operator.labels" (list . .Values.deploymentLabels) | nindent 4 }}
  {{- /* Argo CD and Flux show nobody the notes. */}}
  {{- $annotations := deepCopy (.Values.deploymentAnnotations | default dict) }}
  {{- with include "operator.ignoredValues" . | trim }}{{ $_ := set $annotations "dragonflydb.io/ignored-values" . }}{{ end }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "operator.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- /* A mesh's proxy would take connections for a dead server. */}}
      {{- $mesh := dict "traffic.sidecar.istio.io/excludeOutboundPorts" "6379,9999" "config.linkerd.io/skip-outbound-ports" "6379,9999" }}
      annotations: {{- toYaml (mergeOverwrite $mesh (.Values.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "operator.serviceAccount" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" "affinity" "volumes" }}
      {{- with get $manager $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not $manager.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                {{- if semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
                # During an upgrade, the pods that are leaving must not push the new ones together.
                matchLabelKeys: [pod-template-hash]
                {{- end }}
                labelSelector:
                  matchLabels: {{- include "operator.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: manager
          {{- $image := printf "%s:%v" $manager.image.repository ($manager.image.tag | default .Chart.AppVersion) | quote }}
          image: {{ $image }}
          imagePullPolicy: {{ $manager.image.pullPolicy }}
          args:
            - --leader-elect
            {{- with .Values.dragonflyImage }}
            - {{ printf "--dragonfly-image=%s" . | quote }}
            {{- end }}
            {{- range $kind, $peers := .Values.instanceNetworkPolicy }}
            {{- with $peers }}
            - {{ printf "--allow-%s=%s" $kind (toJson .) | quote }}
            {{- end }}
            {{- end }}
            {{- range $manager.extraArgs | default list }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_IPS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIPs
            - name: JOB_IMAGE
              value: {{ $image }}
            - name: WATCH_NAMESPACE
              value: {{ join "," .Values.watchNamespaces | quote }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          resources: {{- include "operator.resources" . | nindent 12 }}
          {{- range $field := list "securityContext" "livenessProbe" "readinessProbe" "volumeMounts" }}
          {{- with get $manager $field }}
          {{ $field }}: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
