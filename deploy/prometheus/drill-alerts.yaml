# Load this beside alerts.yaml where backups are drilled. It spares a cluster of a fleet that has no drill schedule and
# was never drilled. For any other job without a drill it fires for ever.
groups:
  - name: etcd-drills
    rules:
      # Drills on another host are taken to be weekly.
      - alert: EtcdRestoreUnproven
        expr: |-
          time() - max by (job, namespace, cluster, exported_cluster) (etcdplus_drill_last_success_timestamp_seconds)
          > 86400 + max by (job, namespace, cluster, exported_cluster) (
            etcdplus_drill_interval_seconds > 0
            or 7 * 86400 + 0 * (
              etcdplus_drill_last_success_timestamp_seconds > 0
              or etcdplus_drill_last_success_timestamp_seconds unless on (job, instance) etcdplus_fleet_clusters
            )
          )
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.exported_cluster $labels.cluster $labels.job }}{{ with $labels.namespace }} ({{ . }}){{ end }}:
            The proof that a backup of etcd restores is over a day late.
