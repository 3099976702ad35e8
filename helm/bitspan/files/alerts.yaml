# Prometheus rules for bitspan. The chart narrows the three catch-all selectors to its own release.
groups:
  - name: bitspan-proxy
    rules:
      - alert: BitspanCommandsFailing
        expr: sum by (namespace, service, reason) (rate(bitspan_errors_total{service=~".*",reason!="bit_offset"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Proxies keep failing commands ({{ $labels.reason }}). BITSPAN.STATUS shows each shard."
      - alert: BitspanNodesRefuseWrites
        expr: sum by (namespace, service, code) (rate(bitspan_node_errors_total{service=~".*",code=~"MISCONF|OOM|NOREPLICAS"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nodes keep refusing clients' writes with {{ $labels.code }}. MISCONF is usually a full volume, and OOM is maxmemory."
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
      - alert: BitspanProxiesGone
        expr: absent(bitspan_clients{service=~".*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No proxy answers Prometheus."
  - name: bitspan-nodes
    rules:
      - alert: BitspanNodeDown
        expr: redis_up{pod=~".*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The server in {{ $labels.namespace }}/{{ $labels.pod }} does not answer its agent."
      - alert: BitspanMemoryNearlyFull
        expr: redis_memory_used_bytes{pod=~".*"} / (redis_memory_max_bytes > 0) > 0.9 and on (instance) redis_instance_info{maxmemory_policy="noeviction"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is above 90% of maxmemory, at which it refuses writes. Add memory or shards."
      - alert: BitspanVolumeFillingUp
        expr: predict_linear(bitspan_volume_available_bytes{pod=~".*"}[2h], 6 * 3600) < 0 and bitspan_volume_available_bytes / bitspan_volume_size_bytes < 0.4
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At this rate the volume of {{ $labels.namespace }}/{{ $labels.pod }} is full within six hours. Raise storage.size."
      - alert: BitspanPersistenceFailing
        expr: redis_aof_last_write_status{pod=~".*"} == 0 or redis_aof_last_bgrewrite_status{pod=~".*"} == 0 or redis_rdb_last_bgsave_status{pod=~".*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot write its files. Its log says why."
      - alert: BitspanReplicationDown
        expr: redis_master_link_up{pod=~".*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.namespace }}/{{ $labels.pod }} is not synced with its primary."
      - alert: BitspanReplicaLagging
        expr: redis_connected_slave_lag_seconds{pod=~".*",slave_state="online"} > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica of {{ $labels.namespace }}/{{ $labels.pod }} at {{ $labels.slave_ip }} is more than 10 seconds behind."
  - name: bitspan-resources
    rules:
      - alert: BitspanOperatorGone
        expr: absent(bitspan_resource_condition{name=~".*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No operator answers Prometheus. Nothing is healed or backed up, and the alerts on resources are blind."
      - alert: BitspanBackupFailed
        expr: max by (resource_namespace, name) (bitspan_backup_failed{name=~".*"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last backup of RedisCluster {{ $labels.resource_namespace }}/{{ $labels.name }} has failed. kubectl get redisbackups -o wide says why."
      - alert: BitspanBackupOverdue
        expr: time() - max by (resource_namespace, name) (bitspan_backup_due_timestamp_seconds{name=~".*"}) > 2 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A backup of RedisCluster {{ $labels.resource_namespace }}/{{ $labels.name }} was due over two hours ago, and none is complete."
      - alert: BitspanUnavailable
        expr: max by (kind, resource_namespace, name) (bitspan_resource_condition{name=~".*",condition="Available"}) == 0 unless on (resource_namespace, name) bitspan_resource_condition{name=~".*",condition="Stopped"}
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
        expr: max by (kind, resource_namespace, name, condition) (bitspan_resource_condition{name=~".*",condition=~"Ready|Applied"}) == 0 unless on (resource_namespace, name) bitspan_resource_condition{name=~".*",condition="Stopped"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} has not been {{ $labels.condition }} for an hour."
