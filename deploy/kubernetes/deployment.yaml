# `backup run` on a kubeadm control plane, in place of the CronJob. It goes on while the Kubernetes API is down.
# docs/reference/deploying.md describes the Secrets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcd-backup
  namespace: kube-system
spec:
  # One for each control-plane node. Only one of them takes each backup.
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd-backup
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etcd-backup
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9743"
    spec:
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
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: etcd-backup
      containers:
        - name: backup
          # Build it from deploy/Containerfile.
          image: registry.example.com/etcdctl-plus:0.1.0
          args:
            - backup
            - run
            - --continuous
            - --schedule=17 * * * *
            - --listen=:9743
            - --kubeadm=/etc/kubernetes/manifests/etcd.yaml
            - --keep-hourly=24
            - --keep-daily=14
            - --keep-weekly=8
            - --log-format=json
          # ETCDPLUS_STORE and its credentials, and ETCDPLUS_RECIPIENT. With ETCDPLUS_DRILL_SCHEDULE, ETCDPLUS_BOOT and
          # ETCDPLUS_IDENTITY the job also drills, which takes the memory of a second etcd.
          envFrom:
            - secretRef:
                name: etcd-backup
          ports:
            - name: metrics
              containerPort: 9743
          # /healthz fails during an outage of etcd or the store, which no restart ends.
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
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
            - name: drills
              mountPath: /var/tmp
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
        - name: drills
          emptyDir: {}
