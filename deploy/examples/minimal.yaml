# Three shards with one replica each, behind the Service minimal:6379.
# The password is the key `password` of the Secret minimal-auth.
apiVersion: bitspan.dev/v1alpha1
kind: RedisCluster
metadata: {name: minimal}
---
apiVersion: bitspan.dev/v1alpha1
kind: RedisProxy
metadata: {name: minimal}
spec:
  clusterRef: {name: minimal}
