# Makes cronjob.yaml store the node's certificates, keys and manifests too. The Secret must have ETCDPLUS_RECIPIENT.
#   kubectl --namespace kube-system patch cronjob etcd-backup --patch-file cronjob-files.patch.yaml
# If the encryption configuration lies outside /etc/kubernetes, mount it as well, at the path that it has on the node.
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: backup
              env:
                - name: ETCDPLUS_INCLUDE_KUBEADM
                  value: "true"
              volumeMounts:
                - name: kubernetes
                  mountPath: /etc/kubernetes
                  readOnly: true
                - name: kubelet
                  mountPath: /var/lib/kubelet
                  readOnly: true
          volumes:
            - name: kubernetes
              hostPath:
                path: /etc/kubernetes
                type: Directory
            - name: kubelet
              hostPath:
                path: /var/lib/kubelet
                type: Directory
