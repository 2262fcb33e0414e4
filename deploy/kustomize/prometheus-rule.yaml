# The rules of ../prometheus/alerts.yaml, whose comments apply here too.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcd-backup
spec:
  groups:
    - name: etcd-backups
      rules:
        # A job that tells no schedule is taken to be hourly.
        - alert: EtcdBackupTooOld
          expr: |-
            time() - max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_last_success_timestamp_seconds)
            > 2 * max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_last_duration_seconds)
            + 2 * max by (job, namespace, cluster, exported_cluster) (
              etcdplus_backup_interval_seconds > 0 or 3600 + 0 * etcdplus_backup_last_success_timestamp_seconds
            )
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              etcd has had no good backup for two periods of its schedule.
        # A job that knows of no good backup at all fires EtcdBackupTooOld.
        - alert: EtcdLatestNotRestorable
          expr: |-
            max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_latest_is_good) == 0
            and max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_last_success_timestamp_seconds) > 0
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              The latest stored point of etcd cannot be restored, or the store cannot be read.
        - alert: EtcdClusterUnprotected
          expr: max by (job, namespace, cluster, exported_cluster) (etcdplus_cluster_protected) == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              No copy of the backup job finds etcd protected. Its /healthz says why.
        - alert: EtcdBackupMetricsAbsent
          expr: absent(etcdplus_backup_last_success_timestamp_seconds)
          for: 30m
          labels:
            severity: critical
          annotations:
            summary: >-
              No etcd backup job is reporting{{ with $labels.job }} as {{ . }} ({{ $labels.namespace }}){{ end }}.
        # It ends a day after the last report, also for a cluster that was taken out on purpose.
        - alert: EtcdClusterNotReporting
          expr: |-
            group by (job, namespace, cluster, exported_cluster) (
              count_over_time(etcdplus_backup_last_success_timestamp_seconds[1d])
            )
            unless group by (job, namespace, cluster, exported_cluster) (etcdplus_backup_last_success_timestamp_seconds)
          for: 30m
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              No backup job reports on this etcd any more.
        - alert: EtcdBackupFailing
          expr: etcdplus_backup_last_run_succeeded == 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              The etcd backup job on {{ $labels.instance }} keeps failing.
        # Only with --continuous. It fires without delay, since Kubernetes compacts every five minutes, and a compaction
        # that overtakes the job leaves a gap.
        - alert: EtcdChangesLagging
          expr: |-
            min by (job, namespace, cluster, exported_cluster) (
              etcdplus_changes_lag_seconds - etcdplus_changes_flush_interval_seconds or etcdplus_changes_lag_seconds
            ) > 120
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              Writes to etcd are over two minutes late in being stored.
        # Only with --copy-to. The delay covers a takeover by a copy that stood by. Without --continuous the lag includes
        # the time that a full backup takes to arrive, so raise the limit if that is longer.
        - alert: EtcdCopyLagging
          expr: min by (job, namespace, cluster, exported_cluster) (etcdplus_copy_lag_seconds) > 120
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              The second store of etcd's backups is over two minutes behind the first.
        - alert: EtcdCopyIncomplete
          expr: |-
            time() - max by (job, namespace, cluster, exported_cluster) (etcdplus_copy_last_success_timestamp_seconds)
            > 3600
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              The second store has not been seen to hold every backup of etcd for an hour.
        - alert: EtcdWentBackwards
          expr: max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_revision_went_backwards) == 1
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              etcd was wiped or put back to an older state, and its newest backup lacks what it had before.
        # A time in the future would keep the alerts on age silent.
        - alert: EtcdBackupClockAhead
          expr: |-
            etcdplus_backup_last_success_timestamp_seconds - time() > 300
            or etcdplus_drill_last_success_timestamp_seconds - time() > 300
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              The clock of the etcd backup job on {{ $labels.instance }} is ahead, so the age of its backups is not known.
        # The job prunes after each backup, so on a slow schedule one failure is all that six hours can show.
        - alert: EtcdBackupPruneFailing
          expr: |-
            sum by (job, namespace, cluster, exported_cluster) (increase(etcdplus_prune_failures_total[6h])) > 2
            or sum by (job, namespace, cluster, exported_cluster) (increase(etcdplus_copy_prune_failures_total[6h])) > 2
            or sum by (job, namespace, cluster, exported_cluster) (
              increase(etcdplus_prune_failures_total[6h]) > 0 or increase(etcdplus_copy_prune_failures_total[6h]) > 0
            ) and max by (job, namespace, cluster, exported_cluster) (etcdplus_backup_interval_seconds) > 2 * 3600
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              Old etcd backups are not being deleted, so the store is growing.
        - alert: EtcdDrillFailed
          expr: increase(etcdplus_drill_failures_total[6h]) > 0
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              An etcd backup could not be proven to restore.
        - alert: EtcdCertificateExpiring
          expr: etcdplus_certificate_expiry_timestamp_seconds - time() < 30 * 86400
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
              etcd's {{ $labels.usage }} certificate at {{ $labels.source }} expires within 30 days, or has expired.
