{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "etcdctl-plus.metadata" (merge (dict "root" . "suffix" "-dashboard") .Values.dashboard) }}
data:
  etcdctl-plus.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
