//! Where a new stream starts: at the end of a chain, if the cluster is verified to have been there, or at a new backup.

use etcdplus_base::{ErrorKind, Recipients, Result};
use etcdplus_client::{Cause, Match};
use etcdplus_disk::database::Keyspace;
use etcdplus_repository::{Catalog, Cataloged, Manifest, Marker, Moment, Repository};
use itertools::Itertools;

use super::follower::InTurn;
use super::watched::Watched;
use crate::continuity::keys_at;

pub(super) struct Start {
    pub base: Manifest,
    /// The last point that is stored, and the keys as they were then.
    pub at: Moment,
    pub keyspace: Keyspace,
}

/// The inner error says why there is no history to continue. The outer one is worth another try.
pub(super) type Attempt = Result<Result<Start, String>>;

pub(super) struct Starter<'a> {
    pub repository: &'a Repository,
    pub watched: &'a Watched,
    pub recipients: &'a Recipients,
    pub in_turn: &'a InTurn<'a>,
}

impl Starter<'_> {
    pub(super) fn resume(&self, catalog: &Catalog) -> Attempt {
        let cluster_id = self.watched.cluster_id;
        let history = catalog.histories().rfind(|history| history.has_cluster(cluster_id));
        let mut line = history.map(|history| history.last_line_of(cluster_id)).unwrap_or_default();
        line.retain(|backup| backup.entry().cluster_id.is_some() && !backup.is_safety());
        // The chain that reaches furthest leaves no gap. One with segments can be compared even after a compaction.
        let followed = line.iter().filter(|backup| backup.chain.is_followed);
        let followed =
            followed.max_by_key(|it| (it.chain.furthest().revision, !it.chain.segments.is_empty()));
        let mut candidates = Vec::from_iter(followed.into_iter().chain(line.last()));
        candidates.dedup_by_key(|backup| backup.id());
        let mut reason = "the store holds no backup of this cluster ID to continue from".to_owned();
        // A cluster that was wiped has been at the end of an old chain too, if that is early enough.
        let end = followed.map_or(i64::MAX, |backup| backup.chain.furthest().revision);
        let last = line.iter().rfind(|backup| backup.can_be_followed()).and_then(|backup| backup.readable());
        if let Some(last) = last.filter(|last| last.revision > end)
            && self.watched.judge(catalog, last)? == Match::Other
        {
            return Ok(Err(format!("the cluster did not go through the state in backup {}", last.id)));
        }
        for backup in candidates {
            match self.resume_chain(catalog, backup) {
                Ok(Ok(start)) => return Ok(Ok(start)),
                Ok(Err(why)) => reason = why,
                Err(error) if error.kind == ErrorKind::Damaged => reason = error.message,
                Err(error) => return Err(error),
            }
        }
        Ok(Err(reason))
    }

    fn resume_chain(&self, catalog: &Catalog, backup: &Cataloged) -> Attempt {
        let (base, at) = match self.usable(backup) {
            Ok(base) => (base.clone(), backup.chain.end()),
            Err(reason) => return Ok(Err(reason)),
        };
        backup.chain.require_whole()?;
        if self.watched.member.linearizable_revision()? < at.revision {
            return Ok(Err(format!(
                "the cluster is back before revision {}, so it was restored",
                at.revision
            )));
        }
        if base.auth().is_newer_than(self.watched.member.auth_state(None)?) {
            return Ok(Err(format!(
                "backup {} has other users, roles or auth state than the cluster",
                base.id
            )));
        }
        let Some(stored) = self.repository.keyspace_at(&backup.chain, at.revision)? else {
            return self.begin(catalog, backup);
        };
        Ok(self.read_keys(at.revision)?.and_then(|keyspace| match keyspace.digest() == stored {
            true => Ok(Start { base, at, keyspace }),
            false => Err(format!(
                "the cluster had other keys at revision {} than are stored, so it was restored",
                at.revision
            )),
        }))
    }

    fn usable<'b>(&self, backup: &'b Cataloged) -> Result<&'b Manifest, String> {
        let marks = backup.flaws.iter().map(|flaw| flaw.name()).join(" and ");
        match backup.readable().filter(|_| backup.can_be_followed()) {
            None => Err(format!("backup {} is marked {marks}", backup.id())),
            // One key must open each point.
            Some(base) if !base.data.is_for(self.recipients) => {
                let how =
                    if base.data.encrypted { "is encrypted to other recipients" } else { "is not encrypted" };
                Err(format!("backup {} {how}", base.id))
            }
            Some(base) => Ok(base),
        }
    }

    /// Starts the chain of a backup that has no segments yet.
    pub(super) fn begin(&self, catalog: &Catalog, backup: &Cataloged) -> Attempt {
        let (id, base) = match self.usable(backup) {
            Ok(base) => (backup.id(), base.clone()),
            Err(reason) => return Ok(Err(reason)),
        };
        match self.watched.judge(catalog, &base)? {
            Match::Same => {}
            Match::Other => {
                return Ok(Err(format!("the cluster did not go through the state in backup {id}")));
            }
            Match::Unknown => {
                return Ok(Err(format!(
                    "the cluster cannot be compared with backup {id} after a compaction"
                )));
            }
        }
        let keyspace = match self.read_keys(base.revision)? {
            Ok(keyspace) => keyspace,
            Err(reason) => return Ok(Err(reason)),
        };
        self.repository.create_once(&Marker { base: id.clone(), follows: None }.key(), b"")?;
        Ok(Ok(Start { at: Moment { revision: base.revision, time: base.created_at }, base, keyspace }))
    }

    /// The inner error says that the revision is compacted.
    fn read_keys(&self, revision: i64) -> Result<Result<Keyspace, String>> {
        let mut read = Ok(Keyspace::default());
        (self.in_turn)(&mut || read = keys_at(self.watched.member.as_ref(), revision))?;
        match read {
            Ok(keyspace) => Ok(Ok(keyspace)),
            Err(error) if error.cause == Cause::Compacted => {
                Ok(Err(format!("the cluster was compacted past revision {revision}")))
            }
            Err(error) => Err(error.into()),
        }
    }
}
