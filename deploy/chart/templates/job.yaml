{{- $name := include "etcdctl-plus.name" . }}
{{- $selector := include "etcdctl-plus.selector" . | fromYaml }}
{{- $security := .Values.podSecurityContext | default dict }}
{{- $nodes := .Values.nodeSelector | default dict }}
{{- $tolerations := .Values.tolerations | default list }}
{{- $priority := .Values.priorityClassName }}
{{- $dns := .Values.dnsPolicy }}
{{- if .Values.kubeadm }}
{{- /* Only root can read etcd's client key. */}}
{{- $security = set (omit $security "runAsNonRoot" "runAsGroup" "fsGroup") "runAsUser" 0 }}
{{- $nodes = merge (dict "node-role.kubernetes.io/control-plane" "") $nodes }}
{{- $tolerations = append $tolerations (dict "key" "node-role.kubernetes.io/control-plane" "effect" "NoSchedule") }}
{{- $priority = $priority | default "system-cluster-critical" }}
{{- $dns = $dns | default (gt (len (.Values.clusters | default dict)) 1 | ternary "ClusterFirstWithHostNet" "Default") }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if not (include "etcdctl-plus.hasServiceMonitor" .) }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port)) }}
{{- end }}
apiVersion: apps/v1
kind: {{ if .Values.kubeadm }}DaemonSet{{ else }}Deployment{{ end }}
{{ include "etcdctl-plus.metadata" (dict "root" .) }}
spec:
  {{- if not .Values.kubeadm }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) (.Values.podLabels | default dict) | toJson }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ toJson $name }}
      automountServiceAccountToken: {{ not (empty .Values.statefulsets) }}
      enableServiceLinks: false
      securityContext: {{ toJson $security }}
      {{- if .Values.kubeadm }}
      hostNetwork: true
      {{- end }}
      {{- range $field, $value := dict "dnsPolicy" $dns "priorityClassName" $priority "nodeSelector" $nodes "tolerations" $tolerations "affinity" .Values.affinity "imagePullSecrets" .Values.imagePullSecrets }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if not (or .Values.affinity .Values.kubeadm) }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{ toJson $selector }}
            {{- end }}
      {{- end }}
      containers:
        - name: backup
          image: {{ toJson .Values.image }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
          args:
            - backup
            - run
            - --fleet=/etc/etcdctl-plus
            - --listen=:{{ .Values.port }}
            - --log-format=json
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- range $field, $value := pick .Values "env" "envFrom" "resources" }}
          {{- if $value }}
          {{ $field }}: {{ toJson $value }}
          {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          # /healthz fails while any one cluster has a problem, which no restart ends.
          {{- range list "livenessProbe" "readinessProbe" }}
          {{ . }}:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            # This also keeps a mistyped store from succeeding into the container.
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: fleet, mountPath: /etc/etcdctl-plus, readOnly: true}
            - {name: scratch, mountPath: /var/tmp}
            {{- if .Values.kubeadm }}
            - {name: kubernetes, mountPath: /etc/kubernetes, readOnly: true}
            # Without propagation, this pod would keep the volumes of other pods mounted after they end.
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: fleet
          projected:
            # 0440
            defaultMode: 288
            sources:
              {{- range prepend (.Values.existingSecrets | default list) (print $name "-fleet") }}
              - secret: {name: {{ toJson . }}}
              {{- end }}
        - {{ merge (dict "name" "scratch") (.Values.scratchVolume | default (dict "emptyDir" dict)) | toJson }}
        {{- if .Values.kubeadm }}
        - name: kubernetes
          hostPath: {path: /etc/kubernetes, type: Directory}
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
