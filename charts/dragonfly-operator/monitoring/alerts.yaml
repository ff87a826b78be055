# Each alert has an entry of its name in docs/runbook.md. The chart adds the link.
groups:
  - name: dragonfly
    rules:
      - alert: DragonflyOperatorDown
        expr: absent(dragonfly_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Dragonfly operator leads, so nothing fails over.
          # The operator may be what serves the runbook.
          description: Masters serve on. Find its pods with kubectl get pods -A -l control-plane=controller-manager, and read their log.
      - alert: DragonflyUnavailable
        expr: |
          max by (namespace, name) (dragonfly_operator_instance_available) == 0
          unless on (namespace, name) dragonfly_operator_instance_condition{reason=~"Standby|ScaledToZero"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} serves no writes.
      - alert: DragonflyDataLost
        expr: time() - max by (namespace, name) (dragonfly_operator_instance_master_change_timestamp_seconds{cause="data_lost"}) < 1800
        labels: {severity: critical}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} lost every copy of its data, and serves empty.
      - alert: DragonflyFailedOver
        expr: time() - max by (namespace, name) (dragonfly_operator_instance_master_change_timestamp_seconds{cause=~"died|unreachable|hung|unready"}) < 900
        labels: {severity: info}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} replaced a master that had failed.
      - alert: DragonflyDegraded
        expr: |
          max by (namespace, name) (dragonfly_operator_instance_ready) == 0
          unless on (namespace, name) dragonfly_operator_instance_condition{reason="RollingOut"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} lacks a synced replica.
      - alert: DragonflyRolloutStuck
        expr: |
          max by (namespace, name) (dragonfly_operator_instance_pods_outdated > 0 unless changes(dragonfly_operator_instance_pods_outdated[15m]) > 0)
          unless on (namespace, name) dragonfly_operator_instance_condition{reason="RolloutPaused"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The rollout of Dragonfly {{ $labels.namespace }}/{{ $labels.name }} makes no progress.
      - alert: DragonflyConditionFalse
        expr: max by (namespace, name, type, reason) (dragonfly_operator_instance_condition{type=~"SpecApplied|Configured|Snapshots|Sized", reason!="Paused"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Dragonfly {{ $labels.namespace }}/{{ $labels.name }} is not {{ $labels.type }}: {{ $labels.reason }}."
      - alert: DragonflySnapshotOld
        # The chart puts prometheusRule.snapshotMaxAgeSeconds in place of the number.
        expr: |
          time() - max by (namespace, name) (
            dragonfly_operator_instance_snapshot_timestamp_seconds
            or dragonfly_operator_instance_snapshot_schedule_timestamp_seconds
          ) > 93600
          and on (namespace, name) dragonfly_operator_instance_snapshot_schedule_timestamp_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} has a snapshot schedule, but no recent snapshot.
      - alert: DragonflyBackupFailing
        expr: max by (namespace, name, reason) ({__name__=~"dragonfly_operator_(instance|cluster)_condition", type="Backups", reason!="TestFailed"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The backups of Dragonfly {{ $labels.namespace }}/{{ $labels.name }} fail: {{ $labels.reason }}."
      - alert: DragonflyBackupOld
        # The chart puts prometheusRule.backupMaxAgeSeconds in place of the product.
        expr: |
          time() - max by (namespace, name) (
            dragonfly_operator_instance_backup_timestamp_seconds
            or dragonfly_operator_instance_backup_schedule_timestamp_seconds
          ) > 26 * 3600
          and on (namespace, name) dragonfly_operator_instance_backup_schedule_timestamp_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} has a backup schedule, but no recent backup.
      - alert: DragonflyBackupTestFailed
        expr: |
          max by (namespace, name) (dragonfly_operator_instance_backup_failure_timestamp_seconds{kind="test"})
          unless max by (namespace, name) (dragonfly_operator_instance_backup_test_timestamp_seconds)
            >= max by (namespace, name) (dragonfly_operator_instance_backup_failure_timestamp_seconds{kind="test"})
        labels: {severity: warning}
        annotations:
          summary: The last test could not restore the backup of Dragonfly {{ $labels.namespace }}/{{ $labels.name }}.
      - alert: DragonflyClusterMapUnknown
        expr: max by (namespace, name) (dragonfly_operator_cluster_condition{type="Balanced", reason=~"WaitingForShards|SlotsContested|UnsupportedFormat"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: DragonflyCluster {{ $labels.namespace }}/{{ $labels.name }} has no slot map that can be sent.
      - alert: DragonflyClusterNotReady
        expr: |
          max by (namespace, name) (dragonfly_operator_cluster_condition{type="Ready", reason!~"ReshardingPaused|RollingOut"}) == 0
          unless on (namespace, name) changes(dragonfly_operator_cluster_slots_to_move[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: DragonflyCluster {{ $labels.namespace }}/{{ $labels.name }} is not Ready, and no slots move.
      - alert: DragonflyUserNotReady
        expr: max by (namespace, name) (dragonfly_operator_user_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: DragonflyUser {{ $labels.namespace }}/{{ $labels.name }} is not on every pod.
      - alert: DragonflyMemoryHigh
        expr: max by (namespace, name) (dragonfly_memory_used_bytes / dragonfly_memory_max_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} uses over 90% of its maxmemory.
      - alert: DragonflyMemoryFull
        expr: |
          max by (namespace, name) (dragonfly_memory_used_bytes / dragonfly_memory_max_bytes) > 0.98
          unless on (namespace, name) increase(dragonfly_evicted_keys_total[10m]) > 0
          or max by (namespace, name) (increase(dragonfly_oom_errors_total[5m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Dragonfly {{ $labels.namespace }}/{{ $labels.name }} is so full that it refuses writes.
      - alert: DragonflyOOMKilled
        expr: time() - max by (namespace, name) (dragonfly_operator_instance_oom_kill_timestamp_seconds) < 1800
        labels: {severity: warning}
        annotations:
          summary: A server of Dragonfly {{ $labels.namespace }}/{{ $labels.name }} was killed for exceeding its memory limit.
