//! Everything in etcdctl-plus that knows etcd.
