//! Where a new stream starts: at the end of a chain, if the cluster is verified to have been there, or at a new backup.

use super::watched::{Verdict, Watched};
use crate::client::{Cause, MemberApi};
use crate::database::Keyspace;
use crate::repository::{Chain, Entry, Manifest, Marker, Moment, Repository, not_encrypted};
use crate::{ErrorKind, Result};

pub(super) struct Start {
    pub base: Entry,
    /// The last point that is stored, and the keys as they were then.
    pub at: Moment,
    pub keyspace: Keyspace,
}

/// The inner error says why there is no history to continue. The outer one is worth another try.
pub(super) type Attempt = Result<Result<Start, String>>;

pub(super) struct Starter<'a> {
    pub repository: &'a Repository,
    pub watched: &'a Watched,
    pub encrypts: bool,
}

impl Starter<'_> {
    pub(super) fn resume(&self, entries: &[Entry]) -> Attempt {
        let Some(newest) = entries.iter().rfind(|entry| entry.cluster_id.is_some()) else {
            return Ok(Err("the store holds no backup to continue from".to_owned()));
        };
        let mut reason = String::new();
        for chain in self.candidates(entries, newest)? {
            match self.resume_chain(&chain, entries) {
                Ok(Ok(start)) => return Ok(Ok(start)),
                Ok(Err(why)) => reason = why,
                Err(error) if error.kind == ErrorKind::Damaged => reason = error.message,
                Err(error) => return Err(error),
            }
        }
        Ok(Err(reason))
    }

    /// Those that leave no gap come first.
    fn candidates(&self, entries: &[Entry], newest: &Entry) -> Result<Vec<Chain>> {
        let mut followed = self.repository.recent_chains(entries)?;
        let mut candidates: Vec<Chain> = followed.pop().into_iter().collect();
        // A backup without segments has only its HashKV to show, which a compaction makes useless.
        let leads_there = |earlier: &Chain| {
            candidates.first().is_some_and(|next| {
                earlier.end().revision >= next.end().revision && !earlier.is_rewound_by(next)
            })
        };
        candidates.extend(followed.pop().filter(leads_there));
        if candidates.first().is_none_or(|chain| chain.base != *newest) {
            candidates.push(self.repository.chain(newest)?);
        }
        Ok(candidates)
    }

    fn resume_chain(&self, chain: &Chain, entries: &[Entry]) -> Attempt {
        chain.require_whole()?;
        let since_base =
            entries.iter().filter(|entry| entry.id >= chain.base.id && entry.cluster_id.is_some());
        let backups: Vec<Manifest> = self
            .repository
            .manifests(&Vec::from_iter(since_base.cloned()))
            .into_iter()
            .collect::<Result<_>>()?;
        let Some(base) = backups.first() else { return Ok(Err("its backup is gone".to_owned())) };
        if let Some(objection) = self.objection(base, &backups)? {
            return Ok(Err(objection));
        }
        if base.data.encrypted && !self.encrypts {
            tracing::warn!("{}", not_encrypted("the stream of changes"));
        }
        let at = chain.end();
        if self.watched.member.linearizable_revision()? < at.revision {
            return Ok(Err(format!(
                "the cluster is back before revision {}, so it was restored",
                at.revision
            )));
        }
        let Some(stored) = self.repository.keyspace_at(chain, at.revision)? else { return self.begin(base) };
        Ok(self.read_keys(at.revision)?.and_then(|keyspace| match keyspace.digest() == stored {
            true => Ok(Start { base: chain.base.clone(), at, keyspace }),
            false => Err(format!(
                "the cluster had other keys at revision {} than are stored, so it was restored",
                at.revision
            )),
        }))
    }

    /// `backups` are `base` and all after it.
    fn objection(&self, base: &Manifest, backups: &[Manifest]) -> Result<Option<String>> {
        let ends_the_history =
            |backup: &&Manifest| backup.safety || backup.cluster_id != Some(self.watched.cluster_id);
        Ok(match (backups.iter().rfind(ends_the_history), backups.last()) {
            (Some(backup), _) if backup.safety => {
                Some(format!("backup {} ends a cluster that was replaced", backup.id))
            }
            (Some(backup), _) => Some(format!("backup {} is of another cluster ID", backup.id)),
            _ if self.encrypts && !base.data.encrypted => {
                Some(format!("backup {} is not encrypted", base.id))
            }
            (_, Some(newest))
                if newest.id != base.id && self.watched.judge(newest)? == Verdict::Different =>
            {
                Some(format!("the cluster has been restored since backup {}", newest.id))
            }
            _ => None,
        })
    }

    /// Starts the chain of a backup that has no segments yet.
    pub(super) fn begin(&self, backup: &Manifest) -> Attempt {
        let (id, base) = (&backup.id, Entry::of(backup));
        if !backup.is_good() {
            return Ok(Err(format!("backup {id} is marked stale or suspect")));
        }
        match self.watched.judge(backup)? {
            Verdict::Same => {}
            Verdict::Different => {
                return Ok(Err(format!("the cluster did not go through the state in backup {id}")));
            }
            Verdict::Unknown => {
                return Ok(Err(format!(
                    "the cluster cannot be compared with backup {id} after a compaction"
                )));
            }
        }
        let keyspace = match self.read_keys(backup.revision)? {
            Ok(keyspace) => keyspace,
            Err(reason) => return Ok(Err(reason)),
        };
        self.repository.create_once(&Marker { base: id.clone(), follows: None }.key(), b"")?;
        Ok(Ok(Start { at: Moment { revision: base.revision, time: backup.created_at }, base, keyspace }))
    }

    /// The inner error says that the revision is compacted.
    fn read_keys(&self, revision: i64) -> Result<Result<Keyspace, String>> {
        let mut keyspace = Keyspace::default();
        let scanned = self.watched.member.scan(b"", revision, |record| {
            keyspace.put(record);
        });
        match scanned {
            Ok(()) => Ok(Ok(keyspace)),
            Err(error) if error.cause == Cause::Compacted => {
                Ok(Err(format!("the cluster was compacted past revision {revision}")))
            }
            Err(error) => Err(error.into()),
        }
    }
}
