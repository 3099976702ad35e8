# For daily-active and check-in bitmaps. Use it with --policy or with kubectl apply.
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: demo}
spec:
  proxyRef: {name: demo}
  limits:
    # One bit for each of 100 million users: at most 12 MiB for a key.
    maxBitOffset: 99999999
  rules:
    # One bit for each day of a year.
    - match: {keys: ["checkin:*"]}
      limits: {maxBitOffset: 365}
    # A cache needs no atomic MSET or DEL, and they are faster without.
    - match: {keys: ["cache:*"]}
      crossSlot: {transactions: Split}
    # Reports count on replicas, and fail rather than slow down the app.
    - match: {users: [reports], commands: [BITCOUNT, BITPOS, BITSPAN.COUNT, BITSPAN.RETENTION]}
      reads: {from: Replica, maxLag: 30s}
