{{- if include "etcdctl-plus.hasServiceMonitor" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "etcdctl-plus.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "etcdctl-plus.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      # The job's label `cluster` wins over one that Prometheus gives to its targets.
      honorLabels: true
{{- end }}
