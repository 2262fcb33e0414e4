apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcd-backup
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: backup
          image: localhost/etcdctl-plus:0.1.0
          args:
            - backup
            - run
            - --continuous
            - --schedule=17 * * * *
            - --listen=:9743
            - --keep-hourly=24
            - --keep-daily=14
            - --keep-weekly=8
          envFrom:
            - configMapRef: {name: etcd-backup}
            # ETCDPLUS_STORE and its credentials, ETCDPLUS_RECIPIENT, and ETCDCTL_USER and ETCDCTL_PASSWORD.
            - secretRef: {name: etcd-backup}
          ports:
            - {name: metrics, containerPort: 9743}
          # No readiness probe: /healthz fails during an outage, when the metrics are wanted most.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            # This also keeps a mistyped store from succeeding into the container.
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/etcd-tls, readOnly: true}
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - name: tls
          secret: {secretName: etcd-tls, optional: true}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: etcd-backup
spec:
  clusterIP: None
  ports:
    - {name: metrics, port: 9743, targetPort: metrics}
