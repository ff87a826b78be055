# An instance's objects in the shape that the Go operator gives them, without their owner.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  labels: &labels {app: cache, app.kubernetes.io/name: dragonfly, app.kubernetes.io/part-of: dragonfly}
spec:
  replicas: 2
  serviceName: cache
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      securityContext: {fsGroup: 999}
      containers:
        - name: dragonfly
          image: docker.dragonflydb.io/dragonflydb/dragonfly:v1.39.0
          args: [--break_replication_on_master_restart=true, --admin_port=9999, --admin_nopass, --proactor_threads=1, --maxmemory=300mb, --dbfilename=dump, --dir=/dragonfly/snapshots]
          volumeMounts: [{name: df, mountPath: /dragonfly/snapshots}]
          readinessProbe:
            exec: {command: [/bin/sh, /usr/local/bin/healthcheck.sh]}
            periodSeconds: 1
  volumeClaimTemplates:
    - metadata: {name: df, labels: *labels}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: cache
  labels: {app: cache, app.kubernetes.io/name: dragonfly, app.kubernetes.io/part-of: dragonfly}
spec:
  selector: {app: cache, app.kubernetes.io/name: dragonfly, role: master}
  ports: [{name: redis, port: 6379}]
