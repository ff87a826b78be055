# For BullMQ and Celery. docs/connecting.md has the settings that their clients need.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: jobs
spec:
  replicas: 3
  resources:
    limits: {memory: 400Mi}
  # Leave --cache_mode off: it would evict jobs.
  args:
    # BullMQ's scripts make up key names as they run, which the server otherwise refuses.
    - --default_lua_flags=allow-undeclared-keys
