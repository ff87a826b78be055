# An instance with a live setting and a read Service, and a user on every one of its pods.
apiVersion: v1
kind: Secret
metadata:
  name: checkout
stringData:
  password: change-me
---
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: carts
  labels:
    tier: web
spec:
  replicas: 2
  readService: {}
  config:
    slowlog_max_len: 100
  resources:
    limits:
      cpu: "1"
      memory: 512Mi
---
apiVersion: dragonflydb.io/v1alpha1
kind: DragonflyUser
metadata:
  name: checkout
spec:
  instanceSelector:
    matchLabels:
      tier: web
  passwordFromSecret:
    name: checkout
    key: password
  rules: ["~cart:*", "+@read", "+@write", "-@dangerous", "+ping", "+hello", "+select", "+echo"]
