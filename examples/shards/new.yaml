# Three shards, each with a master and a replica. Cluster clients start from the Service `sharded`.
apiVersion: dragonflydb.io/v1alpha1
kind: DragonflyCluster
metadata:
  name: sharded
spec:
  shards: 3
  template:
    replicas: 2
    resources:
      limits:
        memory: 600Mi
