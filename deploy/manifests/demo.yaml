---
# Source: bitspan/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "demo-nodes"
  namespace: "default"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "demo"
    app.kubernetes.io/component: cluster
spec:
  podSelector:
    matchLabels: {bitspan.dev/cluster: "demo"}
  policyTypes: [Ingress]
  ingress:
    # The nodes, to each other: Redis, the cluster bus and the agent.
    - ports: [{port: 6379}, {port: 16379}, {port: 9122}]
      from:
        - podSelector:
            matchLabels: {bitspan.dev/cluster: "demo"}
    # The operator.
    - ports: [{port: 6379}, {port: 9122}, {port: 9123}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: bitspan, app.kubernetes.io/component: operator}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: "bitspan-system"}
    # The proxies.
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {bitspan.dev/client-of: "demo"}

---
# Source: bitspan/templates/resources.yaml
apiVersion: bitspan.dev/v1alpha1
kind: RedisCluster
metadata:
  name: "demo"
  namespace: "default"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "demo"
    app.kubernetes.io/component: cluster
spec:
  image: redis:8.8.0
---
# Source: bitspan/templates/resources.yaml
apiVersion: bitspan.dev/v1alpha1
kind: RedisProxy
metadata:
  name: "demo"
  namespace: "default"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "demo"
    app.kubernetes.io/component: proxy
spec:
  clusterRef:
    name: demo
---
# Source: bitspan/templates/resources.yaml
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata:
  name: "demo"
  namespace: "default"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "demo"
    app.kubernetes.io/component: policy
spec:
  proxyRef:
    name: demo
