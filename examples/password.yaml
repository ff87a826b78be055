# Clients must send a password. Choose your own before you apply this.
apiVersion: v1
kind: Secret
metadata:
  name: orders-auth
stringData:
  password: change-me
---
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: orders
spec:
  replicas: 2
  args:
    - --proactor_threads=1
  resources:
    limits: {memory: 400Mi}
  authentication:
    passwordFromSecret: {name: orders-auth, key: password}
