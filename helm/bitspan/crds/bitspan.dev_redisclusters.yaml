---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: redisclusters.bitspan.dev
spec:
  group: bitspan.dev
  names:
    categories:
    - bitspan
    kind: RedisCluster
    listKind: RedisClusterList
    plural: redisclusters
    shortNames:
    - rdc
    singular: rediscluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.shards
      name: Shards
      type: integer
    - jsonPath: .status.readyNodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: RedisCluster is a sharded Redis or Valkey that the operator forms,
          scales, rolls and heals.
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
            default: {}
            description: Spec is the cluster that is wanted.
            properties:
              abandonSlots:
                description: |-
                  AbandonSlots gives up, for good, the data of slots that no node serves. Copy an id from
                  status.unservedSlots: those slots pass to a replica with older data if there is one, and else start empty.
                  An id holds for one outage only, so one that is left here does no harm later.
                items:
                  maxLength: 64
                  type: string
                maxItems: 128
                type: array
                x-kubernetes-list-type: set
              agentImage:
                description: |-
                  AgentImage is the bitspan image that each pod copies its agent from. If it is empty, the cluster keeps
                  the one it started with (status.agentImage), so that upgrading the operator restarts no node.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: must be the name of an image, with no spaces
                  rule: self.matches('^[!-~]*$')
              config:
                additionalProperties:
                  description: 'ConfigValue is the value of one setting: one line
                    of printable ASCII, without the quotes of redis.conf.'
                  maxLength: 1024
                  type: string
                  x-kubernetes-validations:
                  - message: must be one line of printable ASCII
                    rule: self.matches('^[ -~]*$')
                description: |-
                  Config holds redis.conf settings, such as `maxmemory-policy: allkeys-lru`. Those that the server takes
                  live restart nothing; the others roll the pods. Settings for addresses, files, logins, TLS and cluster
                  membership belong to the operator and are refused. A setting named here is put back if a client changes it.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: each key must be the name of one setting, in lower-case
                    letters, digits and hyphens
                  rule: self.all(k, k.matches('^[a-z][a-z0-9-]{0,63}$'))
                - messageExpression: '''the operator owns the setting '' + self.filter(k,
                    k.matches(''^(include|loadmodule|rename-command|user|aclfile|requirepass|(master|primary)(auth|user)|(replica|slave)of|bind|bind-source-addr|port|protected-mode|unixsocket.*|daemonize|supervised|pidfile|logfile|dir|dbfilename|append(file|dir)name|shutdown-on-sig.*|(replica|slave)-(announce.*|read-only)|repl-diskless-load|tls-(port|cluster|replication|auth-clients|.*-file|.*-file-pass|ca-cert-dir)|cluster-(enabled|config-file|port|announce-.*|preferred-endpoint-type|allow-replica-migration|require-full-coverage|(replica|slave)-(no-failover|validity-factor)))$''))[0]'
                  rule: self.all(k, !k.matches('^(include|loadmodule|rename-command|user|aclfile|requirepass|(master|primary)(auth|user)|(replica|slave)of|bind|bind-source-addr|port|protected-mode|unixsocket.*|daemonize|supervised|pidfile|logfile|dir|dbfilename|append(file|dir)name|shutdown-on-sig.*|(replica|slave)-(announce.*|read-only)|repl-diskless-load|tls-(port|cluster|replication|auth-clients|.*-file|.*-file-pass|ca-cert-dir)|cluster-(enabled|config-file|port|announce-.*|preferred-endpoint-type|allow-replica-migration|require-full-coverage|(replica|slave)-(no-failover|validity-factor)))$'))
              image:
                default: redis:8.8.0
                description: Image is a stock Redis (7.2 or later) or Valkey image.
                  A change rolls the pods, replicas first.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: must be the name of an image, with no spaces
                  rule: self.matches('^[!-~]+$')
              imagePullSecrets:
                description: ImagePullSecrets name the Secrets for pulling both images.
                items:
                  description: |-
                    LocalObjectReference contains enough information to let you locate the
                    referenced object inside the same namespace.
                  properties:
                    name:
                      default: ""
                      description: |-
                        Name of the referent.
                        This field is effectively required, but due to backwards compatibility is
                        allowed to be empty. Instances of this type with an empty value here are
                        almost certainly wrong.
                        More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              paused:
                description: Paused stops the operator from changing anything. Status
                  is still reported, and nodes still fail over.
                type: boolean
              placement:
                description: |-
                  Placement says where pods may run. Within it, each shard is spread over nodes and zones where possible.
                  A change rolls the pods.
                properties:
                  nodeAffinity:
                    description: NodeAffinity is the pods' node affinity.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: |-
                          The scheduler will prefer to schedule pods to nodes that satisfy
                          the affinity expressions specified by this field, but it may choose
                          a node that violates one or more of the expressions. The node that is
                          most preferred is the one with the greatest sum of weights, i.e.
                          for each node that meets all of the scheduling requirements (resource
                          request, requiredDuringScheduling affinity expressions, etc.),
                          compute a sum by iterating through the elements of this field and adding
                          "weight" to the sum if the node matches the corresponding matchExpressions; the
                          node(s) with the highest sum are the most preferred.
                        items:
                          description: |-
                            An empty preferred scheduling term matches all objects with implicit weight 0
                            (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                          properties:
                            preference:
                              description: A node selector term, associated with the
                                corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                                matchFields:
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                              x-kubernetes-map-type: atomic
                            weight:
                              description: Weight associated with matching the corresponding
                                nodeSelectorTerm, in the range 1-100.
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: |-
                          If the affinity requirements specified by this field are not met at
                          scheduling time, the pod will not be scheduled onto the node.
                          If the affinity requirements specified by this field cease to be met
                          at some point during pod execution (e.g. due to an update), the system
                          may or may not try to eventually evict the pod from its node.
                        properties:
                          nodeSelectorTerms:
                            description: Required. A list of node selector terms.
                              The terms are ORed.
                            items:
                              description: |-
                                A null or empty node selector term matches no objects. The requirements of
                                them are ANDed.
                                The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                                matchFields:
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                              x-kubernetes-map-type: atomic
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - nodeSelectorTerms
                        type: object
                        x-kubernetes-map-type: atomic
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector holds labels that a Kubernetes node
                      must have.
                    type: object
                  priorityClassName:
                    description: PriorityClassName is the pods' priority class.
                    type: string
                  tolerations:
                    description: Tolerations are the pods' tolerations.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              replicasPerShard:
                default: 1
                description: ReplicasPerShard is the number of replicas beside each
                  primary. With 0, a shard is down while its pod is.
                format: int32
                maximum: 5
                minimum: 0
                type: integer
              resources:
                description: |-
                  Resources are those of each node. Each field has its own default: requests of 100m of CPU and 256Mi, or the
                  limit if one is given, and a memory limit of 1Gi, or the request if that is higher. A memory limit of 0 means none.
                  maxmemory is 70% of the memory limit, unless config sets it, to at most the limit. A change rolls the pods.
                properties:
                  claims:
                    description: |-
                      Claims lists the names of resources, defined in spec.resourceClaims,
                      that are used by this container.

                      This field depends on the
                      DynamicResourceAllocation feature gate.

                      This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: |-
                            Name must match the name of one entry in pod.spec.resourceClaims of
                            the Pod where this field is used. It makes that resource available
                            inside a container.
                          type: string
                        request:
                          description: |-
                            Request is the name chosen for a request in the referenced claim.
                            If empty, everything from the claim is made available, otherwise
                            only the result of this request.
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
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Limits describes the maximum amount of compute resources allowed.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Requests describes the minimum amount of compute resources required.
                      If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                      otherwise to an implementation-defined value. Requests cannot exceed Limits.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                type: object
              rotationOverlapSeconds:
                default: 600
                description: |-
                  RotationOverlapSeconds is how long a replaced password or certificate authority is still accepted.
                  Pods can take two minutes to see a changed Secret.
                format: int32
                minimum: 1
                type: integer
              shards:
                default: 3
                description: Shards is the number of primaries that share the slots
                  evenly. `kubectl scale` sets it.
                format: int32
                maximum: 128
                minimum: 3
                type: integer
              storage:
                default: {}
                description: Storage is each node's volume.
                properties:
                  ephemeral:
                    default: false
                    description: 'Ephemeral runs without volumes and without AOF:
                      data then lives only in the memory of a shard''s nodes.'
                    type: boolean
                    x-kubernetes-validations:
                    - message: ephemeral cannot be changed
                      rule: self == oldSelf
                  size:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 4Gi
                    description: |-
                      Size is that of each volume. It can grow, where the storage class allows expansion. A size that has not taken
                      effect can be taken back, as far as status.storageSize.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: size must be more than 0
                      rule: quantity(string(self)).isGreaterThan(quantity('0'))
                  storageClassName:
                    description: StorageClassName is the class of the volumes. If
                      absent, it is the default class.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .storageClassName
                  message: storageClassName cannot be changed
                  rule: has(self.storageClassName) == has(oldSelf.storageClassName)
                    && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
              tls:
                description: |-
                  TLS, if present, encrypts client, replication and bus traffic. `tls: {}` has the operator issue and renew
                  the certificates. It cannot be added or removed later.
                properties:
                  secretName:
                    description: |-
                      SecretName names a Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. The certificate
                      must be for `<name>-nodes.<namespace>.svc`, as both server and client. If empty, the operator issues one.
                    maxLength: 253
                    type: string
                type: object
              users:
                description: |-
                  Users are ACL users beside `default`, whose password is the key `password` of the Secret `<name>-auth`.
                  An entry named `default` replaces that user's rules, which otherwise allow everything.
                items:
                  description: ClusterUser is one ACL user, the same on every node.
                  properties:
                    name:
                      description: Name is what the user logs in with.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: 'must start with a letter or a digit, and hold only
                          those and _ . @ : -'
                        rule: self.matches('^[A-Za-z0-9][A-Za-z0-9_.@:-]*$')
                      - message: names that start with bitspan- belong to the operator
                        rule: '!self.startsWith(''bitspan-'')'
                    passwordSecretRef:
                      description: PasswordSecretRef is where the password is. After
                        a change, the old one works for rotationOverlapSeconds.
                      properties:
                        key:
                          default: password
                          description: Key is the key that holds the password.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: Name is the Secret's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    rules:
                      description: |-
                        Rules are ACL rules for keys, channels and commands, such as `~active:* +@read +@bitmap`.
                        Every user also gets `+asking +readonly`, which a cluster's clients need.
                      maxLength: 2048
                      type: string
                      x-kubernetes-validations:
                      - message: must be one line of printable ASCII, and not empty
                        rule: self.matches('^[ -~]+$')
                      - message: 'rules cannot hold passwords, on, off or reset: the
                          password comes from a Secret'
                        rule: '!self.matches(''(?i)(^| )([<>#!]|(on|off|nopass|resetpass|reset)(
                          |$))'')'
                  required:
                  - name
                  - rules
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .passwordSecretRef
                    message: each user needs a passwordSecretRef, except default,
                      whose password is in the Secret <name>-auth
                    rule: has(self.passwordSecretRef) != (self.name == 'default')
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-validations:
            - fieldPath: .tls
              message: 'tls cannot be turned on or off in a running cluster: its nodes
                would no longer hear each other'
              rule: has(self.tls) == has(oldSelf.tls)
          status:
            description: Status is the cluster as last observed.
            properties:
              agentImage:
                description: AgentImage is the image that the pods' agent comes from.
                type: string
              atomicMigrationRefused:
                description: |-
                  AtomicMigrationRefused is the error of a server that will not move slots atomically. Until the slots are even,
                  they move the legacy way.
                type: string
              conditions:
                description: |-
                  Conditions are Available (every slot is served), Ready (the cluster matches its spec and is healthy),
                  Progressing (the operator is at work), Degraded (it needs a person) and VolumeNearlyFull (one is 85% used).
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
              formed:
                description: Formed is true once every slot has had an owner. From
                  then on, a slot without one counts as lost.
                type: boolean
              move:
                description: Move is the move of slots that is under way.
                properties:
                  from:
                    description: From is the shard that gives the slots.
                    format: int32
                    type: integer
                  method:
                    description: Method is Atomic where both servers have atomic slot
                      migration and allow it, and else Legacy.
                    type: string
                  remaining:
                    description: Remaining is the number of slots still to move in
                      all, with this batch.
                    format: int32
                    type: integer
                  slots:
                    description: Slots are the ranges in this batch.
                    type: string
                  to:
                    description: To is the shard that takes them.
                    format: int32
                    type: integer
                required:
                - from
                - method
                - remaining
                - slots
                - to
                type: object
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              readyNodes:
                description: ReadyNodes counts the healthy nodes and all nodes, such
                  as 5/6.
                type: string
              selector:
                description: Selector matches the cluster's pods.
                type: string
              shards:
                description: Shards is the number of shards that serve slots.
                format: int32
                type: integer
              storageSize:
                anyOf:
                - type: integer
                - type: string
                description: StorageSize is the size that has taken effect on every
                  volume. It is absent while a pod has none.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              topology:
                description: Topology describes each shard.
                items:
                  description: ShardStatus describes one shard.
                  properties:
                    emptiedAt:
                      description: 'EmptiedAt is when the shard last lost its keys:
                        its primary restarted, and no file and no replica had them.'
                      format: date-time
                      type: string
                    primary:
                      description: Primary is the shard's primary, if it has one.
                      properties:
                        id:
                          description: ID is the node's ID in the cluster.
                          type: string
                        pod:
                          description: Pod is the pod's name.
                          type: string
                        zone:
                          description: Zone is that of the Kubernetes node under the
                            pod.
                          type: string
                      required:
                      - id
                      - pod
                      type: object
                    replicas:
                      description: Replicas are the nodes that follow the primary.
                      items:
                        description: ReplicaStatus describes one replica.
                        properties:
                          id:
                            description: ID is the node's ID in the cluster.
                            type: string
                          lagSeconds:
                            description: LagSeconds is how long its acknowledgement,
                              which is due each second, is overdue at the primary.
                            format: int32
                            type: integer
                          pod:
                            description: Pod is the pod's name.
                            type: string
                          synced:
                            description: Synced is true while the replica has a whole
                              copy and follows its primary.
                            type: boolean
                          zone:
                            description: Zone is that of the Kubernetes node under
                              the pod.
                            type: string
                        required:
                        - id
                        - lagSeconds
                        - pod
                        - synced
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    shard:
                      description: Shard is the shard's number.
                      format: int32
                      type: integer
                    slotCount:
                      description: SlotCount is the number of those slots.
                      format: int32
                      type: integer
                    slots:
                      description: Slots are the ranges that it serves, such as 0-99,200.
                      type: string
                  required:
                  - shard
                  - slotCount
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - shard
                x-kubernetes-list-type: map
              unservedSlots:
                description: UnservedSlots lists the slots that no running node serves.
                items:
                  description: UnservedSlots are the slots of one primary that is
                    not running.
                  properties:
                    id:
                      description: ID is what to put in spec.abandonSlots to give
                        this data up.
                      type: string
                    lost:
                      description: Lost is true when every pod is running and none
                        has the data. If false, the data may still come back.
                      type: boolean
                    slots:
                      description: Slots are the ranges, such as 0-5460.
                      type: string
                  required:
                  - id
                  - lost
                  - slots
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be at most 40 lower-case letters, digits or
            hyphens, and start with a letter: pods and a Service are named after it'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
        - fieldPath: .spec.storage.size
          message: size cannot shrink below status.storageSize, which the volumes
            have
          rule: '!has(oldSelf.status) || !has(oldSelf.status.storageSize) || !quantity(string(self.spec.storage.size)).isLessThan(quantity(string(oldSelf.spec.storage.size)))
            || !quantity(string(self.spec.storage.size)).isLessThan(quantity(string(oldSelf.status.storageSize)))'
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.shards
        statusReplicasPath: .status.shards
      status: {}
