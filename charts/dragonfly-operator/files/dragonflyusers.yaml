# Generated from api/ by ./dev generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dragonflyusers.dragonflydb.io
spec:
  group: dragonflydb.io
  names:
    kind: DragonflyUser
    plural: dragonflyusers
    shortNames:
    - dfuser
    singular: dragonflyuser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An ACL user on every pod of the Dragonfly instances that it selects.
        properties:
          spec:
            description: The desired state of a user.
            properties:
              connectionSecret:
                description: |-
                  Keeps a Secret with all that a client needs to connect as this user. `{}` is enough. The user
                  must select exactly one instance.
                properties:
                  name:
                    description: The Secret's name. Unset, it is the resource's with `-connection` added.
                    type: string
                type: object
              generatePassword:
                description: Makes a password once, in the Secret `<name>.password`.
                type: boolean
              instanceSelector:
                description: >-
                  Selects instances in this namespace by their labels. `{}` selects them all.
                  Required.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              passwordFromSecret:
                description: The Secret key that holds the password. Set this or `generatePassword`.
                properties:
                  key:
                    description: The key.
                    type: string
                  name:
                    description: The Secret's name.
                    type: string
                required:
                - key
                - name
                type: object
              rules:
                description: >-
                  ACL rules, one to an entry, such as `~app:*` and `+@read`. The user starts with
                  no rights.
                items:
                  type: string
                maxItems: 1000
                type: array
              username:
                description: The name to log in with. Unset, it is the resource's.
                maxLength: 253
                type: string
            required:
            - instanceSelector
            type: object
            x-kubernetes-validations:
            - message: set either passwordFromSecret or generatePassword
              rule: >-
                (has(self.generatePassword) && self.generatePassword) !=
                has(self.passwordFromSecret)
          status:
            description: Where a user has arrived.
            properties:
              binding:
                description: The Secret of `spec.connectionSecret`, once it exists.
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                required:
                - name
                type: object
              conditions:
                description: "`Ready`: every running pod of every selected instance has the user as it is specified."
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
              instances:
                description: The selected instances.
                items:
                  properties:
                    name:
                      description: The instance's name.
                      type: string
                    pods:
                      description: Its pods.
                      items:
                        properties:
                          applied:
                            description: Whether it has the user as it is specified.
                            type: boolean
                          message:
                            description: Why not.
                            type: string
                          name:
                            description: The pod's name.
                            type: string
                        required:
                        - applied
                        - name
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
              observedGeneration:
                description: The `metadata.generation` that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: DragonflyUser
        type: object
    served: true
    storage: true
    subresources:
      status: {}
