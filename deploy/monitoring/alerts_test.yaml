# `make test-alerts` runs this with promtool. In each case one thing is wrong and a like one is right, so one alert fires.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bitspan_errors_total{service="a",reason="unavailable"}', values: 0+1x20}
      - {series: 'bitspan_errors_total{service="a",reason="bit_offset"}', values: 0+1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanCommandsFailing",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_node_errors_total{service="a",code="MISCONF"}', values: 0+1x20}
      - {series: 'bitspan_node_errors_total{service="a",code="WRONGTYPE"}', values: 0+1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanNodesRefuseWrites",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_plans_waiting{pod="a"}', values: 1x20}
      - {series: 'bitspan_plans_waiting{pod="b"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanPlansWaiting",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_hold_oldest_seconds{pod="a"}', values: 0+60x20}
      - {series: 'bitspan_hold_oldest_seconds{pod="b"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanHoldStays",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_replica_usable{replica="a"}', values: 0x20}
      - {series: 'bitspan_replica_usable{replica="b",pod="a"}', values: 0x20}
      - {series: 'bitspan_replica_usable{replica="b",pod="b"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanReplicaUnusable",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_policy_file_bad{pod="a"}', values: 1x20}
      - {series: 'bitspan_policy_file_bad{pod="b"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanPolicyFileBad",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_resource_condition{name="a",condition="Available"}', values: 0x20}
      - {series: 'bitspan_resource_condition{name="b",condition="Available"}', values: 0x20}
      - {series: 'bitspan_resource_condition{name="b",condition="Stopped"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanUnavailable",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_resource_condition{name="a",condition="Degraded"}', values: 1x20}
      - {series: 'bitspan_resource_condition{name="b",condition="Degraded"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanClusterNeedsAPerson",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_resource_condition{name="a",condition="Ready"}', values: 0x70}
      - {series: 'bitspan_resource_condition{name="b",condition="Ready"}', values: 1x30 0x40}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanNotReady",alertstate="firing"})', eval_time: 70m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_backup_failed{name="a"}', values: 1x20}
      - {series: 'bitspan_backup_failed{name="b"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanBackupFailed",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_backup_due_timestamp_seconds{name="a"}', values: 60x180}
      - {series: 'bitspan_backup_due_timestamp_seconds{name="b"}', values: 7200x180}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanBackupOverdue",alertstate="firing"})', eval_time: 3h, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'redis_up{pod="a"}', values: 0x20}
      - {series: 'redis_up{pod="b"}', values: 1x17 0x3}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanNodeDown",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'redis_memory_used_bytes{instance="a"}', values: 95x20}
      - {series: 'redis_memory_max_bytes{instance="a"}', values: 100x20}
      - {series: 'redis_instance_info{instance="a",maxmemory_policy="noeviction"}', values: 1x20}
      - {series: 'redis_memory_used_bytes{instance="cache"}', values: 95x20}
      - {series: 'redis_memory_max_bytes{instance="cache"}', values: 100x20}
      - {series: 'redis_instance_info{instance="cache",maxmemory_policy="allkeys-lru"}', values: 1x20}
      - {series: 'redis_memory_used_bytes{instance="unlimited"}', values: 95x20}
      - {series: 'redis_memory_max_bytes{instance="unlimited"}', values: 0x20}
      - {series: 'redis_instance_info{instance="unlimited",maxmemory_policy="noeviction"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanMemoryNearlyFull",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_volume_available_bytes{pod="a"}', values: 400-1x180}
      - {series: 'bitspan_volume_size_bytes{pod="a"}', values: 1000x180}
      - {series: 'bitspan_volume_available_bytes{pod="b"}', values: 220x180}
      - {series: 'bitspan_volume_size_bytes{pod="b"}', values: 1000x180}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanVolumeFillingUp",alertstate="firing"})', eval_time: 3h, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'redis_aof_last_write_status{pod="a"}', values: 0x20}
      - {series: 'redis_aof_last_write_status{pod="b"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanPersistenceFailing",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'redis_master_link_up{pod="a"}', values: 0x20}
      - {series: 'redis_master_link_up{pod="b"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanReplicationDown",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'redis_connected_slave_lag_seconds{pod="a",slave_state="online"}', values: 30x20}
      - {series: 'redis_connected_slave_lag_seconds{pod="b",slave_state="online"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanReplicaLagging",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_clients{service="a"}', values: 1x20}
      - {series: 'bitspan_resource_condition{name="a",condition="Ready"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanProxiesGone",alertstate="firing"})', eval_time: 20m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="BitspanProxiesGone",alertstate="firing"})', eval_time: 40m, exp_samples: [{value: 1}]}
      - {expr: 'count(ALERTS{alertname="BitspanOperatorGone",alertstate="firing"})', eval_time: 20m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="BitspanOperatorGone",alertstate="firing"})', eval_time: 40m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'bitspan_resource_condition{name="a",condition="VolumeNearlyFull"}', values: 1x20}
      - {series: 'bitspan_resource_condition{name="b",condition="VolumeNearlyFull"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BitspanVolumeNearlyFull",alertstate="firing"})', eval_time: 20m, exp_samples: [{value: 1}]}
