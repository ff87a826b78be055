# Generated from api/ by ./dev generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dragonflybackups.dragonflydb.io
spec:
  group: dragonflydb.io
  names:
    kind: DragonflyBackup
    plural: dragonflybackups
    shortNames:
    - dfbackup
    singular: dragonflybackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instance
      name: Instance
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.backup.id
      name: Id
      type: string
    - jsonPath: .status.backup.keys
      name: Keys
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One backup of a Dragonfly to its bucket. Deleting this leaves the files there.
        properties:
          spec:
            description: A request for one backup.
            properties:
              instance:
                description: A Dragonfly or DragonflyCluster in this namespace that has a bucket.
                maxLength: 63
                minLength: 1
                type: string
            required:
            - instance
            type: object
            x-kubernetes-validations:
            - message: it runs once, and cannot be changed; create another
              optionalOldSelf: true
              rule: "!oldSelf.hasValue() || self == oldSelf.value()"
          status:
            description: How far a backup or a restore has come.
            properties:
              backup:
                description: The backup that was made or chosen.
                properties:
                  bytes:
                    default: 0
                    description: The size of its files.
                    format: int64
                    type: integer
                  folder:
                    default: ""
                    description: "Its folder below the storage's URL: namespace, instance, the instance's UID, and the id."
                    type: string
                  id:
                    default: ""
                    description: The time at which it was begun, and a suffix.
                    type: string
                  keys:
                    description: How many keys were saved. Of an RDB file that is not known.
                    format: int64
                    type: integer
                  leastKeys:
                    default: 0
                    description: How many of them a restore must find. The others may have expired.
                    format: int64
                    type: integer
                  serverVersion:
                    description: The version of that server.
                    type: string
                  shards:
                    description: How many shards the backup of a cluster has.
                    format: int32
                    type: integer
                  slots:
                    description: Their slots. A very long list is only in the manifest.
                    items:
                      type: string
                    type: array
                  time:
                    description: >-
                      When it was begun. It has every write that was acknowledged before it was
                      requested.
                    format: date-time
                    type: string
                  usedMemory:
                    default: 0
                    description: The memory that the server used, in bytes.
                    format: int64
                    type: integer
                type: object
              cleanupDue:
                description: >-
                  Its files are still to be taken off the pod's volume, and old backups to be
                  deleted.
                type: boolean
              cleanupError:
                description: Why that failed.
                type: string
              completionTime:
                description: When it became complete, or failed.
                format: date-time
                type: string
              conditions:
                description: "`Complete`, whose message says what is going on, and `Failed`."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              epoch:
                description: The epoch of the instance's record in which a restore may begin to load.
                format: int64
                type: integer
              instanceUid:
                description: The UID of the instance for which it was begun.
                type: string
              phase:
                description: |-
                  `Pending`; `Saving` and `Uploading`, or `Downloading`, `SafetyBackup` and `Loading`; then
                  `Complete` or `Failed`. A backup that retention has deleted is `Expired`.
                enum:
                - Pending
                - Saving
                - Uploading
                - Downloading
                - SafetyBackup
                - Loading
                - Complete
                - Failed
                - Expired
                - null
                type: string
              pod:
                description: The pod that saves or loads.
                type: string
              safetyBackup:
                description: A restore's `DragonflyBackup` of the data that it replaces.
                type: string
              storage:
                description: Where that is.
                properties:
                  caSecret:
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      optional:
                        type: boolean
                    required:
                    - key
                    type: object
                  credentialsSecret:
                    properties:
                      name:
                        type: string
                    type: object
                  endpoint:
                    maxLength: 256
                    type: string
                  job:
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      resources:
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: "must be a Kubernetes quantity, which has no B and no space: use 1Gi for 1GB, 512Mi for 512MB, and 500m for half a CPU"
                                rule: type(self) == int || isQuantity(self)
                            maxProperties: 10
                            type: object
                            x-kubernetes-validations:
                            - message: "memory counts in bytes, and m means a thousandth of one: use 512Mi for 512 megabytes"
                              rule: "!(has(self.memory) && (type(self.memory) == int ? self.memory > 0 && self.memory < 1000000 : self.memory.endsWith('m') && size(self.memory) < 10))"
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: "must be a Kubernetes quantity, which has no B and no space: use 1Gi for 1GB, 512Mi for 512MB, and 500m for half a CPU"
                                rule: type(self) == int || isQuantity(self)
                            maxProperties: 10
                            type: object
                        type: object
                      serviceAccountName:
                        type: string
                    type: object
                  region:
                    type: string
                  url:
                    maxLength: 512
                    type: string
                required:
                - url
                type: object
            type: object
        required:
        - spec
        title: DragonflyBackup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
