# Scales the proxies of the RedisProxy demo with their CPU.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: demo-proxy}
spec:
  scaleTargetRef: {apiVersion: bitspan.dev/v1alpha1, kind: RedisProxy, name: demo}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}
