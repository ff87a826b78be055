# A master and two replicas. Applications connect to the Service `cache`, port 6379.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: cache
spec:
  replicas: 3
  resources:
    requests: {cpu: 100m, memory: 400Mi}
    limits: {memory: 400Mi}
