# The image with the operator, the proxy and the agent. `make image` and `make push` build it.
image:
  repository: bitspan
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, in each namespace that has a RedisCluster or a RedisProxy.
  pullSecrets: []

operator:
  enabled: true
  # Serve every namespace that has no operator of its own, not only the release's.
  # Only one release can do so.
  allNamespaces: false
  replicas: 1
  logLevel: info
  # The DNS domain of Kubernetes, for the proxies' certificate. If empty, the one that the operator's pod searches.
  clusterDomain: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # It may also have a securityContext, which replaces the user and group 65532. So {} leaves them to OpenShift.
  pod: {labels: {}, annotations: {}}

# Apart from `enabled`, each of the next three is the spec of a resource that is named after the release.
# `kubectl explain rediscluster.spec` lists the fields. Leave out those that you set with kubectl.

# The RedisCluster. Turning it off turns off the other two as well, unless the proxy has a clusterRef or external.
cluster:
  enabled: true
  image: redis:8.8.0
  # shards: 3
  # replicasPerShard: 1
  # storage: {size: 4Gi}
  # resources: {limits: {memory: 1Gi}}
  # config: {maxmemory-policy: noeviction}
  # pod: {labels: {}, annotations: {}, securityContext: {}, serviceAccountName: "", affinity: {}, containers: []}
  # stopped: false
  # backup:
  #   schedule: "0 3 * * *"
  #   keep: 7
  #   destination: {url: s3://bucket/path, endpoint: https://s3.example.com, credentialsSecretRef: {name: bucket}}
  # restore:
  #   from: {url: s3://bucket/path/NAMESPACE/NAME/TIME-ID, endpoint: https://s3.example.com, credentialsSecretRef: {name: bucket}}

# The RedisProxy.
proxy:
  enabled: true
  # replicas: 2
  # service: {type: ClusterIP, port: 6379}
  # tls: {secretName: my-certificate}
  # timeout: 8s
  # pod: {labels: {}, annotations: {}, securityContext: {}, containers: []}
  # external: {seeds: [redis.example.com:6379], username: proxy, passwordSecretRef: {name: login}, tls: {}}

# The RoutingPolicy.
policy:
  enabled: true
  # reads: {from: Nearest, maxLag: 1s}
  # crossSlot: {transactions: Refuse}

tls:
  # TLS for clients and among the nodes. The operator issues each certificate that cluster.tls and
  # proxy.tls do not name. Choose this at install: the nodes cannot change later.
  enabled: false

# Lets only the proxies, the operator and the other nodes reach a node.
networkPolicy:
  enabled: true
  # Where the operator runs, if this release has none. If empty, any namespace will do.
  operatorNamespace: ""
  # More NetworkPolicy peers for the nodes' port 6379, such as a client that knows about clusters.
  extraPeers: []

monitoring:
  # The first two need the CRDs of the Prometheus operator. The first also lets any pod read the nodes' metrics.
  serviceMonitor: {enabled: false, interval: 30s}
  alerts: {enabled: false}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: {enabled: false}
  # Put on all three, for Prometheus's selectors.
  labels: {}
