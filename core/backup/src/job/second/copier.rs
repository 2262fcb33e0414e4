//! The two stores, and whether the second may follow the first.

use std::collections::BTreeSet;

use etcdplus_base::{Error, Result, runtime, usage};
use etcdplus_client::ClusterIdentity;
use etcdplus_repository::{BackupId, CLAIMS, Catalog, Repository};
use parking_lot::MutexGuard;

use crate::job::Job;
use crate::job::copy_status::CopyStatus;
use crate::{Copied, Copying};

#[derive(Clone, Copy)]
pub struct Copier<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) from: &'a Repository,
    pub(super) to: &'a Repository,
    pub(super) prunes: bool,
}

impl Job<'_> {
    pub fn copier(&self) -> Option<Copier<'_>> {
        let second = self.second.as_ref()?;
        let prunes = second.is_pruned && self.routine.retention.has_rules();
        Some(Copier { job: self, from: self.repository, to: &second.repository, prunes })
    }
}

impl<'a> Copier<'a> {
    /// Never held during a request.
    pub(super) fn status(self) -> MutexGuard<'a, CopyStatus> {
        self.job.state.copy.lock()
    }

    /// Of the job's cluster, once it has been reached.
    pub(super) fn identity(self) -> Option<ClusterIdentity> {
        let lag = self.job.state.lag.lock();
        lag.members.as_ref().map(|(id, members)| ClusterIdentity::of(Some(*id), members))
    }

    /// The first store's and the second's. The second is read first, so all that was copied there is known to the first.
    pub(super) fn catalogs(self) -> Result<(Catalog, Catalog)> {
        let there = self.to.catalog()?;
        let here = self.from.catalog_for_writing()?;
        here.complete()?;
        Ok((here.of_cluster(&self.identity().unwrap_or_default()), there))
    }

    /// A link, a mount or a second endpoint gives one store two names, so only an object can tell.
    pub(super) fn require_apart(self) -> Result<()> {
        if self.status().is_apart {
            return Ok(());
        }
        let key = format!("{CLAIMS}/probe/{}", BackupId::at(runtime::now()));
        self.to.create_once(&key, b"")?;
        let is_same = self.from.exists(&key);
        // Without the right to delete, it stays.
        drop(self.to.store.delete(&key));
        if is_same? {
            return Err(usage!("{} is the same store as {}", self.to.location(), self.from.location())
                .next("start the job with another store as --copy-to"));
        }
        self.status().is_apart = true;
        Ok(())
    }

    /// Fails if a guard blocks.
    pub(super) fn copying(
        self,
        here: &Catalog,
        there: &Catalog,
        wanted: &BTreeSet<BackupId>,
    ) -> Result<Copying<'a>> {
        Copying::repeated(self.job.context, (self.from, here.clone()), (self.to, there.clone()), wanted)
    }
}

/// Fails for anything that was left out, and for pins or proofs that may have been.
pub(super) fn require_all(copied: Copied, here: &Catalog) -> Result<()> {
    let first: Option<Error> = copied.errors.into_iter().next().or(here.unlisted.clone());
    first.map_or(Ok(()), Err)
}
