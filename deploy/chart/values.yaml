# `etcdctl-plus init` writes the first five. Several such files, each given with --values, add up to a fleet.

# By name, the text of each cluster's file. It becomes /etc/etcdctl-plus/NAME.toml.
clusters: {}
# By file name, the keys, certificates and credentials that the cluster files name. They lie in the same folder.
files: {}
# Runs one copy as root on each control-plane node, on its network, with /etc/kubernetes and /var/lib/kubelet.
kubeadm: false
# For each cluster file with [statefulset], what the job may reach in that namespace:
#   shop: {namespace: shop, name: etcd, secrets: [etcd-tls], configMaps: []}
# Port-forwards are allowed to the pods that the cluster file names, or else to those in `pods`.
statefulsets: {}
# None is published. Build it from deploy/Containerfile, which adds the etcd that drills start.
image: registry.example.com/etcdctl-plus:0.1.0

imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Names of your own Secrets. Their keys lie in that folder too, so they can stand in for `files` and `clusters`.
existingSecrets: []
# Credentials such as AWS_*, for each cluster that has no `store-env-file`. Both as in a container.
env: []
envFrom: []
# More flags for `backup run`, such as --parallel-drills=2.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []
# The volume at /var/tmp, where a drill needs room for its database and 128 MB more. An emptyDir unless given.
scratchVolume: {}

# The copies share the clusters. Not used with `kubeadm`.
replicas: 2
# Of the status page and the metrics, which have no login. With `kubeadm` it is a port of the node.
port: 9743
# Leave room in a memory limit for the etcd of a drill.
resources:
  requests: {cpu: 100m, memory: 128Mi}

# The objects' name, in place of the release's.
fullnameOverride: ""
serviceAccount:
  annotations: {}
podAnnotations: {}
podLabels: {}
# `kubeadm` replaces the user and the groups with root. Where the platform assigns them, set the numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  # Only this group and root can read the files.
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
# Unless given, the copies prefer different nodes and zones.
affinity: {}
priorityClassName: ""
# With `kubeadm` and one cluster it is Default, so that backups do not depend on the cluster's DNS. With more it is
# ClusterFirstWithHostNet, so that Services resolve.
dnsPolicy: ""

# `enabled` is true, false, or auto for wherever the API has that kind. `labels` are what your Prometheus selects by.
serviceMonitor:
  enabled: auto
  labels: {}
prometheusRule:
  enabled: auto
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: true
  labels: {grafana_dashboard: "1"}
  annotations: {}
  # If the sidecar watches only its own.
  namespace: ""
