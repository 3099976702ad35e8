apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: split}
spec:
  crossSlot: {transactions: Split}
