# An hourly backup of a kubeadm control plane's etcd. docs/reference/deploying.md describes the Secret.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: etcd-backup
  namespace: kube-system
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3000
  jobTemplate:
    spec:
      backoffLimit: 4
      # A pod that cannot start must not hold up the next run.
      activeDeadlineSeconds: 3000
      template:
        spec:
          restartPolicy: Never
          # etcd is reached on the node, and the store without the cluster's DNS.
          hostNetwork: true
          dnsPolicy: Default
          automountServiceAccountToken: false
          priorityClassName: system-cluster-critical
          nodeSelector:
            node-role.kubernetes.io/control-plane: ""
          tolerations:
            - key: node-role.kubernetes.io/control-plane
              effect: NoSchedule
          containers:
            - name: backup
              # Build it from deploy/Containerfile.
              image: registry.example.com/etcdctl-plus:0.1.0
              args:
                - backup
                - create
                - --kubeadm=/etc/kubernetes/manifests/etcd.yaml
                # With several control plane nodes, list them all, so that a backup is taken while this node's member is down:
                # - --endpoints=https://10.0.0.1:2379,https://10.0.0.2:2379,https://10.0.0.3:2379
                - --keep-hourly=24
                - --keep-daily=14
                - --keep-weekly=8
                - --log-format=json
              # ETCDPLUS_STORE and its credentials; optionally ETCDPLUS_RECIPIENT and ETCDPLUS_PING_URL.
              # A directory as the store needs a volume of its own.
              envFrom:
                - secretRef:
                    name: etcd-backup
              resources:
                requests:
                  cpu: 100m
                  memory: 128Mi
              securityContext:
                # Only root can read etcd's client key.
                runAsUser: 0
                allowPrivilegeEscalation: false
                # This also keeps a mistyped store from succeeding into the container.
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
                seccompProfile:
                  type: RuntimeDefault
              volumeMounts:
                - name: files
                  mountPath: /etc/etcdctl-plus
                  readOnly: true
                - name: manifests
                  mountPath: /etc/kubernetes/manifests
                  readOnly: true
                - name: certificates
                  mountPath: /etc/kubernetes/pki/etcd
                  readOnly: true
          volumes:
            - name: files
              secret:
                secretName: etcd-backup-files
                optional: true
            - name: manifests
              hostPath:
                path: /etc/kubernetes/manifests
                type: Directory
            - name: certificates
              hostPath:
                path: /etc/kubernetes/pki/etcd
                type: Directory
