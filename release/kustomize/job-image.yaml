# An overlay's `images` must also change JOB_IMAGE, which the backups' Jobs run.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
