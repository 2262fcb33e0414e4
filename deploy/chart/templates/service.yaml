apiVersion: v1
kind: Service
{{ include "etcdctl-plus.metadata" (dict "root" .) }}
spec:
  selector: {{- include "etcdctl-plus.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
