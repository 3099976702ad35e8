# Takes reads off the primaries. Use it with --policy or with kubectl apply.
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: demo}
spec:
  proxyRef: {name: demo}
  reads:
    from: PreferReplica
    maxLag: 1s
  rules:
    # These must show another proxy's write at once.
    - match: {keys: ["lock:*", "session:*"]}
      reads: {from: Primary}
