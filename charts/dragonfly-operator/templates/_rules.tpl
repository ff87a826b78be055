{{- define "operator.instanceRules" -}}
# The patches note which bucket path is the instance's, and that a password was generated. Only the
# shards of a cluster are created, updated and deleted.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [dragonflydb.io]
  resources: [dragonflyclusters]
  verbs: [get, list, watch, patch]
- apiGroups: [dragonflydb.io]
  resources: [dragonflyusers]
  verbs: [list, watch, patch]
# Where owner references are enforced, as on OpenShift, setting one needs the finalizers.
- apiGroups: [dragonflydb.io]
  resources: [dragonflies/status, dragonflies/finalizers, dragonflyusers/status, dragonflyusers/finalizers]
  verbs: [update]
- apiGroups: [dragonflydb.io]
  resources: [dragonflyclusters/status, dragonflyclusters/finalizers]
  verbs: [update]
# It creates and deletes those of schedules and bootstraps, and notes each outcome in an annotation.
- apiGroups: [dragonflydb.io]
  resources: [dragonflybackups, dragonflyrestores]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [dragonflydb.io]
  resources: [dragonflybackups/status, dragonflybackups/finalizers, dragonflyrestores/status, dragonflyrestores/finalizers]
  verbs: [update]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, create, delete]
# Role labels and rollouts. Pods and claims are created only in a dry run, or while a claim is being
# added. Claims are deleted only for spec.failover.lostVolumeTimeout.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, create, patch, delete]
{{- if not .Values.watchNamespaces }}
# The zones for spec.rollout.maxUnavailable, and whether a volume's node still exists.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
{{- end }}
# The replication readiness gate, and more memory or CPU with no restart.
- apiGroups: [""]
  resources: [pods/status, pods/resize]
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
# Those that a spec names are read, and only metadata is watched. The writes are for protectAdminPort,
# generatePassword and connectionSecret.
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

{{- define "operator.nodeAgentRules" -}}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
# Only a Service has the addresses that tell its connections from others to the same pod.
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
{{- end }}
