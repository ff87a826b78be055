# Flux's health check for a Dragonfly and a DragonflyCluster (Flux 2.5 or later). Copy healthCheckExprs into your own.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: caches
  namespace: flux-system
spec:
  interval: 10m
  path: ./caches
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
  wait: true
  healthCheckExprs:
    - apiVersion: dragonflydb.io/v1alpha1
      kind: Dragonfly
      failed: &failed status.conditions.exists(c, c.type == 'SpecApplied' && c.status == 'False')
      current: &current status.conditions.filter(c, c.type in ['Ready', 'SpecApplied'] && c.status == 'True').size() == 2
    - apiVersion: dragonflydb.io/v1alpha1
      kind: DragonflyCluster
      failed: *failed
      current: *current
