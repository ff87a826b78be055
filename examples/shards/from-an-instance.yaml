# Makes the instance of ../three-replicas.yaml the first of three shards, with its data.
apiVersion: dragonflydb.io/v1alpha1
kind: DragonflyCluster
metadata:
  name: big
spec:
  firstShard: cache
  shards: 3
  template:
    replicas: 2
    resources:
      limits:
        memory: 600Mi
