//! The calls that change a cluster.

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, CompactionOptions, DowngradeOptions, MemberAddOptions,
};

use super::Connection;
use super::connection::SCAN_TIMEOUT;
use crate::database::Alarm;
use crate::release::Minor;
use crate::{Id, Result};

#[derive(Clone, Copy)]
pub(crate) enum DowngradeAction {
    Validate(Minor),
    Enable(Minor),
    Cancel,
}

impl Connection {
    /// The caller must know that this member has an online descent: an older one does not survive the call.
    pub(crate) fn downgrade(&self, action: DowngradeAction) -> Result<()> {
        let downgrade = |client: etcd_client::Client| async move {
            let options = match action {
                DowngradeAction::Validate(target) => DowngradeOptions::Validate(target.stored_form()),
                DowngradeAction::Enable(target) => DowngradeOptions::Enable(target.stored_form()),
                DowngradeAction::Cancel => DowngradeOptions::Cancel,
            };
            client.maintenance_client().downgrade(options).await
        };
        self.call("Downgrade", downgrade).map(drop)
    }

    /// Tries a login that cannot succeed, and goes by the refusal. AuthStatus would crash every 3.4 member.
    pub(crate) fn has_auth_enabled(&self) -> Result<bool> {
        let try_login = |mut client: etcd_client::Client| async move {
            client.update_user(Some((String::new(), String::new()))).await
        };
        match self.call("asking whether auth is on", try_login) {
            Err(error) if error.message.contains("not enabled") => Ok(false),
            Err(error) if !error.message.contains("authentication failed") => Err(error),
            _ => Ok(true),
        }
    }

    pub(crate) fn add_learner(&self, peer_url: &str) -> Result<()> {
        let add = |mut client: etcd_client::Client| async move {
            client.member_add([peer_url.to_owned()], Some(MemberAddOptions::new().with_is_learner())).await
        };
        self.call("MemberAdd", add).map(drop)
    }

    pub(crate) fn set_peer_url(&self, member: Id, peer_url: &str) -> Result<()> {
        let update = |mut client: etcd_client::Client| async move {
            client.member_update(member.0, [peer_url.to_owned()]).await
        };
        self.call("MemberUpdate", update).map(drop)
    }

    /// Fails while the learner is behind.
    pub(crate) fn promote(&self, member: Id) -> Result<()> {
        self.call("MemberPromote", |mut client| async move { client.member_promote(member.0).await })
            .map(drop)
    }

    pub(crate) fn remove_member(&self, member: Id) -> Result<()> {
        self.call("MemberRemove", |mut client| async move { client.member_remove(member.0).await }).map(drop)
    }

    /// Only the leader takes this call.
    pub(crate) fn move_leader(&self, to: Id) -> Result<()> {
        self.call("MoveLeader", |mut client| async move { client.move_leader(to.0).await }).map(drop)
    }

    /// The member serves nothing meanwhile.
    pub(crate) fn defragment(&self) -> Result<()> {
        self.call_within("Defragment", SCAN_TIMEOUT, |mut client| async move { client.defragment().await })
            .map(drop)
    }

    /// Returns once this member has removed the records.
    pub(crate) fn compact(&self, revision: i64) -> Result<()> {
        let compact = |mut client: etcd_client::Client| async move {
            client.compact(revision, Some(CompactionOptions::new().with_physical())).await
        };
        match self.call_within("Compact", SCAN_TIMEOUT, compact) {
            Err(error) if !error.message.contains("has been compacted") => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn disarm(&self, alarm: &Alarm) -> Result<()> {
        let kind = if alarm.is_corruption() { AlarmType::Corrupt } else { AlarmType::Nospace };
        let disarm = |mut client: etcd_client::Client| async move {
            let mut options = AlarmOptions::new();
            options.with_member(alarm.member_id.0);
            client.alarm(AlarmAction::Deactivate, kind, Some(options)).await
        };
        self.call("disarming the alarm", disarm).map(drop)
    }
}
