# The names are those of the Go operator's chart, wherever that has the same setting. A key that
# neither knows has no effect, and is named in the notes.

# One leads. The other takes over within about 2 s, for the leader may share a node with a master.
replicaCount: 2

# Namespaces to watch. Empty means all, with a ClusterRole; otherwise each gets a Role.
watchNamespaces: []

# The image for instances that name none. Empty means the operator's own default.
dragonflyImage: ""

# NetworkPolicy peers that every instance admits, beside those in its spec.networkPolicy.
instanceNetworkPolicy:
  clients: []
  # They reach the admin port, which gives full access unless an instance protects it.
  scrapers: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
additionalLabels: {}

crds:
  install: true
  # Deleting the CRD deletes every instance, so an uninstall leaves it.
  keep: true
  annotations: {}

# Lets holders of the view, edit and admin roles use Dragonfly resources.
createAggregateRoles: true

serviceAccount:
  create: true
  automount: true
  annotations: {}
  name: dragonfly-operator-controller-manager

deploymentAnnotations: {}
deploymentLabels: {}
podAnnotations: {}
podLabels: {}
imagePullSecrets: []
terminationGracePeriodSeconds: 10

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

manager:
  image:
    # Where you have pushed it. A packaged chart names the image that it was released with.
    repository: dragonfly-operator
    # Empty means the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  extraArgs: []
  resources:
    requests:
      # Far more than it uses when idle: this is its share of a node that a crash has made busy.
      cpu: 250m
      memory: 32Mi
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  livenessProbe:
    httpGet:
      path: /healthz
      port: 8081
    periodSeconds: 20
    timeoutSeconds: 5
  readinessProbe:
    httpGet:
      path: /readyz
      port: 8081
    periodSeconds: 2
    timeoutSeconds: 5
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  # Empty keeps the replicas on different nodes where it can.
  affinity: {}
  volumes: []
  volumeMounts: []

# A DaemonSet that frees clients which hang on a dead node. It has wide rights on each node: see docs/node-agent.md.
nodeAgent:
  enabled: false
  # Where the runtime mounts the pods' network namespaces. This is containerd's and CRI-O's.
  netnsDir: /var/run/netns
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
  securityContext:
    # Kubernetes gives added capabilities only to root.
    runAsUser: 0
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      add: [NET_ADMIN, SYS_ADMIN]
    seccompProfile:
      type: RuntimeDefault
  podAnnotations: {}
  priorityClassName: ""
  # It must run wherever clients do.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}

# The Service for the operator's metrics.
service:
  type: ClusterIP
  metricsPort: 8080
  annotations: {}

# These three need the Prometheus operator's CRDs. This one scrapes the operator.
serviceMonitor:
  enabled: false
  interval: 30s
  timeout: 10s
  path: /metrics
  labels: {}
  relabelings: []
  metricRelabelings: []

# Scrapes every server's admin port. Admit Prometheus in instanceNetworkPolicy.scrapers.
podMonitor:
  enabled: false
  interval: 30s
  timeout: 10s
  labels: {}
  relabelings: []
  metricRelabelings: []
  # For admin ports with TLS. Pods are scraped at their addresses, which no certificate names.
  tlsConfig:
    insecureSkipVerify: true

# The alerts. They need the operator's metrics.
prometheusRule:
  enabled: false
  labels: {}
  # Where people on call can read docs/runbook.md. Empty means the operator's own copy, at its Service.
  runbookUrl: ""
  # A little over the longest snapshot schedule that you use.
  snapshotMaxAgeSeconds: 93600
  # The same for backups.
  backupMaxAgeSeconds: 93600
  # The names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's sidecar, which looks for this label, and for its folder in this annotation.
grafanaDashboard:
  enabled: false
  folder: database
  labels:
    name: grafana_dashboard
  annotations:
    name: grafana_folder
  # A GrafanaDashboard as well. With no matchLabels, it selects dashboards=grafana.
  grafanaOperator:
    enabled: false
    allowCrossNamespaceImport: true
    matchLabels: {}
