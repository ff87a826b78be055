# Each pod saves to a PVC of its own, so the data outlives the loss of all pods at once.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: sessions
spec:
  replicas: 2
  args:
    - --proactor_threads=1
    # A fixed name is overwritten. The default has a timestamp, and old files fill the volume.
    - --dbfilename=dump
  resources:
    limits: {memory: 400Mi}
  snapshot:
    cron: "*/5 * * * *"
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
