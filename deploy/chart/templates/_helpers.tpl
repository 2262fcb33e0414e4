{{/* A Service's name has no dots. */}}
{{- define "etcdctl-plus.name" -}}
{{ .Values.fullnameOverride | default .Release.Name | replace "." "-" }}
{{- end }}

{{- define "etcdctl-plus.selector" -}}
app.kubernetes.io/name: etcdctl-plus
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{/* Takes the root, and what differs from the usual name, namespace and labels. */}}
{{- define "etcdctl-plus.metadata" -}}
{{- $labels := include "etcdctl-plus.selector" .root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" .root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" .root.Release.Service -}}
metadata:
  name: {{ .name | default (print (include "etcdctl-plus.name" .root) (.suffix | default "")) | toJson }}
  namespace: {{ .namespace | default .root.Release.Namespace | toJson }}
  labels: {{ merge $labels (.labels | default dict) | toJson }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes the root, an `enabled` value and a kind of the Prometheus operator. Empty for no. */}}
{{- define "etcdctl-plus.wants" -}}
{{- $root := index . 0 }}
{{- $enabled := index . 1 | toString }}
{{- $isKnown := $root.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 2)) }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $isKnown) }}yes{{ end }}
{{- end }}

{{- define "etcdctl-plus.hasServiceMonitor" -}}
{{ include "etcdctl-plus.wants" (list . .Values.serviceMonitor.enabled "ServiceMonitor") }}
{{- end }}

{{- define "etcdctl-plus.hasPrometheusRule" -}}
{{ include "etcdctl-plus.wants" (list . .Values.prometheusRule.enabled "PrometheusRule") }}
{{- end }}
