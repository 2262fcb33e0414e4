//! What a store held before a new backup, and what is doubtful about the backup in that light.

use chrono::{DateTime, Utc};

use crate::Result;
use crate::database::KvHash;
use crate::repository::{
    BackupId, Entry, Manifest, Repository, Setback, is_in_order, not_encrypted, reference_to,
};

/// A member reads this much for a hash in about the time of one write.
const QUICKLY_HASHED: u64 = 16 << 20;

/// It must be read before the snapshot is taken, so that no revision in it is newer than the snapshot.
pub(super) struct Prior {
    location: String,
    entries: Vec<Entry>,
    /// The newest backup that names its cluster, if its manifest can be read.
    previous: Option<Manifest>,
    /// The backup of that cluster which reaches the highest revision, with its changes or without.
    peak: Option<(Entry, i64)>,
    is_encrypted: bool,
}

impl Prior {
    /// Fails only if the backups cannot be listed: no damage to earlier ones may keep a new one out.
    pub(super) fn read(repository: &Repository) -> Result<Self> {
        let entries = repository.all_entries()?;
        let own: Vec<Entry> = entries.iter().filter(|entry| repository.covers(entry)).cloned().collect();
        let newest = own.iter().rfind(|entry| entry.cluster_id.is_some());
        let previous = newest.and_then(|entry| repository.manifest(entry).ok());
        let history: Vec<Entry> = own
            .iter()
            .filter(|entry| newest.is_some_and(|newest| entry.cluster_id == newest.cluster_id))
            .cloned()
            .collect();
        let chains = repository.recent_chains(&history).unwrap_or_default();
        let of_changes = chains.into_iter().map(|chain| (chain.base.clone(), chain.end().revision));
        let of_backups = history.iter().map(|entry| (entry.clone(), entry.revision));
        let is_encrypted = match &previous {
            Some(previous) if newest == own.last() && !previous.stale => previous.data.encrypted,
            _ => repository.encryption().is_ok_and(|encryption| encryption.is_some()),
        };
        Ok(Self {
            location: repository.location().to_owned(),
            peak: of_changes.chain(of_backups).max_by_key(|(_, revision)| *revision),
            entries,
            previous,
            is_encrypted,
        })
    }

    pub(super) fn next_id(&self, now: DateTime<Utc>) -> BackupId {
        BackupId::after(self.entries.last().map(|entry| &entry.id), now)
    }

    /// Whether the members are to be compared on all their data as it is on disk: by the first backup of each day, and
    /// for as long as there is doubt.
    pub(super) fn is_full_hash_due(&self, new: &Manifest) -> bool {
        let calls_for_it = |previous: &Manifest| {
            previous.created_at.date_naive() != new.created_at.date_naive()
                || previous.hash_kv.is_none()
                || previous.suspect
                || !previous.warnings.is_empty()
        };
        new.size < QUICKLY_HASHED || new.suspect || self.previous.as_ref().is_some_and(calls_for_it)
    }

    /// Adds the setback and the warnings. `hash_at` gives the source's HashKV at an earlier revision, if it can.
    pub(super) fn review(&self, new: &mut Manifest, hash_at: impl FnOnce(i64) -> Option<KvHash>) {
        new.setback = self.setback(new, hash_at);
        let warnings =
            [self.of_setback(new), self.of_other_cluster(new), self.of_encryption(new), self.of_clock(new)];
        new.warnings.extend(warnings.into_iter().flatten());
    }

    fn setback(&self, new: &Manifest, hash_at: impl FnOnce(i64) -> Option<KvHash>) -> Option<Setback> {
        let (peak, reached) = self.peak.as_ref()?;
        // Members that start empty with another token, or from a bare database, keep only their addresses.
        let is_same_cluster = peak.cluster_id == new.cluster_id
            || self.previous.as_ref().is_some_and(|previous| previous.has_peer_among(&new.peer_urls()));
        if !is_same_cluster || new.succeeds.is_some() {
            return None;
        }
        let earlier = self.previous.as_ref().filter(|previous| previous.cluster_id == new.cluster_id);
        let earlier = earlier.and_then(|previous| previous.setback.clone());
        let earlier = earlier.filter(|setback| self.entries.iter().any(|entry| entry.id == setback.backup));
        let noticed = |backup: &BackupId, revision: i64| Setback {
            backup: backup.clone(),
            revision,
            noticed_by: new.id.clone(),
        };
        let found = match &self.previous {
            // A member without a quorum may only be behind.
            _ if new.stale => None,
            _ if new.revision < *reached => Some(noticed(&peak.id, *reached)),
            Some(previous) if has_diverged(previous, new, hash_at) => Some(noticed(&peak.id, *reached)),
            _ => None,
        };
        match (earlier, found) {
            (Some(earlier), Some(found)) if earlier.revision >= found.revision => Some(earlier),
            (earlier, found) => found.or(earlier),
        }
    }

    fn of_setback(&self, new: &Manifest) -> Option<String> {
        let Setback { backup, revision, .. } = new.setback.as_ref().filter(|_| new.is_set_back())?;
        let reference = reference_to(self.entries.iter().find(|entry| entry.id == *backup)?, *revision);
        let sign = match new.revision < *revision {
            true => {
                format!("the revision went backwards, from {revision} in backup {backup} to {}", new.revision)
            }
            false => format!("the cluster went backwards: it no longer has the history of backup {backup}"),
        };
        Some(format!(
            "{sign}, so it was wiped or put back to an older state; unless that was meant, see what \
             `etcdctl-plus restore {reference} --dry-run` brings back"
        ))
    }

    fn of_other_cluster(&self, new: &Manifest) -> Option<String> {
        let theirs = self.entries.iter().rev().find_map(|entry| entry.cluster_id)?;
        let ours = new.cluster_id.filter(|ours| *ours != theirs && new.succeeds != Some(theirs))?;
        let has_same_members = self.previous.as_ref().is_some_and(|previous| {
            previous.cluster_id == Some(theirs) && previous.has_peer_among(&new.peer_urls())
        });
        Some(match has_same_members {
            true => format!(
                "the cluster ID has changed from {theirs} to {ours} since the last backup; unless the cluster \
                 was restored, use another store"
            ),
            false => format!(
                "{} holds the backups of another cluster, {theirs}, which shares no member with cluster {ours}; \
                 unless that was restored into this one, delete this backup and use another store",
                self.location
            ),
        })
    }

    fn of_encryption(&self, new: &Manifest) -> Option<String> {
        (self.is_encrypted && !new.data.encrypted).then(|| not_encrypted("this backup"))
    }

    fn of_clock(&self, new: &Manifest) -> Option<String> {
        let show = |time: DateTime<Utc>| time.format("%F %T UTC");
        if let Some(member_time) = new.member_time {
            return Some(format!(
                "this host's clock says {}, but that of the member says {}; set the one that is wrong",
                show(new.created_at),
                show(member_time)
            ));
        }
        let previous = self.previous.as_ref()?;
        (!is_in_order(previous.created_at, new.created_at)).then(|| {
            format!(
                "backup {} is dated {}, which is in the future: its host's clock was ahead, or this one's is behind",
                previous.id,
                show(previous.created_at)
            )
        })
    }
}

/// Whether a cluster whose revision is high enough has reached it another way than through `previous`.
fn has_diverged(previous: &Manifest, new: &Manifest, hash_at: impl FnOnce(i64) -> Option<KvHash>) -> bool {
    let Some((then, now)) = previous.hash_kv.zip(new.hash_kv) else { return false };
    if previous.cluster_id != new.cluster_id || previous.suspect || new.suspect {
        return false;
    }
    let compacted = |backup: &Manifest, hash: KvHash| backup.compact_revision.max(hash.compact_revision);
    if compacted(new, now) != compacted(previous, then) {
        return compacted(new, now) < compacted(previous, then);
    }
    // Asking for any other hash than a remembered one would hold the member up.
    if new.has_remembered_hash() {
        return now.is_comparable_with(&then) && now != then;
    }
    // Releases differ in what they hash around a compaction.
    let again = match then.revision == now.revision {
        _ if previous.etcd_version != new.etcd_version => None,
        true => Some(now),
        false => hash_at(then.revision),
    };
    again.is_some_and(|again| again.is_comparable_with(&then) && again != then)
}
