# For promtool. In each test, `bad` must fire and every other instance must not.
rule_files: [../../charts/dragonfly-operator/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'dragonfly_operator_leader{pod="a"}', values: 1+0x4 0+0x10}
      - {series: 'dragonfly_operator_leader{pod="b"}', values: 0+0x4 1+0x4 0+0x5}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m}
      - expr: ALERTS
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="DragonflyOperatorDown", alertstate="firing", severity="critical"}'}

  - interval: 1m
    input_series:
      - {series: dragonfly_operator_leader, values: 1+0x60}
      - {series: 'dragonfly_operator_instance_available{name="bad"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_available{name="blink"}', values: 1+0x39 0 1+0x19}
      - {series: 'dragonfly_operator_instance_available{name="standby"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_condition{name="standby", type="Available", reason="Standby"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_ready{name="bad"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_ready{name="rolling"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_condition{name="rolling", type="UpToDate", reason="RollingOut"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_pods_outdated{name="rolling"}', values: 6+0x9 5+0x9 4+0x9 3+0x9 2+0x9}
      - {series: 'dragonfly_operator_instance_pods_outdated{name="bad"}', values: 3 2+0x59}
      - {series: 'dragonfly_operator_instance_pods_outdated{name="blink"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_pods_outdated{name="held"}', values: 2+0x60}
      - {series: 'dragonfly_operator_instance_condition{name="held", type="UpToDate", reason="RolloutPaused"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_condition{name="held", type="SpecApplied", reason="Paused"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_condition{name="bad", type="Snapshots", reason="SaveFailed"}', values: 0+0x60}
      - {series: 'dragonfly_operator_instance_master_change_timestamp_seconds{name="bad", cause="data_lost"}', values: 2000+0x60}
      - {series: 'dragonfly_operator_instance_master_change_timestamp_seconds{name="bad", cause="died"}', values: 2000+0x60}
      - {series: 'dragonfly_operator_instance_master_change_timestamp_seconds{name="blink", cause="died"}', values: 60+0x60}
      - {series: 'dragonfly_operator_instance_master_change_timestamp_seconds{name="rolling", cause="rollout"}', values: 2000+0x60}
      - {series: 'dragonfly_operator_user_ready{name="bad"}', values: 0+0x60}
      - {series: 'dragonfly_operator_user_ready{name="blink"}', values: 1+0x37 0+0x5}
      - {series: 'dragonfly_memory_used_bytes{name="bad"}', values: 95+0x60}
      - {series: 'dragonfly_memory_max_bytes{name="bad"}', values: 100+0x60}
      - {series: 'dragonfly_memory_used_bytes{name="blink"}', values: 85+0x60}
      - {series: 'dragonfly_memory_max_bytes{name="blink"}', values: 100+0x60}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{name="bad", alertname="DragonflyUnavailable"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyDataLost"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyFailedOver"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyDegraded"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyRolloutStuck"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyConditionFalse"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyUserNotReady"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyMemoryHigh"}'}

  - interval: 1m
    input_series:
      - {series: dragonfly_operator_leader, values: 1+0x1700}
      - {series: 'dragonfly_operator_instance_snapshot_schedule_timestamp_seconds{namespace="a", name="bad"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_snapshot_schedule_timestamp_seconds{name="daily"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_snapshot_timestamp_seconds{name="daily"}', values: 0+0x1439 86400+0x260}
      - {series: 'dragonfly_operator_instance_snapshot_timestamp_seconds{name="on-request"}', values: 0+0x1700}
    alert_rule_test:
      - {alertname: DragonflySnapshotOld, eval_time: 25h}
      - alertname: DragonflySnapshotOld
        eval_time: 27h
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, severity: warning}
            exp_annotations: {summary: "Dragonfly a/bad has a snapshot schedule, but no recent snapshot."}

  - interval: 1m
    input_series:
      - {series: 'dragonfly_memory_used_bytes{namespace="a", name="bad"}', values: 99+0x40}
      - {series: 'dragonfly_memory_max_bytes{namespace="a", name="bad"}', values: 100+0x40}
      - {series: 'dragonfly_memory_used_bytes{namespace="a", name="evicts"}', values: 99+0x40}
      - {series: 'dragonfly_memory_max_bytes{namespace="a", name="evicts"}', values: 100+0x40}
      - {series: 'dragonfly_oom_errors_total{namespace="b", name="bad"}', values: 1+3x40}
      - {series: 'dragonfly_evicted_keys_total{namespace="a", name="evicts"}', values: 0+5x40}
      - {series: 'dragonfly_operator_instance_oom_kill_timestamp_seconds{namespace="a", name="bad"}', values: 0+0x40}
    alert_rule_test:
      - alertname: DragonflyMemoryFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, severity: critical}
            exp_annotations: {summary: "Dragonfly a/bad is so full that it refuses writes."}
          - exp_labels: {namespace: b, name: bad, severity: critical}
            exp_annotations: {summary: "Dragonfly b/bad is so full that it refuses writes."}
      - alertname: DragonflyOOMKilled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, severity: warning}
            exp_annotations: {summary: A server of Dragonfly a/bad was killed for exceeding its memory limit.}
      - {alertname: DragonflyOOMKilled, eval_time: 31m}

  - interval: 1m
    input_series:
      - {series: 'dragonfly_operator_instance_condition{namespace="a", name="bad", type="Backups", reason="BackupFailed"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_condition{namespace="a", name="good", type="Backups", reason="BackedUp"}', values: 1+0x1700}
      - {series: 'dragonfly_operator_instance_backup_schedule_timestamp_seconds{namespace="a", name="bad"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_backup_schedule_timestamp_seconds{namespace="a", name="good"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_backup_timestamp_seconds{namespace="a", name="good"}', values: 0+60x1700}
      - {series: 'dragonfly_operator_instance_backup_timestamp_seconds{namespace="a", name="by-hand"}', values: 0+0x1700}
      - {series: 'dragonfly_operator_instance_backup_failure_timestamp_seconds{namespace="a", name="bad", kind="test"}', values: 9+0x1700}
      - {series: 'dragonfly_operator_instance_backup_test_timestamp_seconds{namespace="a", name="bad"}', values: 5+0x1700}
      - {series: 'dragonfly_operator_instance_backup_failure_timestamp_seconds{namespace="a", name="good", kind="test"}', values: 5+0x1700}
      - {series: 'dragonfly_operator_instance_backup_test_timestamp_seconds{namespace="a", name="good"}', values: 9+0x1700}
    alert_rule_test:
      - alertname: DragonflyBackupFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, reason: BackupFailed, severity: warning}
            exp_annotations: {summary: "The backups of Dragonfly a/bad fail: BackupFailed."}
      - {alertname: DragonflyBackupOld, eval_time: 25h11m}
      - alertname: DragonflyBackupOld
        eval_time: 27h11m
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, severity: warning}
            exp_annotations: {summary: "Dragonfly a/bad has a backup schedule, but no recent backup."}
      - alertname: DragonflyBackupTestFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: a, name: bad, severity: warning}
            exp_annotations: {summary: The last test could not restore the backup of Dragonfly a/bad.}

  - interval: 1m
    input_series:
      - {series: dragonfly_operator_leader, values: 1+0x60}
      - {series: 'dragonfly_operator_cluster_condition{name="bad", type="Ready", reason="SlotsContested"}', values: 0+0x60}
      - {series: 'dragonfly_operator_cluster_condition{name="bad", type="Balanced", reason="SlotsContested"}', values: 0+0x60}
      - {series: 'dragonfly_operator_cluster_condition{name="bad", type="Backups", reason="BackupFailed"}', values: 0+0x60}
      - {series: 'dragonfly_operator_cluster_slots_to_move{name="bad"}', values: 100+0x60}
      - {series: 'dragonfly_operator_cluster_condition{name="moving", type="Ready", reason="Resharding"}', values: 0+0x60}
      - {series: 'dragonfly_operator_cluster_condition{name="moving", type="Balanced", reason="Resharding"}', values: 0+0x60}
      - {series: 'dragonfly_operator_cluster_slots_to_move{name="moving"}', values: 6+0x9 5+0x9 4+0x9 3+0x9 2+0x9}
      - {series: 'dragonfly_operator_cluster_condition{name="held", type="Ready", reason="ReshardingPaused"}', values: 0+0x60}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{name="bad", alertname="DragonflyClusterMapUnknown"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyClusterNotReady"}'}
          - {value: 1, labels: '{name="bad", alertname="DragonflyBackupFailing"}'}
