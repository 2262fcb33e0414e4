# Load this beside alerts.yaml where backups are drilled. Without any drill it fires for ever.
groups:
  - name: etcd-drills
    rules:
      - alert: EtcdRestoreUnproven
        expr: time() - max(etcdplus_drill_last_success_timestamp_seconds) > 8 * 86400
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: No etcd backup has been proven to restore for eight days.
