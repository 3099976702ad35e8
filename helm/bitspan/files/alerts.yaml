# Prometheus rules for bitspan. The chart narrows the two catch-all selectors to its own release.
groups:
  - name: bitspan-proxy
    rules:
      - alert: BitspanCommandsFailing
        expr: sum by (namespace, service, reason) (rate(bitspan_errors_total{service=~".*",reason!="bit_offset"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Proxies keep failing commands ({{ $labels.reason }}). BITSPAN.STATUS shows each shard."
      - alert: BitspanPlansWaiting
        expr: min_over_time(bitspan_plans_waiting{service=~".*"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Cross-slot commands on {{ $labels.instance }} keep waiting for memory. Raise its limit, or add proxies."
      - alert: BitspanHoldStays
        expr: bitspan_hold_oldest_seconds{service=~".*"} > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps commands back for a transaction that cannot finish. BITSPAN.STATUS shows its slot, and each shard."
      - alert: BitspanReplicaUnusable
        expr: max by (namespace, service, replica) (bitspan_replica_usable{service=~".*"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No proxy can read from the replica {{ $labels.replica }}."
      - alert: BitspanPolicyFileBad
        expr: bitspan_policy_file_bad{service=~".*"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The policy file of {{ $labels.instance }} is bad, and an earlier policy stays in force. Its log says why."
  - name: bitspan-resources
    rules:
      - alert: BitspanUnavailable
        expr: max by (kind, resource_namespace, name) (bitspan_resource_condition{name=~".*",condition="Available"}) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} does not serve every slot. kubectl describe says why."
      - alert: BitspanClusterNeedsAPerson
        expr: max by (resource_namespace, name) (bitspan_resource_condition{name=~".*",condition="Degraded"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The operator cannot go on with RedisCluster {{ $labels.resource_namespace }}/{{ $labels.name }}. kubectl describe says why."
      - alert: BitspanVolumeNearlyFull
        expr: max by (resource_namespace, name) (bitspan_resource_condition{name=~".*",condition="VolumeNearlyFull"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A volume of RedisCluster {{ $labels.resource_namespace }}/{{ $labels.name }} is nearly full. kubectl describe says which."
      - alert: BitspanNotReady
        expr: max by (kind, resource_namespace, name, condition) (bitspan_resource_condition{name=~".*",condition=~"Ready|Applied"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} has not been {{ $labels.condition }} for an hour."
