# The instance of nightly.yaml, after its cluster was lost. It starts with its newest backup.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: cache
spec:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 400Mi}
    limits: {memory: 400Mi}
  snapshot:
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
  backup:
    storage:
      url: s3://my-bucket/dragonfly
      # endpoint: https://s3.example.com
      credentialsSecret: {name: s3}
    schedule: "0 3 * * *"
    testSchedule: "0 5 * * SUN"
    retention: {count: 7, maxAge: 30d}
  bootstrap:
    backup: {}
