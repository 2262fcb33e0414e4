{{- $account := include "etcdctl-plus.name" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "etcdctl-plus.metadata" (dict "root" . "annotations" .Values.serviceAccount.annotations) }}
{{- range $cluster, $set := .Values.statefulsets }}
{{- $file := get ($.Values.clusters | default dict) $cluster }}
{{- if not (or $file (hasKey $set "pods")) }}
{{- fail (printf "statefulsets.%s has no cluster of that name: correct it, or list its `pods` if the cluster file is in a Secret of your own" $cluster) }}
{{- end }}
{{- $named := regexFindAll (printf `\b%s-[0-9]+\b` (regexQuoteMeta $set.name)) $file -1 | uniq }}
{{- $pods := hasKey $set "pods" | ternary $set.pods $named }}
{{- $role := printf "%s:%s:%s" $.Release.Namespace $account $cluster }}
{{- $metadata := include "etcdctl-plus.metadata" (dict "root" $ "name" $role "namespace" $set.namespace) }}
{{- /* A rule with no names would hold for every object. A WebSocket needs get, and from Kubernetes 1.35 create too. */}}
{{- $rules := list }}
{{- range $resource, $names := dict "pods/portforward" $pods "secrets" $set.secrets "configmaps" $set.configMaps }}
{{- if $names }}
{{- $verbs := eq $resource "pods/portforward" | ternary (list "get" "create") (list "get") }}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list $resource) "resourceNames" $names "verbs" $verbs) }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ toJson $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ toJson $account }}, namespace: {{ toJson $.Release.Namespace }}}
{{- end }}
