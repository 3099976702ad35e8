# Keeps reads in the proxy's zone. Use it with --policy or with kubectl apply.
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: demo}
spec:
  proxyRef: {name: demo}
  reads:
    from: Nearest
    maxLag: 500ms
