# Both ports need a password. The operator makes one, and keeps it with the address in the Secret
# `orders-connection`, for applications to mount.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: orders
spec:
  replicas: 2
  resources:
    limits: {memory: 400Mi}
  authentication:
    generatePassword: true
  connectionSecret: {}
