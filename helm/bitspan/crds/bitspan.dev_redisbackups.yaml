---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: redisbackups.bitspan.dev
spec:
  group: bitspan.dev
  names:
    categories:
    - bitspan
    kind: RedisBackup
    listKind: RedisBackupList
    plural: redisbackups
    shortNames:
    - rdb
    singular: redisbackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: State
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RedisBackup asks for one backup of a RedisCluster, to that cluster's spec.backup.destination, and records it.
          Deleting it ends a backup that is under way, and leaves a complete one in the store.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is the backup that is wanted.
            properties:
              clusterRef:
                description: ClusterRef names the RedisCluster to back up.
                properties:
                  name:
                    description: Name is the resource's name.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be the name of a resource: lower-case letters,
                        digits and hyphens, starting with a letter'
                      rule: self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: a RedisBackup cannot be changed; make another
              rule: self == oldSelf
          status:
            description: Status is how far it has come.
            properties:
              attempts:
                description: Attempts counts the tries so far.
                format: int32
                type: integer
              conditions:
                description: Conditions are Complete (the backup is whole in the store)
                  and Failed (it never will be).
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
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
              finishedAt:
                description: FinishedAt is when it was complete, or had failed.
                format: date-time
                type: string
              keys:
                description: Keys is the number of its keys.
                format: int64
                type: integer
              size:
                anyOf:
                - type: integer
                - type: string
                description: Size is that of its files together, rounded up.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              takenAt:
                description: TakenAt is the instant that it shows.
                format: date-time
                type: string
              url:
                description: URL is what to put in a new RedisCluster's spec.restore.from.url.
                  It is set only while the backup is whole.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
