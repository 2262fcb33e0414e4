//! The first backup of a rebuilt cluster, made of the database that its members were started on.

use std::fs::File;
use std::io::{Read, Seek};

use super::CreateOptions;
use super::prior::Prior;
use crate::client::{ClusterHealth, Connector};
use crate::database::Database;
use crate::error::IoContext;
use crate::repository::{Backup, Manifest, Repository, codec, data_key};
use crate::{Context, Result, parallel, runtime};

/// A snapshot would cost the members several times as much, just as their clients come back. The caller has seen
/// them agree. `database` lies in `file`.
pub(crate) fn create_from_first_state(
    context: &Context,
    connector: &Connector,
    repository: &Repository,
    options: &CreateOptions,
    mut file: &File,
    database: &Database,
) -> Result<Backup> {
    let (prior, health, summary) =
        (Prior::read(repository)?, ClusterHealth::take(connector, connector.endpoints()), &database.summary);
    let (member, status) = health
        .healthy()
        .into_iter()
        .min_by_key(|(_, status)| status.is_leader())
        .ok_or_else(|| health.failure())?;
    let (members, now) = (member.members()?, runtime::now());
    let id = prior.next_id(now);
    let (key, meter) = (
        data_key(&id, !options.recipients.is_empty()),
        context.progress.start("backing up", Some(summary.size)),
    );
    file.rewind().cannot("read in", &context.temp_dir)?;
    let (hash_kv, encoded) = parallel::both(
        || member.hash_at(summary.revision),
        || {
            codec::encode_database(
                &mut file.take(summary.size),
                repository,
                key,
                &options.recipients,
                meter.as_ref(),
            )
        },
    );
    let mut manifest = Manifest {
        etcd_version: status.version,
        cluster_id: Some(status.cluster_id),
        source_member_id: Some(status.member_id),
        members,
        succeeds: options.succeeds,
        // Once a client has written, 3.4 no longer answers for the revision that the rebuild marked compacted.
        hash_kv: hash_kv.ok().filter(|hash| hash.compact_revision == summary.compact_revision),
        ..Manifest::describing(id, now, summary.clone(), &encoded?)
    };
    prior.review(&mut manifest, |_| None);
    manifest.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    repository.commit(manifest, options.pin)
}
