{{/* Values that were written for the Go operator's chart, which has no schema. */}}

{{/* Stops for each key whose intent this chart cannot carry out. */}}
{{- define "operator.refuseValues" -}}
{{- $image := .Values.manager.image -}}
{{- $refused := list -}}
{{- if (.Values.rbacProxy).enabled -}}
{{- $refused = append $refused "rbacProxy.enabled is the Go operator's: this chart has no metrics proxy. Remove it or set it to false. Metrics are then plain HTTP at service.metricsPort, which a NetworkPolicy can restrict." -}}
{{- end -}}
{{- if regexMatch "(^|/)dragonflydb/(dragonfly-)?operator$" $image.repository -}}
{{- $refused = append $refused (printf "manager.image.repository: %s is the Go operator's image. Set manager.image.repository to where this operator's is, or remove it from a packaged chart's values." $image.repository) -}}
{{- end -}}
{{- if regexMatch "^v(0\\.0|1\\.[0-6])\\.[0-9]+(@|$)" (toString $image.tag) -}}
{{- $refused = append $refused (printf "manager.image.tag: %s is a version of the Go operator's. Remove it, or set manager.image.tag to one of this operator's, such as %s." $image.tag .Chart.AppVersion) -}}
{{- end -}}
{{- with $refused }}{{ fail (printf "\n%s" (join "\n" .)) }}{{ end -}}
{{- end }}

{{/* The keys that are set and have no effect, a line for each, with the key that may have been meant. */}}
{{- define "operator.ignoredValues" -}}
{{- $known := dict
  "" "global enabled replicaCount watchNamespaces dragonflyImage instanceNetworkPolicy nameOverride fullnameOverride namespaceOverride additionalLabels crds createAggregateRoles serviceAccount deploymentAnnotations deploymentLabels podAnnotations podLabels imagePullSecrets terminationGracePeriodSeconds podSecurityContext manager nodeAgent service serviceMonitor podMonitor prometheusRule grafanaDashboard rbacProxy"
  "crds." "install keep annotations"
  "serviceAccount." "create automount annotations name"
  "manager." "image extraArgs resources securityContext livenessProbe readinessProbe priorityClassName nodeSelector tolerations topologySpreadConstraints affinity volumes volumeMounts"
  "manager.image." "repository tag pullPolicy"
  "service." "type metricsPort annotations"
  "serviceMonitor." "enabled interval timeout path labels relabelings metricRelabelings"
  "rbacProxy." "enabled"
  "grafanaDashboard." "enabled folder labels annotations grafanaOperator"
  "grafanaDashboard.labels." "name"
  "grafanaDashboard.annotations." "name"
  "grafanaDashboard.grafanaOperator." "enabled allowCrossNamespaceImport matchLabels"
-}}
{{- $meant := dict "replicas" "replicaCount" "manager.replicas" "replicaCount" "installCRDs" "crds.install" "watchNamespace" "watchNamespaces" -}}
{{- range $key := splitList " " (get $known "manager.") }}{{ $_ := set $meant $key (print "manager." $key) }}{{ end -}}
{{- range $prefix, $keys := $known -}}
{{- $values := $.Values -}}
{{- range compact (splitList "." $prefix) }}{{ $values = get $values . | default dict }}{{ end -}}
{{- range $key, $_ := $values -}}
{{- if not (has $key (splitList " " $keys)) -}}
{{- $path := print $prefix $key -}}
{{- $other := ternary (print $path "d") (get $meant $path) (and (eq $key "enable") (contains "enabled" $keys)) -}}
{{ $path }}{{ with $other }} (use {{ . }}){{ end }}
{{ end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* The Go operator's chart has no default request, so a limit may be below ours. */}}
{{- define "operator.resources" -}}
{{- $resources := deepCopy (.Values.manager.resources | default dict) -}}
{{- $limit := toString (($resources.limits).cpu | default 1) -}}
{{- $millicores := mulf (trimSuffix "m" $limit) (ternary 1 1000 (hasSuffix "m" $limit)) -}}
{{- if and (lt $millicores 250.0) (eq (toString ($resources.requests).cpu) "250m") -}}
{{- $_ := set $resources.requests "cpu" $limit -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end }}
