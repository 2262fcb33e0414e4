{{- /* Not in the schema, so that the message is plain, and `helm lint` passes without values. */}}
{{- if not (or .Values.clusters .Values.existingSecrets) }}
{{- fail "there is no cluster to back up: give the values.yaml from `etcdctl-plus init` with --values, or add --set-file clusters.NAME=cluster.toml" }}
{{- end }}
{{- $data := dict }}
{{- range $name, $text := .Values.files }}
{{- if hasSuffix ".toml" $name }}
{{- fail (printf "files.%s would be read as a cluster file: put it under `clusters`, or rename it" $name) }}
{{- end }}
{{- $_ := set $data $name (b64enc $text) }}
{{- end }}
{{- range $name, $text := .Values.clusters }}
{{- $_ := set $data (print $name ".toml") (b64enc $text) }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "etcdctl-plus.metadata" (dict "root" . "suffix" "-fleet") }}
data: {{- toYaml $data | nindent 2 }}
