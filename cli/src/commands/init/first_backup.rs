//! Takes a backup as the job will, and verifies it with the key that is to be kept.

use etcdplus_backup::boot;
use etcdplus_backup::job::{Job, Limits};
use etcdplus_base::{Context, Error, ErrorKind, FleetCluster, Guard, Identities, Result, Stop};
use etcdplus_repository::Backup;
use etcdplus_repository::source::{self, Reference, Source};
use serde::Serialize;

use super::folder::Folder;
use crate::args::{Scope, Values};
use crate::commands::backup::RunArgs;
use crate::session::Session;

pub(super) struct FirstBackup {
    pub backup: Backup,
    pub verified: Verified,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verified {
    /// The key has been moved elsewhere.
    Checksum,
    Content,
    Drill,
}

pub(super) fn take(folder: &Folder, session: &Session) -> Result<FirstBackup> {
    let mut options = session.options.clone();
    options.given = Values::default();
    let cluster = FleetCluster { name: folder.name.clone(), file: folder.cluster_file() };
    let (mut own, args) = RunArgs::of_cluster(&session.with_options(options), &cluster, Scope::Job)?;
    // That consent was for the earlier backups.
    own.options.allow.extend(session.options.allow.iter().filter(|guard| **guard != Guard::Unsigned));
    args.with_job(&own, &Limits::of_one_cluster(), Stop::default(), |job, _| {
        let backup =
            etcdplus_backup::create(job.context, &(job.connect)()?, job.repository, &job.routine.options)?;
        backup.require_good(&job.context.allowed)?;
        verify(&backup, job, folder).map(|verified| FirstBackup { backup, verified })
    })
}

fn verify(backup: &Backup, job: &Job<'_>, folder: &Folder) -> Result<Verified> {
    let reference = Reference::to(backup.manifest.id.to_string());
    let source = Source::resolve(job.context, &reference, Some(job.repository))?;
    let verified = match folder.backup_key() {
        key if key.exists() => {
            let context = Context { identities: Identities::from_files(&[key])?, ..job.context.clone() };
            let wrong_key = |error: Error| match error.kind {
                ErrorKind::Usage => error
                    .about(folder.backup_key().display())
                    .next("put this cluster's own backup.key there, or move that file away"),
                _ => error,
            };
            source::verify(&context, &source, None).map(|_| Verified::Content).map_err(wrong_key)?
        }
        _ => source::verify_checksum(&source).map(|_| Verified::Checksum)?,
    };
    match &job.drills {
        Some(drills) => boot::drill(job.context, &source, &drills.etcd, None).map(|_| Verified::Drill),
        None => Ok(verified),
    }
}
