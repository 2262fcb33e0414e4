# One command against a StatefulSet, from inside the cluster. It needs rbac.yaml, and the cluster file:
#   kubectl create configmap etcdctl-plus --from-file cluster.toml
apiVersion: batch/v1
kind: Job
metadata:
  name: etcdctl-plus
spec:
  # A run that is killed is finished by the next.
  backoffLimit: 3
  podFailurePolicy:
    rules:
      # Wrong usage, a refusal, or damage: a person must look.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3, 4]}
  template:
    spec:
      serviceAccountName: etcdctl-plus
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: etcdctl-plus
          image: localhost/etcdctl-plus:0.1.0
          # Or, for one: [restore, latest, --yes]
          args: [status]
          env:
            - {name: ETCDPLUS_CLUSTER, value: /etc/etcdctl-plus/cluster.toml}
          # The store's credentials.
          envFrom:
            - secretRef: {name: etcd-backup, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cluster-file, mountPath: /etc/etcdctl-plus, readOnly: true}
            # A database is unpacked here.
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - name: cluster-file
          configMap: {name: etcdctl-plus}
        - name: scratch
          emptyDir: {}
