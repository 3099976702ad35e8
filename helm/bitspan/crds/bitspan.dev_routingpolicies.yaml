---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: routingpolicies.bitspan.dev
spec:
  group: bitspan.dev
  names:
    categories:
    - bitspan
    kind: RoutingPolicy
    listKind: RoutingPolicyList
    plural: routingpolicies
    shortNames:
    - rpol
    singular: routingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.proxyRef.name
      name: Proxy
      type: string
    - jsonPath: .status.reads
      name: Reads
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .status.appliedProxies
      name: Proxies
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Applied")].message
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
          RoutingPolicy says how the proxies of one RedisProxy route and limit commands. A change takes effect with no
          restart, and deleting it restores the defaults. The same document serves as `bitspan proxy --policy FILE`.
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
            description: Spec is the policy, and whom it is for.
            properties:
              crossSlot:
                description: CrossSlot says what becomes of commands whose keys are
                  in several slots.
                properties:
                  transactions:
                    description: |-
                      Transactions covers writes to several slots. Atomic (the default) has each
                      take effect at one instant. Split, for caches, runs MSET, DEL, UNLINK,
                      MSETEX without NX or XX, and a MULTI of independent commands without WATCH
                      slot by slot, which is faster and not atomic. Refuse gives an error for a
                      MULTI, a script, RENAME, MSETNX and the like, before any write; but a script
                      that reaches a second slot only as it runs keeps its earlier writes.
                    enum:
                    - Atomic
                    - Split
                    - Refuse
                    type: string
                type: object
              limits:
                description: Limits refuses commands that would harm a shard.
                properties:
                  maxBitOffset:
                    description: |-
                      MaxBitOffset is the highest bit that SETBIT and BITFIELD may write. One
                      write at offset 1000000000 allocates 119 MiB. The default is Redis's own
                      limit, 4294967295.
                    format: int64
                    maximum: 4294967295
                    minimum: 0
                    type: integer
                type: object
              proxyRef:
                description: 'ProxyRef names the RedisProxy. A RedisProxy has one
                  policy: it keeps the one it has, and others are not accepted.'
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
              reads:
                description: Reads says which nodes serve read-only commands.
                properties:
                  from:
                    description: |-
                      From is Primary (the default); PreferReplica (a fresh replica, else the
                      primary); Replica (a fresh replica, else a short wait and an error); or
                      Nearest (the proxy's own zone first, primary or fresh replica). A replica
                      is fresh for a key if it is within maxLag and has this proxy's last write
                      of that key.
                    enum:
                    - Primary
                    - PreferReplica
                    - Replica
                    - Nearest
                    type: string
                  maxLag:
                    description: |-
                      MaxLag is how far behind its primary a replica may be and still serve
                      reads, such as 250ms or 5s. The default is 1s, and the least is 50ms.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: maxLag must be a duration of at least 50ms, such as
                        250ms or 5s
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                        >= duration('50ms')
                type: object
              rules:
                description: |-
                  Rules override the settings above for some keys, commands or users. For
                  each setting, the first matching rule that sets it wins. Where a command
                  has several keys, the most cautious of their settings applies.
                items:
                  description: Rule overrides settings for the commands that it matches.
                  properties:
                    crossSlot:
                      description: CrossSlot says what becomes of matching commands
                        over several slots.
                      properties:
                        transactions:
                          description: |-
                            Transactions covers writes to several slots. Atomic (the default) has each
                            take effect at one instant. Split, for caches, runs MSET, DEL, UNLINK,
                            MSETEX without NX or XX, and a MULTI of independent commands without WATCH
                            slot by slot, which is faster and not atomic. Refuse gives an error for a
                            MULTI, a script, RENAME, MSETNX and the like, before any write; but a script
                            that reaches a second slot only as it runs keeps its earlier writes.
                          enum:
                          - Atomic
                          - Split
                          - Refuse
                          type: string
                      type: object
                    limits:
                      description: Limits sets the limits of the matching commands.
                      properties:
                        maxBitOffset:
                          description: |-
                            MaxBitOffset is the highest bit that SETBIT and BITFIELD may write. One
                            write at offset 1000000000 allocates 119 MiB. The default is Redis's own
                            limit, 4294967295.
                          format: int64
                          maximum: 4294967295
                          minimum: 0
                          type: integer
                      type: object
                    match:
                      description: Match selects the commands that the rule covers.
                      minProperties: 1
                      properties:
                        commands:
                          description: |-
                            Commands are names in any case, such as BITCOUNT. OBJECT covers all its
                            subcommands, and OBJECT|ENCODING only that one.
                          items:
                            pattern: ^[A-Za-z0-9_.:-]+(\|[A-Za-z0-9_.:-]+)?$
                            type: string
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        keys:
                          description: Keys are patterns as for Redis's KEYS, with
                            *, ?, [a-z], [^a-z] and \.
                          items:
                            pattern: (?s)^([^\[\\]|\\.|\[([^\]\\]|\\.)*\])*\\?$
                            type: string
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        users:
                          description: Users are ACL user names. A client that has
                            not logged in is "default".
                          items:
                            minLength: 1
                            type: string
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    reads:
                      description: Reads says which nodes serve the matching reads.
                      properties:
                        from:
                          description: |-
                            From is Primary (the default); PreferReplica (a fresh replica, else the
                            primary); Replica (a fresh replica, else a short wait and an error); or
                            Nearest (the proxy's own zone first, primary or fresh replica). A replica
                            is fresh for a key if it is within maxLag and has this proxy's last write
                            of that key.
                          enum:
                          - Primary
                          - PreferReplica
                          - Replica
                          - Nearest
                          type: string
                        maxLag:
                          description: |-
                            MaxLag is how far behind its primary a replica may be and still serve
                            reads, such as 250ms or 5s. The default is 1s, and the least is 50ms.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: maxLag must be a duration of at least 50ms, such
                              as 250ms or 5s
                            rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$')
                              && duration(self) >= duration('50ms')
                      type: object
                  required:
                  - match
                  type: object
                  x-kubernetes-validations:
                  - message: a rule must set something under reads, crossSlot or limits
                    rule: (has(self.reads) && (has(self.reads.from) || has(self.reads.maxLag)))
                      || (has(self.crossSlot) && has(self.crossSlot.transactions))
                      || (has(self.limits) && has(self.limits.maxBitOffset))
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
            required:
            - proxyRef
            type: object
          status:
            description: Status says how far the policy is in force.
            properties:
              appliedProxies:
                description: AppliedProxies is the number of them that hold this generation.
                format: int32
                type: integer
              conditions:
                description: |-
                  Conditions are Accepted (the policy is valid, and is the one policy of its RedisProxy) and Applied (every
                  running proxy holds this generation).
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
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              proxies:
                description: Proxies is the number of running proxies.
                format: int32
                type: integer
              reads:
                description: Reads is spec.reads.from, or its default. Rules may override
                  it.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
