apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: queues}
spec:
  crossSlot:
    transactions: Split
