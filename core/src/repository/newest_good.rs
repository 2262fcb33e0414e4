//! The questions about a store that need no key: which backup is the newest good one, and is it whole and recent.

use std::cell::Cell;
use std::time::Duration;

use super::clock::is_plausible;
use super::codec::StoredReader;
use super::layout::{Entry, Repository};
use super::manifest::Manifest;
use crate::{Error, ErrorKind, Id, Result, runtime};

impl Manifest {
    pub(crate) fn is_good(&self) -> bool {
        !(self.stale || self.suspect || self.safety)
    }

    pub fn require_younger_than(&self, limit: Duration) -> Result<()> {
        let age = Duration::from_secs((runtime::now() - self.created_at).num_seconds().max(0).unsigned_abs());
        let problem = match is_plausible(self.created_at) {
            false => {
                let time = self.created_at.format("%F %T UTC");
                return Err(Error::failed(format!(
                    "backup {} is dated {time}, which is in the future",
                    self.id
                ))
                .next("set the clock of this host or of the job's, and run `etcdctl-plus backup create`"));
            }
            true if (runtime::now() - self.created_at).to_std().unwrap_or_default() <= limit => return Ok(()),
            true => format!(
                "is too old: it was taken {} ago, and --max-age is {}",
                humantime::format_duration(age),
                humantime::format_duration(limit)
            ),
        };
        Err(Error::failed(format!("backup {} {problem}", self.id))
            .next("take one now with `etcdctl-plus backup create`, and find out why the job did not"))
    }
}

impl Repository {
    /// Compares the stored bytes with the manifest's checksum.
    pub(crate) fn check_stored(&self, manifest: &Manifest) -> Result<()> {
        StoredReader::open(self.store.as_ref(), &manifest.data)?.finish()
    }

    /// Stale, suspect and safety backups do not count, nor those that failed their last drill.
    pub fn require_good_within(&self, limit: Duration) -> Result<()> {
        let entries = self.entries()?;
        super::catalog::refuse_interleaved(&entries)?;
        // One backup from the future had a wrong clock. Two in a row outvote this host's, by which an old backup
        // would look fresh.
        let from_the_future = Cell::new(0);
        let newest = self.newest_good(&entries, |manifest| {
            Ok(is_plausible(manifest.created_at) || from_the_future.replace(from_the_future.get() + 1) > 0)
        })?;
        newest
            .ok_or_else(|| {
                Error::failed(format!("{} holds no good backup", self.location()))
                    .next("check --store, and look at the marks and dates in `etcdctl-plus backup list`")
            })?
            .require_younger_than(limit)
    }

    pub(crate) fn newest_good_of(&self, cluster_id: Id) -> Result<Option<Manifest>> {
        let mut entries = self.all_entries()?;
        entries.retain(|entry| entry.cluster_id == Some(cluster_id));
        self.newest_good(&entries, |manifest| Ok(is_plausible(manifest.created_at)))
    }

    /// What to do when the backup that follows `earlier` is damaged. Nothing ever falls back by itself.
    pub(crate) fn advise_on_damage(&self, earlier: &[Entry]) -> String {
        tracing::info!("looking for an earlier backup that is valid");
        match self.newest_good(earlier, |manifest| self.check_stored(manifest).map(|()| true)) {
            Ok(Some(good)) => format!(
                "the newest good backup is {} (revision {}, taken at {}); to use it, give that id as the REF",
                good.id,
                good.revision,
                good.created_at.format("%F %T UTC")
            ),
            Ok(None) => "no earlier backup in this store is good; look for a copy elsewhere".to_owned(),
            Err(error) => {
                format!("look for a valid one with `etcdctl-plus backup verify --all` (just now: {error})")
            }
        }
    }

    /// As `advise_on_damage`, if `damaged` is what `latest` means.
    pub(crate) fn advise_if_latest(&self, damaged: &Manifest) -> Option<String> {
        self.latest().ok()?.filter(|latest| latest.id == damaged.id)?;
        let mut earlier = self.entries().ok()?;
        earlier.retain(|entry| entry.id < damaged.id);
        Some(self.advise_on_damage(&earlier))
    }

    /// Reads manifests from the newest on, and skips whatever is damaged.
    pub(crate) fn newest_good(
        &self,
        entries: &[Entry],
        accept: impl Fn(&Manifest) -> Result<bool>,
    ) -> Result<Option<Manifest>> {
        let proofs = self.last_proofs()?;
        for entry in
            entries.iter().rev().filter(|entry| proofs.get(&entry.id).is_none_or(|proof| proof.passed))
        {
            let examine =
                |manifest: Manifest| Ok((manifest.is_good() && accept(&manifest)?).then_some(manifest));
            match self.manifest(entry).and_then(examine) {
                Ok(None) => {}
                Err(error) if error.kind == ErrorKind::Damaged => {}
                outcome => return outcome,
            }
        }
        Ok(None)
    }
}
