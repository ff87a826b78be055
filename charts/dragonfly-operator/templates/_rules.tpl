{{- define "operator.instanceRules" -}}
# The patch notes which bucket path is the instance's.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies]
  verbs: [get, list, watch, patch]
# Where owner references are enforced, as on OpenShift, setting one needs the finalizers.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies/status, dragonflies/finalizers]
  verbs: [update]
# Role labels and rollouts. Pods and claims are created only while a claim is being added.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, create, patch, delete]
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
# To check the Secrets that a spec names. They are never listed.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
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
