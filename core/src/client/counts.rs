//! What a drill asks of the etcd that it has started.

use etcd_client::GetOptions;

use super::{CallResult, GrpcClient};

pub(crate) struct ServedCounts {
    pub(crate) keys: i64,
    pub(crate) leases: u64,
    pub(crate) users: u64,
    pub(crate) roles: u64,
}

impl GrpcClient {
    pub(crate) fn counts(&self) -> CallResult<ServedCounts> {
        self.call("counting keys, leases, users and roles", |mut client| async move {
            Ok(ServedCounts {
                keys: client
                    .get("", Some(GetOptions::new().with_all_keys().with_count_only()))
                    .await?
                    .count(),
                leases: client.leases().await?.leases().len() as u64,
                users: client.user_list().await?.users().len() as u64,
                roles: client.role_list().await?.roles().len() as u64,
            })
        })
    }

    /// Only for a member that is thrown away afterwards.
    pub(crate) fn verify_writable(&self) -> CallResult<()> {
        self.call("a write", |mut client| async move {
            client.put("etcdctl-plus/drill", "", None).await.map(drop)
        })
    }
}
