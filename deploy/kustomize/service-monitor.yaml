apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: etcd-backup
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: etcd-backup}
  endpoints:
    - port: metrics
