//! Takes a full backup of a live cluster.

use super::pace::paced;
use super::pick::{self, Candidate, Failure};
use super::prior::Prior;
use crate::age_keys::Recipients;
use crate::client::Connection;
use crate::client::{ClusterHealth, Connector};
use crate::database::KvHash;
use crate::repository::{Backup, Encoded, Label, Manifest, Repository, TOLERANCE, codec, data_key};
use crate::{Context, Error, Id, Result, runtime};

#[derive(Debug, Clone, Default)]
pub struct CreateOptions {
    pub label: Option<Label>,
    pub pin: bool,
    pub recipients: Recipients,
    /// See the manifest's fields of the same names.
    pub safety: bool,
    pub succeeds: Option<Id>,
}

pub fn create(
    context: &Context,
    connector: &Connector,
    repository: &Repository,
    options: &CreateOptions,
) -> Result<Backup> {
    let take = || {
        let prior = Prior::read(repository)?;
        let health = ClusterHealth::take(connector, connector.endpoints());
        let candidates = pick::candidates(context, &health)?;
        let job = Job {
            context,
            repository,
            options,
            health: &health,
            prior: &prior,
            hashes_in_full: connector.hashes_in_full,
        };
        let mut failures: Vec<String> = Vec::new();
        let mut manifest = pick::first_that_serves(&candidates, |candidate| {
            job.take_from(candidate).inspect_err(|(Failure::OfMember(error) | Failure::Elsewhere(error))| {
                failures.push(error.message.clone())
            })
        })?;
        manifest.warnings.extend(job.warnings(&manifest));
        manifest.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        manifest.warnings.extend(failures);
        Ok(manifest)
    };
    let manifest = take().map_err(|error: Error| error.state("no backup was stored"))?;
    // If this fails the data stays: the manifest may have been written, with only the reply lost.
    repository.commit(manifest, options.pin)
}

struct Job<'a> {
    context: &'a Context,
    repository: &'a Repository,
    options: &'a CreateOptions,
    health: &'a ClusterHealth,
    prior: &'a Prior,
    hashes_in_full: bool,
}

impl Job<'_> {
    fn take_from(&self, source: &Candidate<'_>) -> Result<Manifest, Failure> {
        let now = runtime::now();
        let id = self.prior.next_id(now);
        let store = &self.repository.store;
        tracing::info!(
            "taking a snapshot from {} (etcd {})",
            source.connection.endpoint,
            source.status.version
        );
        let (key, recipients) =
            (data_key(&id, !self.options.recipients.is_empty()), &self.options.recipients);
        let encoded: Encoded = source.read_snapshot(|snapshot| {
            let meter = self.context.progress.start("backing up", Some(snapshot.size));
            codec::encode(
                &mut paced(self.context, snapshot),
                self.repository,
                key,
                recipients,
                meter.as_ref(),
            )
        })?;
        let describe = || {
            let summary = encoded
                .read_back(store)
                .map_err(|error| source.attribute(error.about("the snapshot")))?
                .summary;
            source.require_current(summary.revision)?;
            let clock_offset = source.connection.clock_offset().filter(|offset| offset.abs() > TOLERANCE);
            let described = Manifest::describing(id, now, summary, &encoded);
            let mut manifest = self.cross_check(
                source,
                Manifest {
                    label: self.options.label.clone().map(|label| label.0),
                    etcd_version: source.status.version,
                    cluster_id: Some(source.status.cluster_id),
                    source_member_id: Some(source.status.member_id),
                    // The database's own list can hold members that are long gone.
                    members: source.connection.members().unwrap_or_else(|_| described.members.clone()),
                    stale: source.floor.is_none(),
                    safety: self.options.safety,
                    succeeds: self.options.succeeds,
                    member_time: clock_offset
                        .and_then(|offset| described.created_at.checked_add_signed(offset)),
                    ..described
                },
            )?;
            self.prior.review(&mut manifest, |revision| source.connection.hash_at(revision).ok());
            Ok(manifest)
        };
        describe().inspect_err(|_| drop(store.delete(&encoded.stored.key)))
    }

    /// Records the source's HashKV, and compares it with the other members'. A source that is outvoted is
    /// given up for another. Where there is no majority, the backup is kept and marked.
    fn cross_check(&self, source: &Candidate<'_>, mut manifest: Manifest) -> Result<Manifest, Failure> {
        if source.status.is_learner {
            manifest
                .warnings
                .push("a learner gives no HashKV, so its keys were not compared with the voters'".to_owned());
            return Ok(manifest);
        }
        if !self.hashes_in_full
            && !self.prior.is_full_hash_due(&manifest)
            && let Some(agreed) = self.remembered_by_all(source, manifest.compact_revision)
        {
            return Ok(Manifest { hash_kv: Some(agreed), ..manifest });
        }
        let own = match source.connection.hash_at(manifest.revision) {
            Ok(own) => own,
            Err(error) => {
                manifest.warnings.push(format!("the source's HashKV could not be recorded: {error}"));
                return Ok(manifest);
            }
        };
        manifest.hash_kv = Some(own);
        let mut members = self.health.healthy();
        members.retain(|(_, status)| status.member_id != source.status.member_id);
        // A follower may not have applied the snapshot's last revision yet.
        let hashes = members
            .iter()
            .map(|(member, _)| member.linearizable_revision().and_then(|_| member.hash_at(own.revision)));
        let others: Vec<KvHash> = hashes.flatten().filter(|hash| hash.is_comparable_with(&own)).collect();
        let is_majority = |votes: usize| 2 * votes > others.len() + 1;
        let votes_for = |hash: &KvHash| others.iter().filter(|other| *other == hash).count();
        if others.iter().any(|hash| *hash != own && is_majority(votes_for(hash))) {
            return Err(source.failure(Error::damaged("its HashKV differs from that of the other members")));
        }
        if others.iter().any(|hash| *hash != own) {
            manifest.suspect |= !is_majority(votes_for(&own) + 1);
            manifest.warnings.push(format!("the members disagree on HashKV at revision {}", own.revision));
        }
        Ok(manifest)
    }

    /// The hash of that compaction, if every healthy member remembers the same one.
    fn remembered_by_all(&self, source: &Candidate<'_>, compact_revision: i64) -> Option<KvHash> {
        let own = source.connection.remembered_hash(compact_revision)?;
        let mut others = self
            .health
            .healthy()
            .into_iter()
            .filter(|(_, status)| status.member_id != source.status.member_id);
        // A member that has skipped writes since then agrees on all before.
        let is_current = |member: &Connection| {
            member.linearizable_revision().is_ok_and(|reached| Some(reached) >= source.floor)
        };
        others
            .all(|(member, _)| is_current(member) && member.remembered_hash(compact_revision) == Some(own))
            .then_some(own)
    }

    /// None of these stops a backup: it matters most when the cluster is unwell.
    fn warnings(&self, manifest: &Manifest) -> Vec<String> {
        let unhealthy = self.health.endpoints.iter().filter(|endpoint| endpoint.working().is_none());
        let unhealthy = unhealthy.filter_map(|endpoint| endpoint.health.as_ref().err());
        let mut warnings: Vec<String> = unhealthy.map(|error| format!("not healthy: {error}")).collect();
        warnings.extend(
            manifest
                .alarms
                .iter()
                .map(|alarm| format!("member {} has raised a {} alarm", alarm.member_id, alarm.alarm)),
        );
        let minor = manifest.etcd_version.minor;
        if minor.is_unknown() {
            warnings.push(format!(
                "etcd {minor} is newer than this tool knows; restoring this backup needs a newer etcdctl-plus"
            ));
        }
        if minor.may_hold_v2_keys()
            && self.health.reference_member().is_some_and(|(member, _)| member.has_v2_keys())
        {
            warnings.push("the cluster holds v2 keys, which no snapshot contains".to_owned());
        }
        if manifest.suspect {
            warnings
                .push("this backup is marked suspect; restoring it needs --allow suspect-backup".to_owned());
        }
        warnings
    }
}
