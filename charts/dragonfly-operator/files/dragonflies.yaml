# Generated from api/ by ./dev generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dragonflies.dragonflydb.io
spec:
  group: dragonflydb.io
  names:
    kind: Dragonfly
    plural: dragonflies
    shortNames:
    - df
    singular: dragonfly
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.master
      name: Master
      type: string
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="SpecApplied")].reason
      name: Spec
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
        description: A Dragonfly master, its replicas, and a Service that leads to the master.
        properties:
          spec:
            default: {}
            description: The desired state of an instance.
            properties:
              aclFromSecret:
                description: The Secret key that holds an ACL file.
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
              additionalContainers:
                description: >-
                  More containers, listed before the server. One named `dragonfly` replaces the
                  server's.
                items:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      items:
                        type: string
                      type: array
                    env:
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                          valueFrom:
                            properties:
                              configMapKeyRef:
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
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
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
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    envFrom:
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            type: object
                        type: object
                      type: array
                    image:
                      type: string
                    imagePullPolicy:
                      type: string
                    lifecycle:
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    name:
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: int32
                            type: integer
                          hostIP:
                            type: string
                          hostPort:
                            format: int32
                            type: integer
                          name:
                            type: string
                          protocol:
                            default: TCP
                            type: string
                        required:
                        - containerPort
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - containerPort
                      - protocol
                      x-kubernetes-list-type: map
                    readinessProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    resizePolicy:
                      items:
                        properties:
                          resourceName:
                            type: string
                          restartPolicy:
                            type: string
                        required:
                        - resourceName
                        - restartPolicy
                        type: object
                      type: array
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
                          type: object
                        requests:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    restartPolicy:
                      type: string
                    restartPolicyRules:
                      items:
                        properties:
                          action:
                            type: string
                          exitCodes:
                            properties:
                              operator:
                                type: string
                              values:
                                items:
                                  format: int32
                                  type: integer
                                type: array
                            required:
                            - operator
                            type: object
                        required:
                        - action
                        type: object
                      type: array
                    securityContext:
                      properties:
                        allowPrivilegeEscalation:
                          type: boolean
                        appArmorProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          properties:
                            add:
                              items:
                                type: string
                              type: array
                            drop:
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          type: boolean
                        procMount:
                          type: string
                        readOnlyRootFilesystem:
                          type: boolean
                        runAsGroup:
                          format: int64
                          type: integer
                        runAsNonRoot:
                          type: boolean
                        runAsUser:
                          format: int64
                          type: integer
                        seLinuxOptions:
                          properties:
                            level:
                              type: string
                            role:
                              type: string
                            type:
                              type: string
                            user:
                              type: string
                          type: object
                        seccompProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          properties:
                            gmsaCredentialSpec:
                              type: string
                            gmsaCredentialSpecName:
                              type: string
                            hostProcess:
                              type: boolean
                            runAsUserName:
                              type: string
                          type: object
                      type: object
                    startupProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    stdin:
                      type: boolean
                    stdinOnce:
                      type: boolean
                    terminationMessagePath:
                      type: string
                    terminationMessagePolicy:
                      type: string
                    tty:
                      type: boolean
                    volumeDevices:
                      items:
                        properties:
                          devicePath:
                            type: string
                          name:
                            type: string
                        required:
                        - devicePath
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - devicePath
                      x-kubernetes-list-type: map
                    volumeMounts:
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - mountPath
                      x-kubernetes-list-type: map
                    workingDir:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              additionalVolumeMounts:
                description: Mounts of `additionalVolumes` in the server's container.
                items:
                  properties:
                    mountPath:
                      type: string
                    mountPropagation:
                      type: string
                    name:
                      type: string
                    readOnly:
                      type: boolean
                    recursiveReadOnly:
                      type: string
                    subPath:
                      type: string
                    subPathExpr:
                      type: string
                  required:
                  - mountPath
                  - name
                  type: object
                type: array
              additionalVolumes:
                description: More volumes. One with the name of a generated volume replaces it.
                items:
                  properties:
                    awsElasticBlockStore:
                      properties:
                        fsType:
                          type: string
                        partition:
                          format: int32
                          type: integer
                        readOnly:
                          type: boolean
                        volumeID:
                          type: string
                      required:
                      - volumeID
                      type: object
                    azureDisk:
                      properties:
                        cachingMode:
                          type: string
                        diskName:
                          type: string
                        diskURI:
                          type: string
                        fsType:
                          type: string
                        kind:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - diskName
                      - diskURI
                      type: object
                    azureFile:
                      properties:
                        readOnly:
                          type: boolean
                        secretName:
                          type: string
                        shareName:
                          type: string
                      required:
                      - secretName
                      - shareName
                      type: object
                    cephfs:
                      properties:
                        monitors:
                          items:
                            type: string
                          type: array
                        path:
                          type: string
                        readOnly:
                          type: boolean
                        secretFile:
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        user:
                          type: string
                      required:
                      - monitors
                      type: object
                    cinder:
                      properties:
                        fsType:
                          type: string
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        volumeID:
                          type: string
                      required:
                      - volumeID
                      type: object
                    configMap:
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        name:
                          type: string
                        optional:
                          type: boolean
                      type: object
                    csi:
                      properties:
                        driver:
                          type: string
                        fsType:
                          type: string
                        nodePublishSecretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        readOnly:
                          type: boolean
                        volumeAttributes:
                          additionalProperties:
                            type: string
                          type: object
                      required:
                      - driver
                      type: object
                    downwardAPI:
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                            required:
                            - path
                            type: object
                          type: array
                      type: object
                    emptyDir:
                      properties:
                        medium:
                          type: string
                        sizeLimit:
                          x-kubernetes-int-or-string: true
                      type: object
                    ephemeral:
                      properties:
                        volumeClaimTemplate:
                          properties:
                            metadata:
                              properties:
                                annotations:
                                  additionalProperties:
                                    type: string
                                  type: object
                                creationTimestamp:
                                  format: date-time
                                  type: string
                                deletionGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                deletionTimestamp:
                                  format: date-time
                                  type: string
                                finalizers:
                                  items:
                                    type: string
                                  type: array
                                generateName:
                                  type: string
                                generation:
                                  format: int64
                                  type: integer
                                labels:
                                  additionalProperties:
                                    type: string
                                  type: object
                                managedFields:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldsType:
                                        type: string
                                      fieldsV1:
                                        type: object
                                      manager:
                                        type: string
                                      operation:
                                        type: string
                                      subresource:
                                        type: string
                                      time:
                                        format: date-time
                                        type: string
                                    type: object
                                  type: array
                                name:
                                  type: string
                                namespace:
                                  type: string
                                ownerReferences:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      blockOwnerDeletion:
                                        type: boolean
                                      controller:
                                        type: boolean
                                      kind:
                                        type: string
                                      name:
                                        type: string
                                      uid:
                                        type: string
                                    required:
                                    - apiVersion
                                    - kind
                                    - name
                                    - uid
                                    type: object
                                  type: array
                                resourceVersion:
                                  type: string
                                selfLink:
                                  type: string
                                uid:
                                  type: string
                              type: object
                            spec:
                              properties:
                                accessModes:
                                  items:
                                    type: string
                                  type: array
                                dataSource:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                dataSourceRef:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                resources:
                                  properties:
                                    limits:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                    requests:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                  type: object
                                selector:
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
                                storageClassName:
                                  type: string
                                volumeAttributesClassName:
                                  type: string
                                volumeMode:
                                  type: string
                                volumeName:
                                  type: string
                              type: object
                          required:
                          - spec
                          type: object
                      type: object
                    fc:
                      properties:
                        fsType:
                          type: string
                        lun:
                          format: int32
                          type: integer
                        readOnly:
                          type: boolean
                        targetWWNs:
                          items:
                            type: string
                          type: array
                        wwids:
                          items:
                            type: string
                          type: array
                      type: object
                    flexVolume:
                      properties:
                        driver:
                          type: string
                        fsType:
                          type: string
                        options:
                          additionalProperties:
                            type: string
                          type: object
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                      required:
                      - driver
                      type: object
                    flocker:
                      properties:
                        datasetName:
                          type: string
                        datasetUUID:
                          type: string
                      type: object
                    gcePersistentDisk:
                      properties:
                        fsType:
                          type: string
                        partition:
                          format: int32
                          type: integer
                        pdName:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - pdName
                      type: object
                    gitRepo:
                      properties:
                        directory:
                          type: string
                        repository:
                          type: string
                        revision:
                          type: string
                      required:
                      - repository
                      type: object
                    glusterfs:
                      properties:
                        endpoints:
                          type: string
                        path:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - endpoints
                      - path
                      type: object
                    hostPath:
                      properties:
                        path:
                          type: string
                        type:
                          type: string
                      required:
                      - path
                      type: object
                    image:
                      properties:
                        pullPolicy:
                          type: string
                        reference:
                          type: string
                      type: object
                    iscsi:
                      properties:
                        chapAuthDiscovery:
                          type: boolean
                        chapAuthSession:
                          type: boolean
                        fsType:
                          type: string
                        initiatorName:
                          type: string
                        iqn:
                          type: string
                        iscsiInterface:
                          type: string
                        lun:
                          format: int32
                          type: integer
                        portals:
                          items:
                            type: string
                          type: array
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        targetPortal:
                          type: string
                      required:
                      - iqn
                      - lun
                      - targetPortal
                      type: object
                    name:
                      type: string
                    nfs:
                      properties:
                        path:
                          type: string
                        readOnly:
                          type: boolean
                        server:
                          type: string
                      required:
                      - path
                      - server
                      type: object
                    persistentVolumeClaim:
                      properties:
                        claimName:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - claimName
                      type: object
                    photonPersistentDisk:
                      properties:
                        fsType:
                          type: string
                        pdID:
                          type: string
                      required:
                      - pdID
                      type: object
                    portworxVolume:
                      properties:
                        fsType:
                          type: string
                        readOnly:
                          type: boolean
                        volumeID:
                          type: string
                      required:
                      - volumeID
                      type: object
                    projected:
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        sources:
                          items:
                            properties:
                              clusterTrustBundle:
                                properties:
                                  labelSelector:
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
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  signerName:
                                    type: string
                                required:
                                - path
                                type: object
                              configMap:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                type: object
                              downwardAPI:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        fieldRef:
                                          properties:
                                            apiVersion:
                                              type: string
                                            fieldPath:
                                              type: string
                                          required:
                                          - fieldPath
                                          type: object
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                        resourceFieldRef:
                                          properties:
                                            containerName:
                                              type: string
                                            divisor:
                                              x-kubernetes-int-or-string: true
                                            resource:
                                              type: string
                                          required:
                                          - resource
                                          type: object
                                      required:
                                      - path
                                      type: object
                                    type: array
                                type: object
                              podCertificate:
                                properties:
                                  certificateChainPath:
                                    type: string
                                  credentialBundlePath:
                                    type: string
                                  keyPath:
                                    type: string
                                  keyType:
                                    type: string
                                  maxExpirationSeconds:
                                    format: int32
                                    type: integer
                                  signerName:
                                    type: string
                                required:
                                - keyType
                                - signerName
                                type: object
                              secret:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                type: object
                              serviceAccountToken:
                                properties:
                                  audience:
                                    type: string
                                  expirationSeconds:
                                    format: int64
                                    type: integer
                                  path:
                                    type: string
                                required:
                                - path
                                type: object
                            type: object
                          type: array
                      type: object
                    quobyte:
                      properties:
                        group:
                          type: string
                        readOnly:
                          type: boolean
                        registry:
                          type: string
                        tenant:
                          type: string
                        user:
                          type: string
                        volume:
                          type: string
                      required:
                      - registry
                      - volume
                      type: object
                    rbd:
                      properties:
                        fsType:
                          type: string
                        image:
                          type: string
                        keyring:
                          type: string
                        monitors:
                          items:
                            type: string
                          type: array
                        pool:
                          type: string
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        user:
                          type: string
                      required:
                      - image
                      - monitors
                      type: object
                    scaleIO:
                      properties:
                        fsType:
                          type: string
                        gateway:
                          type: string
                        protectionDomain:
                          type: string
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        sslEnabled:
                          type: boolean
                        storageMode:
                          type: string
                        storagePool:
                          type: string
                        system:
                          type: string
                        volumeName:
                          type: string
                      required:
                      - gateway
                      - secretRef
                      - system
                      type: object
                    secret:
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        optional:
                          type: boolean
                        secretName:
                          type: string
                      type: object
                    storageos:
                      properties:
                        fsType:
                          type: string
                        readOnly:
                          type: boolean
                        secretRef:
                          properties:
                            name:
                              type: string
                          type: object
                        volumeName:
                          type: string
                        volumeNamespace:
                          type: string
                      type: object
                    vsphereVolume:
                      properties:
                        fsType:
                          type: string
                        storagePolicyID:
                          type: string
                        storagePolicyName:
                          type: string
                        volumePath:
                          type: string
                      required:
                      - volumePath
                      type: object
                  required:
                  - name
                  type: object
                type: array
              affinity:
                description: The pods' affinity. Setting it turns the default spreading off.
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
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
                                matchFields:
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
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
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
                                matchFields:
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
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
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
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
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
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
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
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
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
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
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
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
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
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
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
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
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
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              annotations:
                additionalProperties:
                  type: string
                description: "Deprecated: use `podMetadata.annotations`, which wins."
                type: object
              args:
                description: |-
                  Server arguments, added after the operator's own. A `--maxclients` is taken out and
                  applied when the pod may serve.
                items:
                  type: string
                type: array
              authentication:
                description: How clients prove who they are.
                properties:
                  clientCaCertSecret:
                    description: The Secret key that holds the CA for client certificates. Needs `tlsSecretRef`.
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
                  generatePassword:
                    description: >-
                      Makes a password once, in the Secret `<name>-password`, in place of
                      `passwordFromSecret`.
                    type: boolean
                  passwordFromSecret:
                    description: The Secret key that holds the password.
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
                  passwordOverlap:
                    description: How long the former password works after the Secret has changed, such as `10m`.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                  protectAdminPort:
                    description: |-
                      Makes the admin port need the password, and TLS if there is `tlsSecretRef`. A change of
                      password then replaces the pods. With `generatePassword` it is on, unless it is `false`.
                    type: boolean
                  restrictCommands:
                    description: >-
                      Keeps `CONFIG`, `REPLICAOF` and the other commands that change roles for the
                      admin port.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set either passwordFromSecret or generatePassword
                  optionalOldSelf: true
                  rule: "!(has(self.generatePassword) && self.generatePassword && has(self.passwordFromSecret)) || (oldSelf.hasValue() && has(oldSelf.value().generatePassword) && oldSelf.value().generatePassword && has(oldSelf.value().passwordFromSecret))"
              automountServiceAccountToken:
                description: >-
                  Whether the pods get their service account's token. The operator's scripts need
                  none.
                type: boolean
              backup:
                description: >-
                  Backups to a bucket. They need `snapshot.persistentVolumeClaimSpec`, and
                  restart no pod.
                properties:
                  retention:
                    description: A backup is deleted once it is past either limit. Unset, none is.
                    properties:
                      count:
                        description: How many to keep.
                        format: int32
                        minimum: 1.0
                        type: integer
                      maxAge:
                        description: "How long to keep them, in hours, days or weeks: `12h`, `30d`, `8w`."
                        maxLength: 8
                        type: string
                        x-kubernetes-validations:
                        - message: must be a whole number of hours, days or weeks, such as 12h, 30d or 8w
                          rule: self.matches('^[1-9][0-9]*[hdw]$')
                    type: object
                  schedule:
                    description: When to back up, in UTC, as five cron fields or a name such as `@daily`.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be @hourly, @daily, @weekly, @monthly, or five cron fields such as */5 * *
                        * * (minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-6; ranges ascend)
                      rule: >-
                        self.matches('(?i)^(
                        *(@hourly|@daily|@midnight|@weekly|@monthly|@yearly|@annually|([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?(,([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?)* +([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?(,([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?)*) *)?$')
                  storage:
                    description: Where they go. Many instances can share one path.
                    properties:
                      caSecret:
                        description: The Secret key with the CA of the endpoint's certificate, as PEM.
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
                        description: |-
                          A Secret whose keys become variables, such as `AWS_ACCESS_KEY_ID`. Unset, the pod's identity
                          is used.
                        properties:
                          name:
                            type: string
                        type: object
                      endpoint:
                        description: The store's address, with `http://` or `https://`, if it is not the cloud's own.
                        maxLength: 256
                        type: string
                        x-kubernetes-validations:
                        - message: must begin with https:// or http://, and have no login or query
                          rule: self.matches('^https?://[^@? ]+$')
                      job:
                        description: Options for the pods that talk to the bucket.
                        properties:
                          labels:
                            additionalProperties:
                              type: string
                            description: Their labels, as for a NetworkPolicy or Azure's workload identity.
                            type: object
                          resources:
                            description: Replaces the requests of 100m and 64Mi, and the limit of 256Mi.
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
                            description: Their service account. Unset, it is that of the instance's pods.
                            type: string
                        type: object
                      region:
                        description: The S3 region. Unset, it is `AWS_REGION` or else `us-east-1`.
                        type: string
                      url:
                        description: "`s3://bucket/path`, `gs://bucket/path` or `az://container/path`."
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be s3://bucket/path, gs://bucket/path or az://container/path, with no
                            login or query; a server's address goes in endpoint
                          rule: self.matches('^(s3|gs|az)://[A-Za-z0-9._@-]+(/[^?]*)?$')
                    required:
                    - url
                    type: object
                  testSchedule:
                    description: >-
                      When to load the newest backup into a pod of its own, to prove that it can be
                      restored.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be @hourly, @daily, @weekly, @monthly, or five cron fields such as */5 * *
                        * * (minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-6; ranges ascend)
                      rule: >-
                        self.matches('(?i)^(
                        *(@hourly|@daily|@midnight|@weekly|@monthly|@yearly|@annually|([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?(,([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?)* +([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?(,([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?)*) *)?$')
                required:
                - storage
                type: object
              bootstrap:
                description: |-
                  The data that a new instance starts with. It serves nothing until all of that is loaded.
                  The field is ignored once it has served. It needs `snapshot.persistentVolumeClaimSpec`.
                properties:
                  backup:
                    description: >-
                      A backup. With no field of its own, it is the instance's newest in
                      `spec.backup.storage`.
                    properties:
                      allowFewerKeys:
                        description: >-
                          Accepts fewer keys than were saved, as when the fields of many hashes have
                          expired since.
                        type: boolean
                      before:
                        description: Only one that was begun before this time, such as `2026-03-01T12:00:00Z`.
                        maxLength: 40
                        type: string
                        x-kubernetes-validations:
                        - message: must be a time with its zone, such as 2026-03-01T12:00:00Z
                          rule: timestamp(self) < timestamp('9000-01-01T00:00:00Z')
                      id:
                        description: The backup's id, which is the name of its folder.
                        type: string
                      instance:
                        description: |-
                          Whose backup, as `name` or `namespace/name`. Unset, it is this instance's, or with `storage`
                          that of the only instance there.
                        type: string
                      name:
                        description: A `DragonflyBackup` in this namespace.
                        type: string
                      storage:
                        description: Where to look. Unset, it is `spec.backup.storage`. Nothing is written there.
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
                            x-kubernetes-validations:
                            - message: must begin with https:// or http://, and have no login or query
                              rule: self.matches('^https?://[^@? ]+$')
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
                            x-kubernetes-validations:
                            - message: >-
                                must be s3://bucket/path, gs://bucket/path or az://container/path, with no
                                login or query; a server's address goes in endpoint
                              rule: self.matches('^(s3|gs|az)://[A-Za-z0-9._@-]+(/[^?]*)?$')
                        required:
                        - url
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: name says which backup it is, and where; remove storage, instance, id and before
                      rule: "!has(self.name) || !(has(self.storage) || has(self.instance) || has(self.id) || has(self.before))"
                  rdb:
                    description: An RDB file of Redis, Valkey or Dragonfly, which `url` names.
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
                        x-kubernetes-validations:
                        - message: must begin with https:// or http://, and have no login or query
                          rule: self.matches('^https?://[^@? ]+$')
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
                        x-kubernetes-validations:
                        - message: >-
                            must be s3://bucket/path, gs://bucket/path or az://container/path, with no
                            login or query; a server's address goes in endpoint
                          rule: self.matches('^(s3|gs|az)://[A-Za-z0-9._@-]+(/[^?]*)?$')
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set either backup or rdb, not both
                  rule: "!has(self.backup) || !has(self.rdb)"
              claimRetention:
                description: >-
                  Lets the pods' PVCs go with the instance or in a scale-down. Unset, they are
                  kept.
                properties:
                  whenDeleted:
                    default: Retain
                    description: "`Delete` removes the PVCs along with the instance."
                    enum:
                    - Retain
                    - Delete
                    type: string
                  whenScaled:
                    default: Retain
                    description: "`Delete` removes the PVCs of the pods that a scale-down removes. Scaling to 0 keeps all."
                    enum:
                    - Retain
                    - Delete
                    type: string
                type: object
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  Settings that the server can change while it runs, such as `maxmemory`. They reach every pod
                  with no restart, and win over `args`, which wins over `env`.
                type: object
              connectionSecret:
                description: Keeps a Secret with all that a client needs to connect. `{}` is enough.
                properties:
                  name:
                    description: The Secret's name. Unset, it is the resource's with `-connection` added.
                    type: string
                type: object
              containerSecurityContext:
                description: The server container's security context.
                properties:
                  allowPrivilegeEscalation:
                    type: boolean
                  appArmorProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  capabilities:
                    properties:
                      add:
                        items:
                          type: string
                        type: array
                      drop:
                        items:
                          type: string
                        type: array
                    type: object
                  privileged:
                    type: boolean
                  procMount:
                    type: string
                  readOnlyRootFilesystem:
                    type: boolean
                  runAsGroup:
                    format: int64
                    type: integer
                  runAsNonRoot:
                    type: boolean
                  runAsUser:
                    format: int64
                    type: integer
                  seLinuxOptions:
                    properties:
                      level:
                        type: string
                      role:
                        type: string
                      type:
                        type: string
                      user:
                        type: string
                    type: object
                  seccompProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  windowsOptions:
                    properties:
                      gmsaCredentialSpec:
                        type: string
                      gmsaCredentialSpecName:
                        type: string
                      hostProcess:
                        type: boolean
                      runAsUserName:
                        type: string
                    type: object
                type: object
              customLivenessProbeConfigMap:
                description: A ConfigMap whose `liveness-check.sh` replaces the liveness probe.
                properties:
                  name:
                    type: string
                type: object
              customReadinessProbeConfigMap:
                description: A ConfigMap whose `readiness-check.sh` replaces the readiness probe.
                properties:
                  name:
                    type: string
                type: object
              customStartupProbeConfigMap:
                description: A ConfigMap whose `startup-check.sh` is the startup probe.
                properties:
                  name:
                    type: string
                type: object
              dnsConfig:
                description: More name servers, search domains and options for the pods.
                properties:
                  nameservers:
                    items:
                      type: string
                    type: array
                  options:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                      type: object
                    type: array
                  searches:
                    items:
                      type: string
                    type: array
                type: object
              dnsPolicy:
                description: The pods' DNS policy.
                type: string
                x-kubernetes-validations:
                - message: must be one of ClusterFirst, Default, None
                  rule: self == '' || self in ["ClusterFirst", "Default", "None"]
              enableReplicationReadinessGate:
                description: |-
                  Adds the readiness gate `dragonflydb.io/replication-ready`, which is true on the master
                  and on synced replicas.
                type: boolean
              env:
                description: Variables for the server. `DFLY_maxclients` is treated as `--maxclients` is.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      properties:
                        configMapKeyRef:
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
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        fileKeyRef:
                          properties:
                            key:
                              type: string
                            optional:
                              type: boolean
                            path:
                              type: string
                            volumeName:
                              type: string
                          required:
                          - key
                          - path
                          - volumeName
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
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
                      type: object
                  required:
                  - name
                  type: object
                type: array
              envFrom:
                description: Secrets and ConfigMaps whose keys become variables of the server. `env` wins.
                items:
                  properties:
                    configMapRef:
                      properties:
                        name:
                          type: string
                        optional:
                          type: boolean
                      type: object
                    prefix:
                      type: string
                    secretRef:
                      properties:
                        name:
                          type: string
                        optional:
                          type: boolean
                      type: object
                  type: object
                type: array
              failover:
                description: When a master is given up. A change takes effect at once, and restarts no pod.
                properties:
                  coldStartTimeout:
                    default: 2m
                    description: |-
                      How long a cold start waits for a pod that may hold the best snapshot, and has not begun
                      to load it.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                  handoverDelay:
                    description: |-
                      How long every node may take to apply a change of the Service. In a handover the old master
                      serves its clients for this long, while new connections wait. Unset, it is `1200ms`.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 5s, such as 300ms or 2s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) <= duration('5s')
                  hungTimeout:
                    default: 15s
                    description: |-
                      How long the master may take connections without replying. Keep it above your longest
                      command.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                  lostVolumeTimeout:
                    description: |-
                      Deletes a replica's PVCs once it has been unschedulable for this long because their node no
                      longer exists, so that it starts afresh elsewhere. Unset, a person must do that.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                  selfFence:
                    default: true
                    description: |-
                      Lets a master stop taking writes when it is cut off from the API server, the operator and
                      a replica all at once, because it may have been replaced.
                    type: boolean
                  unreachableTimeout:
                    default: 1500ms
                    description: >-
                      How long new connections to the master may go unanswered, as when its node is
                      dead.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                  unreadyTimeout:
                    default: 5s
                    description: How long a master that replies may be not Ready before it hands over.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                type: object
              headlessService:
                description: Adds a headless Service that lists every pod, Ready or not. `{}` is enough.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  name:
                    description: The Service's name. Unset, it is the instance's with `-headless` added.
                    type: string
                type: object
              hostAliases:
                description: Entries for the pods' `/etc/hosts`.
                items:
                  properties:
                    hostnames:
                      items:
                        type: string
                      type: array
                    ip:
                      type: string
                  required:
                  - ip
                  type: object
                type: array
              hostNetwork:
                description: "Refused if true: the admin port would be open on the node, where no NetworkPolicy applies."
                type: boolean
                x-kubernetes-validations:
                - message: "hostNetwork is not supported: the admin port would be open on the node, where no NetworkPolicy applies, and a pod's successor would have its address. For clients outside the cluster, set serviceSpec.type to NodePort or LoadBalancer"
                  optionalOldSelf: true
                  rule: "!(self) || (oldSelf.hasValue() && oldSelf.value())"
              image:
                description: The server's image. Unset, the operator's `--dragonfly-image` applies.
                type: string
              imagePullPolicy:
                default: Always
                description: "When to pull the image: `Always`, `IfNotPresent` or `Never`."
                type: string
              imagePullSecrets:
                description: Secrets for pulling the images.
                items:
                  properties:
                    name:
                      type: string
                  type: object
                type: array
              initContainers:
                description: Init containers for the pods.
                items:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      items:
                        type: string
                      type: array
                    env:
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                          valueFrom:
                            properties:
                              configMapKeyRef:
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
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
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
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    envFrom:
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            type: object
                        type: object
                      type: array
                    image:
                      type: string
                    imagePullPolicy:
                      type: string
                    lifecycle:
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    name:
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: int32
                            type: integer
                          hostIP:
                            type: string
                          hostPort:
                            format: int32
                            type: integer
                          name:
                            type: string
                          protocol:
                            default: TCP
                            type: string
                        required:
                        - containerPort
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - containerPort
                      - protocol
                      x-kubernetes-list-type: map
                    readinessProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    resizePolicy:
                      items:
                        properties:
                          resourceName:
                            type: string
                          restartPolicy:
                            type: string
                        required:
                        - resourceName
                        - restartPolicy
                        type: object
                      type: array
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
                          type: object
                        requests:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    restartPolicy:
                      type: string
                    restartPolicyRules:
                      items:
                        properties:
                          action:
                            type: string
                          exitCodes:
                            properties:
                              operator:
                                type: string
                              values:
                                items:
                                  format: int32
                                  type: integer
                                type: array
                            required:
                            - operator
                            type: object
                        required:
                        - action
                        type: object
                      type: array
                    securityContext:
                      properties:
                        allowPrivilegeEscalation:
                          type: boolean
                        appArmorProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          properties:
                            add:
                              items:
                                type: string
                              type: array
                            drop:
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          type: boolean
                        procMount:
                          type: string
                        readOnlyRootFilesystem:
                          type: boolean
                        runAsGroup:
                          format: int64
                          type: integer
                        runAsNonRoot:
                          type: boolean
                        runAsUser:
                          format: int64
                          type: integer
                        seLinuxOptions:
                          properties:
                            level:
                              type: string
                            role:
                              type: string
                            type:
                              type: string
                            user:
                              type: string
                          type: object
                        seccompProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          properties:
                            gmsaCredentialSpec:
                              type: string
                            gmsaCredentialSpecName:
                              type: string
                            hostProcess:
                              type: boolean
                            runAsUserName:
                              type: string
                          type: object
                      type: object
                    startupProbe:
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    stdin:
                      type: boolean
                    stdinOnce:
                      type: boolean
                    terminationMessagePath:
                      type: string
                    terminationMessagePolicy:
                      type: string
                    tty:
                      type: boolean
                    volumeDevices:
                      items:
                        properties:
                          devicePath:
                            type: string
                          name:
                            type: string
                        required:
                        - devicePath
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - devicePath
                      x-kubernetes-list-type: map
                    volumeMounts:
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - mountPath
                      x-kubernetes-list-type: map
                    workingDir:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              labels:
                additionalProperties:
                  type: string
                description: "Deprecated: use `podMetadata.labels`, which wins."
                type: object
                x-kubernetes-validations:
                - message: the label role routes the Service and is set by the operator; use another key
                  optionalOldSelf: true
                  rule: "!('role' in self) || (oldSelf.hasValue() && 'role' in oldSelf.value())"
              lifecycle:
                description: "`exec` or `sleep` hooks of the server's container. They run beside the operator's own."
                properties:
                  postStart:
                    properties:
                      exec:
                        properties:
                          command:
                            items:
                              type: string
                            type: array
                        type: object
                      httpGet:
                        properties:
                          host:
                            type: string
                          httpHeaders:
                            items:
                              properties:
                                name:
                                  type: string
                                value:
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            type: string
                          port:
                            x-kubernetes-int-or-string: true
                          scheme:
                            type: string
                        required:
                        - port
                        type: object
                      sleep:
                        properties:
                          seconds:
                            format: int64
                            type: integer
                        required:
                        - seconds
                        type: object
                      tcpSocket:
                        properties:
                          host:
                            type: string
                          port:
                            x-kubernetes-int-or-string: true
                        required:
                        - port
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only exec and sleep can run beside the operator's own hook; use exec with a
                        command
                      optionalOldSelf: true
                      rule: "!(has(self.httpGet) || has(self.tcpSocket)) || (oldSelf.hasValue() && has(oldSelf.value().httpGet) || has(oldSelf.value().tcpSocket))"
                  preStop:
                    properties:
                      exec:
                        properties:
                          command:
                            items:
                              type: string
                            type: array
                        type: object
                      httpGet:
                        properties:
                          host:
                            type: string
                          httpHeaders:
                            items:
                              properties:
                                name:
                                  type: string
                                value:
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            type: string
                          port:
                            x-kubernetes-int-or-string: true
                          scheme:
                            type: string
                        required:
                        - port
                        type: object
                      sleep:
                        properties:
                          seconds:
                            format: int64
                            type: integer
                        required:
                        - seconds
                        type: object
                      tcpSocket:
                        properties:
                          host:
                            type: string
                          port:
                            x-kubernetes-int-or-string: true
                        required:
                        - port
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only exec and sleep can run beside the operator's own hook; use exec with a
                        command
                      optionalOldSelf: true
                      rule: "!(has(self.httpGet) || has(self.tcpSocket)) || (oldSelf.hasValue() && has(oldSelf.value().httpGet) || has(oldSelf.value().tcpSocket))"
                  stopSignal:
                    type: string
                type: object
              memcachedPort:
                description: Also serves the memcached protocol on this port. 0 is off.
                format: int32
                maximum: 65535.0
                minimum: 0.0
                type: integer
              networkPolicy:
                description: Whom else the NetworkPolicy admits.
                properties:
                  clients:
                    description: May reach the client ports.
                    items:
                      properties:
                        ipBlock:
                          properties:
                            cidr:
                              type: string
                            except:
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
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
                        podSelector:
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
                      type: object
                    type: array
                  scrapers:
                    description: >-
                      May reach the admin port, which serves the metrics. Unless it is protected,
                      that is full access.
                    items:
                      properties:
                        ipBlock:
                          properties:
                            cidr:
                              type: string
                            except:
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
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
                        podSelector:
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
                      type: object
                    type: array
                type: object
              networkPolicyEnabled:
                default: true
                description: |-
                  Admits clients from the instance's namespace only, and keeps the admin port for the
                  operator and the instance's own pods.
                type: boolean
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a node must have.
                type: object
              ownedObjectsMetadata:
                description: >-
                  Labels and annotations for the StatefulSet, the Service and the other owned
                  objects.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add.
                    type: object
                type: object
              paused:
                description: >-
                  Stops every change to the instance, failover included. The status is still kept
                  true.
                type: boolean
              pdb:
                description: "The PodDisruptionBudget, `maxUnavailable: 1` unless set. A single-pod instance has none."
                properties:
                  maxUnavailable:
                    description: The number or percentage of pods that may be unready.
                    x-kubernetes-int-or-string: true
                  minAvailable:
                    description: The number or percentage of pods that must stay Ready.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-validations:
                - message: set either minAvailable or maxUnavailable, not both
                  optionalOldSelf: true
                  rule: "!(has(self.minAvailable) && has(self.maxUnavailable)) || (oldSelf.hasValue() && has(oldSelf.value().minAvailable) && has(oldSelf.value().maxUnavailable))"
              podMetadata:
                description: |-
                  Labels and annotations for the pods. `role` is refused, and the selector's labels keep
                  their values.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add.
                    type: object
                    x-kubernetes-validations:
                    - message: the label role routes the Service and is set by the operator; use another key
                      optionalOldSelf: true
                      rule: "!('role' in self) || (oldSelf.hasValue() && 'role' in oldSelf.value())"
                type: object
              podSecurityContext:
                description: "Replaces the pods' default security context, `fsGroup: 999`."
                properties:
                  appArmorProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  fsGroup:
                    format: int64
                    type: integer
                  fsGroupChangePolicy:
                    type: string
                  runAsGroup:
                    format: int64
                    type: integer
                  runAsNonRoot:
                    type: boolean
                  runAsUser:
                    format: int64
                    type: integer
                  seLinuxChangePolicy:
                    type: string
                  seLinuxOptions:
                    properties:
                      level:
                        type: string
                      role:
                        type: string
                      type:
                        type: string
                      user:
                        type: string
                    type: object
                  seccompProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  supplementalGroups:
                    items:
                      format: int64
                      type: integer
                    type: array
                  supplementalGroupsPolicy:
                    type: string
                  sysctls:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  windowsOptions:
                    properties:
                      gmsaCredentialSpec:
                        type: string
                      gmsaCredentialSpecName:
                        type: string
                      hostProcess:
                        type: boolean
                      runAsUserName:
                        type: string
                    type: object
                type: object
              podTemplatePatch:
                description: |-
                  Merged into the pod template last, with lists merged by name. It can add anything that has
                  no field of its own, but not change what the guarantees rest on.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              priorityClassName:
                description: The pods' priority class.
                type: string
              readService:
                description: Adds a Service that leads to the synced replicas. `{}` is enough.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  externalTrafficPolicy:
                    description: "`Cluster`, or `Local`, which keeps the addresses of clients from outside the cluster."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Cluster, Local
                      rule: self == '' || self in ["Cluster", "Local"]
                  internalTrafficPolicy:
                    description: "`Cluster`, or for the read Service `Local`, which serves only clients on a replica's node."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Cluster, Local
                      rule: self == '' || self in ["Cluster", "Local"]
                  ipFamilies:
                    description: "`IPv4`, `IPv6` or both, in order. Kubernetes lets no Service change its first."
                    items:
                      type: string
                    type: array
                  ipFamilyPolicy:
                    description: "`SingleStack`, `PreferDualStack` or `RequireDualStack`. Unset, the Service keeps what it has."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of SingleStack, PreferDualStack, RequireDualStack
                      rule: self == '' || self in ["SingleStack", "PreferDualStack", "RequireDualStack"]
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  loadBalancerClass:
                    description: >-
                      The controller that makes the `LoadBalancer`. It can change only together with
                      `type`.
                    type: string
                  loadBalancerSourceRanges:
                    description: >-
                      The CIDRs that a `LoadBalancer` takes clients from. The NetworkPolicy admits
                      them too.
                    items:
                      type: string
                    type: array
                  name:
                    description: >-
                      The Service's name. Unset, it is the instance's, with `-read` added for the
                      read Service.
                    type: string
                  nodePort:
                    description: The node port for `redis`. Unset, Kubernetes picks one.
                    format: int32
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  trafficDistribution:
                    description: >-
                      Such as `PreferClose`, which keeps reads in the client's zone if a replica is
                      there.
                    type: string
                  type:
                    description: "`ClusterIP` (the default), `NodePort` or `LoadBalancer`."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of ClusterIP, NodePort, LoadBalancer
                      rule: self == '' || self in ["ClusterIP", "NodePort", "LoadBalancer"]
                type: object
              replicaOf:
                description: |-
                  Makes the instance a read-only standby of an outside master. Removing it promotes the
                  instance. An instance that has data of its own refuses it.
                properties:
                  host:
                    description: Its host name or IP address.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[A-Za-z0-9._:-]+$
                    type: string
                  passwordFromSecret:
                    description: >-
                      The Secret key that holds the password. For a Dragonfly master it cannot have
                      white space.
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
                  port:
                    default: 6379
                    description: Its port.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  tls:
                    description: |-
                      Connects with TLS. It needs `spec.tlsSecretRef`, whose certificate the pods show. The master's
                      own is verified only against `spec.authentication.clientCaCertSecret`.
                    type: boolean
                  username:
                    description: The ACL user to log in as. Unset, it is `default`.
                    maxLength: 256
                    pattern: ^[!-~]*$
                    type: string
                required:
                - host
                type: object
              replicas:
                default: 1
                description: The number of pods, the master included. At most 64.
                format: int32
                maximum: 64.0
                minimum: 0.0
                type: integer
              resources:
                description: |-
                  The server's requests and limits, from which `maxmemory` and the threads are derived. More
                  memory or CPU needs no restart where the cluster can resize pods.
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
              rollout:
                description: How outdated pods are replaced.
                properties:
                  maxUnavailable:
                    default: 1
                    description: |-
                      How many replicas go at a time. Several go only if they are in one zone, and if another
                      replica stays.
                    format: int32
                    minimum: 1.0
                    type: integer
                  paused:
                    default: false
                    description: Replaces no more pods until it is unset. Failover goes on.
                    type: boolean
                type: object
              runtimeClassName:
                description: The pods' runtime class.
                type: string
              schedulerName:
                description: The scheduler that places the pods.
                type: string
              serviceAccountName:
                description: The pods' service account.
                type: string
              serviceSpec:
                description: The Service that leads to the master.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  externalTrafficPolicy:
                    description: "`Cluster`, or `Local`, which keeps the addresses of clients from outside the cluster."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Cluster, Local
                      rule: self == '' || self in ["Cluster", "Local"]
                  internalTrafficPolicy:
                    description: "`Cluster`, or for the read Service `Local`, which serves only clients on a replica's node."
                    type: string
                    x-kubernetes-validations:
                    - message: Local would refuse every client that is not on the master's node; use Cluster
                      optionalOldSelf: true
                      rule: "!(self == 'Local') || (oldSelf.hasValue() && oldSelf.value() == 'Local')"
                    - message: must be one of Cluster, Local
                      rule: self == '' || self in ["Cluster", "Local"]
                  ipFamilies:
                    description: "`IPv4`, `IPv6` or both, in order. Kubernetes lets no Service change its first."
                    items:
                      type: string
                    type: array
                  ipFamilyPolicy:
                    description: "`SingleStack`, `PreferDualStack` or `RequireDualStack`. Unset, the Service keeps what it has."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of SingleStack, PreferDualStack, RequireDualStack
                      rule: self == '' || self in ["SingleStack", "PreferDualStack", "RequireDualStack"]
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Service. They win over `ownedObjectsMetadata`.
                    type: object
                  loadBalancerClass:
                    description: >-
                      The controller that makes the `LoadBalancer`. It can change only together with
                      `type`.
                    type: string
                  loadBalancerSourceRanges:
                    description: >-
                      The CIDRs that a `LoadBalancer` takes clients from. The NetworkPolicy admits
                      them too.
                    items:
                      type: string
                    type: array
                  name:
                    description: >-
                      The Service's name. Unset, it is the instance's, with `-read` added for the
                      read Service.
                    type: string
                  nodePort:
                    description: The node port for `redis`. Unset, Kubernetes picks one.
                    format: int32
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  trafficDistribution:
                    description: >-
                      Such as `PreferClose`, which keeps reads in the client's zone if a replica is
                      there.
                    type: string
                  type:
                    description: "`ClusterIP` (the default), `NodePort` or `LoadBalancer`."
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of ClusterIP, NodePort, LoadBalancer
                      rule: self == '' || self in ["ClusterIP", "NodePort", "LoadBalancer"]
                type: object
              shardOf:
                description: >-
                  Set by the operator on the shards of a `DragonflyCluster`. It turns cluster
                  mode on.
                properties:
                  cluster:
                    description: The `DragonflyCluster`, in this namespace.
                    maxLength: 63
                    minLength: 1
                    type: string
                  number:
                    description: Its place in the slot map.
                    format: int32
                    maximum: 63.0
                    minimum: 0.0
                    type: integer
                required:
                - cluster
                - number
                type: object
              skipFSGroup:
                description: "Leaves `fsGroup: 999` out, for platforms that assign their own IDs."
                type: boolean
              snapshot:
                description: Where and when snapshots are saved.
                properties:
                  cron:
                    description: >-
                      When to save, as five cron fields or a name such as `@hourly`. Needs a PVC or
                      `dir`.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be @hourly, @daily, @weekly, @monthly, or five cron fields such as */5 * *
                        * * (minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-6; ranges ascend)
                      optionalOldSelf: true
                      rule: >-
                        (oldSelf.hasValue() && oldSelf.value() == self) || self.matches('(?i)^(
                        *(@hourly|@daily|@midnight|@weekly|@monthly|@yearly|@annually|([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?(,([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?)* +([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?(,([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?)(/0*[1-9][0-9]*)?)* +([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?(,([*?]|(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0?[0-6]|SUN|MON|TUE|WED|THU|FRI|SAT))?)(/0*[1-9][0-9]*)?)*) *)?$')
                  dir:
                    description: |-
                      The folder, or an `s3://` path. A PVC is mounted here. Unset, it is
                      `/dragonfly/snapshots`.
                    type: string
                  enableOnMasterOnly:
                    description: Runs `cron` on the master alone.
                    type: boolean
                  enableOnReplicasOnly:
                    description: |-
                      Runs `cron` on the replicas, and on the master only while none is in sync. Needs
                      `persistentVolumeClaimSpec`.
                    type: boolean
                  existingPersistentVolumeClaimName:
                    description: One PVC that all pods mount, in place of `persistentVolumeClaimSpec`.
                    type: string
                  keep:
                    description: >-
                      How many snapshots to keep in a folder. Unset, old ones go when the next would
                      not fit.
                    format: int32
                    minimum: 1.0
                    type: integer
                  persistentVolumeClaimSpec:
                    description: Gives each pod a PVC of its own, named `df-<pod>`.
                    properties:
                      accessModes:
                        items:
                          type: string
                        type: array
                      dataSource:
                        properties:
                          apiGroup:
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      dataSourceRef:
                        properties:
                          apiGroup:
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      resources:
                        properties:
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
                      selector:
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
                      storageClassName:
                        type: string
                      volumeAttributesClassName:
                        type: string
                      volumeMode:
                        type: string
                      volumeName:
                        type: string
                    type: object
                  veleroHook:
                    description: Has Velero save a snapshot before it copies a pod's volume. `{}` is enough.
                    properties:
                      timeout:
                        default: 10m
                        description: How long Velero waits for the save.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at least 1s, such as 1500ms, 15s or 1m30s
                          rule: >-
                            self != '' &&
                            self.matches('^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$') && duration(self) >= duration('1s')
                    type: object
                type: object
                x-kubernetes-validations:
                - message: >-
                    set either persistentVolumeClaimSpec or existingPersistentVolumeClaimName, not
                    both
                  optionalOldSelf: true
                  rule: "!(has(self.persistentVolumeClaimSpec) && has(self.existingPersistentVolumeClaimName) && size(self.existingPersistentVolumeClaimName) > 0) || (oldSelf.hasValue() && has(oldSelf.value().persistentVolumeClaimSpec) && has(oldSelf.value().existingPersistentVolumeClaimName) && size(oldSelf.value().existingPersistentVolumeClaimName) > 0)"
                - message: >-
                    cron needs a place to save to; set persistentVolumeClaimSpec,
                    existingPersistentVolumeClaimName or dir
                  optionalOldSelf: true
                  rule: "!(has(self.cron) && size(self.cron) > 0 && !(has(self.persistentVolumeClaimSpec) || has(self.existingPersistentVolumeClaimName) && size(self.existingPersistentVolumeClaimName) > 0 || has(self.dir) && size(self.dir) > 0)) || (oldSelf.hasValue() && has(oldSelf.value().cron) && size(oldSelf.value().cron) > 0 && !(has(oldSelf.value().persistentVolumeClaimSpec) || has(oldSelf.value().existingPersistentVolumeClaimName) && size(oldSelf.value().existingPersistentVolumeClaimName) > 0 || has(oldSelf.value().dir) && size(oldSelf.value().dir) > 0))"
                - message: >-
                    enableOnReplicasOnly needs persistentVolumeClaimSpec, since only the master
                    saves to a shared place, and excludes enableOnMasterOnly
                  rule: "!(has(self.enableOnReplicasOnly) && self.enableOnReplicasOnly) || (has(self.persistentVolumeClaimSpec) && !(has(self.enableOnMasterOnly) && self.enableOnMasterOnly))"
              terminationGracePeriodSeconds:
                description: >-
                  How long a pod has to hand over and save. Unset, it is 600 with `snapshot` and
                  30 without.
                format: int64
                minimum: 15.0
                type: integer
              tiering:
                description: Moves cold values to disk.
                properties:
                  persistentVolumeClaimSpec:
                    description: Gives each pod a PVC for those values, named `tiering-<pod>`.
                    properties:
                      accessModes:
                        items:
                          type: string
                        type: array
                      dataSource:
                        properties:
                          apiGroup:
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      dataSourceRef:
                        properties:
                          apiGroup:
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      resources:
                        properties:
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
                      selector:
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
                      storageClassName:
                        type: string
                      volumeAttributesClassName:
                        type: string
                      volumeMode:
                        type: string
                      volumeName:
                        type: string
                    type: object
                type: object
              tlsSecretRef:
                description: |-
                  A Secret with `tls.crt` and `tls.key`, which turns TLS on for clients. It is always read
                  from the instance's own namespace.
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
              tolerations:
                description: The pods' tolerations.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              topologySpreadConstraints:
                description: Replaces the default, which spreads the pods softly over nodes and zones.
                items:
                  properties:
                    labelSelector:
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
                    matchLabelKeys:
                      items:
                        type: string
                      type: array
                    maxSkew:
                      format: int32
                      type: integer
                    minDomains:
                      format: int32
                      type: integer
                    nodeAffinityPolicy:
                      type: string
                    nodeTaintsPolicy:
                      type: string
                    topologyKey:
                      type: string
                    whenUnsatisfiable:
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - message: >-
                spec.backup needs a volume for each pod, through which the files pass; set
                spec.snapshot.persistentVolumeClaimSpec
              rule: "!has(self.backup) || (has(self.snapshot) && has(self.snapshot.persistentVolumeClaimSpec))"
            - message: >-
                spec.bootstrap needs a volume for each pod, through which the files pass; set
                spec.snapshot.persistentVolumeClaimSpec
              rule: "!has(self.bootstrap) || (has(self.snapshot) && has(self.snapshot.persistentVolumeClaimSpec))"
            - message: set either bootstrap or replicaOf, not both
              rule: "!has(self.bootstrap) || !has(self.replicaOf)"
            - message: spec.bootstrap needs a source; set its backup or rdb
              rule: "!has(self.bootstrap) || has(self.bootstrap.backup) || has(self.bootstrap.rdb)"
          status:
            description: >-
              The observed state of an instance. It can be rebuilt from the servers at any
              time.
            properties:
              adminPortWarning:
                description: "While the admin port needs no password: who can reach it, and how to close it."
                type: string
              backups:
                description: The latest backups, and tests of them.
                properties:
                  last:
                    description: The newest complete backup. Safety backups do not count.
                    properties:
                      id:
                        description: The backup's id.
                        type: string
                      message:
                        description: What came of it.
                        type: string
                      name:
                        description: Its resource's name.
                        type: string
                      time:
                        description: When it ended.
                        format: date-time
                        type: string
                    required:
                    - message
                    - name
                    - time
                    type: object
                  lastFailure:
                    description: The last that failed.
                    properties:
                      id:
                        type: string
                      message:
                        type: string
                      name:
                        type: string
                      time:
                        format: date-time
                        type: string
                    required:
                    - message
                    - name
                    - time
                    type: object
                  lastTest:
                    description: The last test that loaded a backup.
                    properties:
                      id:
                        type: string
                      message:
                        type: string
                      name:
                        type: string
                      time:
                        format: date-time
                        type: string
                    required:
                    - message
                    - name
                    - time
                    type: object
                  lastTestFailure:
                    description: The last test that failed.
                    properties:
                      id:
                        type: string
                      message:
                        type: string
                      name:
                        type: string
                      time:
                        format: date-time
                        type: string
                    required:
                    - message
                    - name
                    - time
                    type: object
                type: object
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
                description: |-
                  `Ready`, `Available`, `SpecApplied`, `UpToDate`, `Protected`, `Configured`, `Secured`,
                  `Sized`, `Snapshots`, `Backups` and `Permitted`.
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
              isRollingUpdate:
                description: Never set. Older releases of the Go operator stored it.
                type: boolean
              lastOomKill:
                description: The last time that a server was killed for exceeding its memory limit.
                properties:
                  pod:
                    description: Its pod.
                    type: string
                  time:
                    description: When it ended.
                    format: date-time
                    type: string
                required:
                - pod
                - time
                type: object
              lastSnapshot:
                description: The newest snapshot that a running pod was seen to save.
                properties:
                  file:
                    description: Its path or URL.
                    type: string
                  pod:
                    description: The pod that saved it.
                    type: string
                  time:
                    description: When it was begun.
                    format: date-time
                    type: string
                required:
                - file
                - pod
                - time
                type: object
              master:
                description: The name of the master's pod.
                type: string
              masterChanges:
                description: The last five changes of master, newest first.
                items:
                  properties:
                    cause:
                      type: string
                    from:
                      type: string
                    time:
                      format: date-time
                      type: string
                    to:
                      type: string
                  required:
                  - cause
                  - time
                  - to
                  type: object
                type: array
              observedGeneration:
                description: The `metadata.generation` that this status describes.
                format: int64
                type: integer
              phase:
                description: |-
                  `ResourcesCreated` until a new instance is first whole, `RollingUpdate` while outdated pods
                  are being replaced, `Ready` while the Service leads to a master, and otherwise `Configuring`.
                  The condition `Ready` also needs every replica.
                type: string
              pods:
                description: Each pod's role and sync state.
                items:
                  properties:
                    behind:
                      description: The users, files and settings that it does not have yet.
                      items:
                        type: string
                      type: array
                    maxmemory:
                      description: The `maxmemory` that its server has, in bytes.
                      format: int64
                      type: integer
                    name:
                      description: The pod's name.
                      type: string
                    role:
                      description: "`master` or `replica`. Absent while the pod is neither."
                      type: string
                    sync:
                      description: |-
                        `Synced` (the master too), `Syncing`, `Disconnected` (it follows the master but has no
                        link), `Detached` (it does not follow the master), `Loading`, `Down` or `Unreachable`.
                      type: string
                    threads:
                      description: How many threads its server has.
                      format: int32
                      type: integer
                  required:
                  - name
                  - sync
                  type: object
                type: array
              readyReplicas:
                description: How many pods are Ready and hold the data, the master included.
                format: int32
                type: integer
              record:
                description: >-
                  The operator's record of who is master. It is written before each change of
                  master.
                properties:
                  behind:
                    description: >-
                      The UIDs of the pods whose copy was falling behind when the master was last
                      seen.
                    items:
                      type: string
                    type: array
                  coldStart:
                    description: Which copy the last cold start chose, and why.
                    properties:
                      basis:
                        description: "Why it won: `NewestSnapshot`, `LastMaster`, `MostKeys`, `OnlyCopy` or `NoData`."
                        enum:
                        - NewestSnapshot
                        - LastMaster
                        - MostKeys
                        - OnlyCopy
                        - NoData
                        type: string
                      keys:
                        description: How many keys it had.
                        format: int64
                        type: integer
                      lastMaster:
                        description: The pod that had been master before.
                        type: string
                      pod:
                        description: The pod that had it.
                        type: string
                      savedAt:
                        description: When its snapshot was begun, in Unix time, if that is known.
                        format: int64
                        type: integer
                    required:
                    - basis
                    - keys
                    - pod
                    type: object
                  epoch:
                    default: 0
                    description: Rises with each change of master, begun or called off.
                    format: int64
                    type: integer
                  handover:
                    description: The successor is promoted only once the master is fenced.
                    type: boolean
                  lineage:
                    description: The `master_replid` of the master, then those of the masters before it.
                    items:
                      type: string
                    type: array
                  master:
                    description: The master's pod.
                    properties:
                      name:
                        description: The pod's name.
                        type: string
                      uid:
                        description: The pod's UID.
                        type: string
                    required:
                    - name
                    - uid
                    type: object
                  passedOver:
                    description: |-
                      The pods that a cold start gave up waiting for. If they turn up with data that may be
                      better, it is not overwritten.
                    items:
                      type: string
                    type: array
                  restore:
                    description: The last restore that began to load.
                    properties:
                      ended:
                        description: That pod has become the master, unless there is an `error`.
                        type: boolean
                      error:
                        description: Why it failed.
                        type: string
                      pod:
                        default: ""
                        description: >-
                          The pod that loads. Until the restore has ended, it is no copy of the
                          instance's data.
                        type: string
                      uid:
                        default: ""
                        description: That of the `DragonflyRestore`.
                        type: string
                    type: object
                  siblings:
                    description: >-
                      The UIDs of the replicas that may follow the successor before it is recorded as
                      the master.
                    items:
                      type: string
                    type: array
                  standby:
                    description: The pods' data is a copy of an outside master's.
                    type: boolean
                  successor:
                    description: The pod that is being promoted.
                    properties:
                      name:
                        description: The pod's name.
                        type: string
                      uid:
                        description: The pod's UID.
                        type: string
                    required:
                    - name
                    - uid
                    type: object
                  switchover:
                    description: The last `dragonflydb.io/switchover` request that was dealt with.
                    properties:
                      done:
                        description: False if it was refused, or failed. An event says why.
                        type: boolean
                      request:
                        description: The annotation's value.
                        type: string
                    required:
                    - done
                    - request
                    type: object
                type: object
              replicas:
                description: How many pods there are.
                format: int32
                type: integer
              selector:
                description: The pods' label selector, for autoscalers.
                type: string
              snapshotRequest:
                description: The last `dragonflydb.io/snapshot` request that was dealt with.
                properties:
                  done:
                    description: False if it was refused, or failed. An event says why.
                    type: boolean
                  request:
                    description: The annotation's value.
                    type: string
                required:
                - done
                - request
                type: object
              term:
                description: |-
                  The term of the last operator that took the Lease early and acted on this instance. An
                  operator with a lower one stops.
                format: int64
                type: integer
              updatedReplicas:
                description: >-
                  How many pods were made from the current spec, and since the last requested
                  restart.
                format: int32
                type: integer
            type: object
        title: Dragonfly
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
