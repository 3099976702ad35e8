# Valkey with TLS throughout, and a user for reports whose reads stay in their zone. First:
#   kubectl create secret generic analytics-reports --from-literal password="$(openssl rand -hex 24)"
apiVersion: bitspan.dev/v1alpha1
kind: RedisCluster
metadata: {name: analytics}
spec:
  image: valkey/valkey:9.1.0
  shards: 6
  replicasPerShard: 2
  storage: {size: 32Gi}
  resources:
    requests: {cpu: "1", memory: 8Gi}
    limits: {memory: 8Gi}
  config:
    slowlog-log-slower-than: "5000"
  users:
    - name: reports
      rules: "~active:* +@read +@connection"
      passwordSecretRef: {name: analytics-reports}
  tls: {}
---
apiVersion: bitspan.dev/v1alpha1
kind: RedisProxy
metadata: {name: analytics}
spec:
  clusterRef: {name: analytics}
  replicas: 3
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
  service: {trafficDistribution: PreferClose}
  tls: {}
---
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: analytics}
spec:
  proxyRef: {name: analytics}
  limits: {maxBitOffset: 100000000}
  rules:
    - match: {keys: ["active:*"], users: [reports]}
      reads: {from: Nearest, maxLag: 5s}
