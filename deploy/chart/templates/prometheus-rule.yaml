{{- if include "etcdctl-plus.hasPrometheusRule" . }}
{{- $groups := list }}
{{- range $path, $_ := .Files.Glob "alerts/*.yaml" }}
{{- $groups = concat $groups ($.Files.Get $path | fromYaml).groups }}
{{- end }}
{{- /* The ServiceMonitor's labels are known, so each release can watch only its own job, and miss it. */}}
{{- if include "etcdctl-plus.hasServiceMonitor" . }}
{{- $own := printf "${0}{job=%q, namespace=%q}" (include "etcdctl-plus.name" .) .Release.Namespace }}
{{- range $groups }}
{{- range .rules }}
{{- $_ := set . "expr" (regexReplaceAll `etcdplus_\w+` .expr $own) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "etcdctl-plus.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
