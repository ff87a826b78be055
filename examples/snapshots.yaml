# Each pod saves to a PVC of its own, so the data outlives the loss of all pods at once.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: sessions
spec:
  replicas: 2
  resources:
    limits: {memory: 400Mi}
  snapshot:
    cron: "*/15 * * * *"
    # Two hours to notice a FLUSHALL, before the last snapshot from before it is deleted.
    keep: 8
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 3Gi}
