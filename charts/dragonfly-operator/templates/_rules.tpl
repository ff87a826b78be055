{{- define "operator.instanceRules" -}}
# The patch notes which bucket path is the instance's.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies]
  verbs: [get, list, watch, patch]
- apiGroups: [dragonflydb.io]
  resources: [dragonflyusers]
  verbs: [list, watch]
# Where owner references are enforced, as on OpenShift, setting one needs the finalizers.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies/status, dragonflies/finalizers, dragonflyusers/status]
  verbs: [update]
# Role labels and rollouts. Pods and claims are created only while a claim is being added.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, create, patch]
{{- if not .Values.watchNamespaces }}
# The zones for spec.rollout.maxUnavailable.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
{{- end }}
# The replication readiness gate.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, update, patch, delete]
# Those that a restore brings back lead to another instance's pods.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, delete]
# Those that a spec names are read, and only metadata is watched. The writes are for protectAdminPort.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
# The Pod Security level, and whether OpenShift assigns the IDs.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "operator.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [31079dea.dragonflydb.io]
  verbs: [get, update]
{{- end }}
