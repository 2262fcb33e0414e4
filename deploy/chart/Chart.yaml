apiVersion: v2
name: etcdctl-plus
description: Backs up one etcd cluster or a fleet, and proves by drills that the backups restore
type: application
version: 0.1.0
appVersion: 0.1.0
