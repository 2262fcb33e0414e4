//! Looks at one cluster of a fleet and at its store, for `status --fleet`. It asks no host, and writes nothing.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_backup::job::has_claimed_changes;
use etcdplus_backup::protection::{Check, Expected, Health, Holdings, Latest, Live, Sight};
use etcdplus_base::{
    Command, Error, ErrorKind, Id, Identities, Recipients, Result, damaged, failed, parallel, runtime,
};
use etcdplus_client::{ClusterIdentity, Connector};
use etcdplus_repository::{CLAIMS, Catalog, Repository, StoredPoint, is_plausible};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::cluster::{self, ClusterStatus};
use crate::verdict::{self, Reached, StoreFacts};

/// How much longer than the flush interval a job may take to store a change.
const MARGIN: TimeDelta = TimeDelta::seconds(3);
const POLL: Duration = Duration::from_secs(1);
/// How much of `latest` is read against its checksums, the full backup first. For the rest, the listing and the job vouch.
const MOST_READ_LEN: u64 = 16 << 20;
const MOST_READ_SEGMENTS: usize = 16;

pub struct Survey<'a> {
    pub repository: &'a Repository,
    pub identities: &'a Identities,
    pub expected: &'a Expected,
    /// Those of the cluster file.
    pub recipients: &'a Recipients,
    /// Each part is put here as soon as it is known, for a caller that stops waiting.
    pub sight: &'a Mutex<Sight>,
}

impl Survey<'_> {
    pub fn run(&self, connect: impl FnOnce() -> Result<Connector>) {
        let listed_at = runtime::now();
        let read_store = || {
            let catalog = self.repository.catalog();
            self.note_store(&catalog);
            catalog
        };
        let (catalog, seen) = parallel::both(read_store, || self.ask_cluster(connect()));
        if let (Ok(catalog), Some((connector, status))) = (catalog, seen)
            && let Err(error) = self.compare((catalog, listed_at), &connector, &status)
        {
            self.sight.lock().latest = Err(error);
        }
    }

    /// As far as the store alone tells.
    fn note_store(&self, catalog: &Result<Catalog>) {
        let latest = latest_of(catalog.clone(), &Reached::default());
        let mut sight = self.sight.lock();
        (sight.store, sight.latest) = (catalog.as_ref().map(Holdings::of).map_err(Error::clone), latest);
    }

    /// `None` unless it has a quorum.
    fn ask_cluster(&self, connector: Result<Connector>) -> Option<(Connector, ClusterStatus)> {
        let connector = connector.inspect_err(|error| self.sight.lock().cluster = Err(error.clone())).ok()?;
        let note_certificates = || {
            self.sight.lock().note_certificates(&connector.own_certificates());
            let certificates = connector.certificates_seen_by_clients();
            self.sight.lock().note_certificates(&certificates);
        };
        let ask = || {
            let status = cluster::status(&connector, None);
            self.sight.lock().cluster = Ok(live(&status));
            status
        };
        let status = parallel::both(note_certificates, ask).1;
        status.has_quorum.then_some((connector, status))
    }

    fn compare(
        &self,
        (catalog, mut listed_at): (Catalog, DateTime<Utc>),
        connector: &Connector,
        status: &ClusterStatus,
    ) -> Result<()> {
        let serving = status.members.iter().filter(|it| it.status.as_ref().is_some_and(|it| !it.is_learner));
        let endpoint = serving.filter(|member| member.healthy).find_map(|member| member.endpoint.as_ref());
        let member = connector.connect_once(endpoint.ok_or_else(|| failed!("no member can be asked"))?)?;
        let identity = ClusterIdentity::of(status.cluster_id, &member.members()?);
        let mut catalog = catalog.of_cluster(&identity);
        self.sight.lock().store = Ok(Holdings::of(&catalog));
        let (asked_at, revision) = (runtime::now(), member.linearizable_revision()?);
        let seen = Reached {
            cluster_id: status.cluster_id,
            revision: Some(revision),
            witness: Some(member),
            needs_a_restore: false,
            repository: Some(self.repository),
            identities: Some(self.identities),
        };
        let mut latest = latest_of(Ok(catalog.clone()), &seen)?;
        self.check_stored(&catalog)?;

        let Some(flush_interval) = self.expected.flush_interval else {
            self.sight.lock().latest = Ok(latest);
            return Ok(());
        };
        // The first write after a pause is stored only a flush later, so that is waited for.
        let time_to_store = TimeDelta::from_std(flush_interval).unwrap_or_default() + MARGIN;
        loop {
            let is_recent =
                is_plausible(latest.moment.time) && listed_at - latest.moment.time <= time_to_store;
            let problem = match latest.moment.revision < revision && !is_recent {
                true => Some(format!(
                    "its changes after {} are not being stored; check that its job runs, and its log",
                    latest.moment
                )),
                false => (!self.has_job(&catalog, status.cluster_id))
                    .then(|| "no job stores its changes; start `backup run` with this file".to_owned()),
            };
            let is_settled = problem.is_none() || latest.moment.revision >= revision;
            let mut sight = self.sight.lock();
            (sight.latest, sight.problems) =
                (Ok(latest), Vec::from_iter(problem.map(|it| (Check::ChangesLagging, it))));
            drop(sight);
            if is_settled || runtime::now() > asked_at + time_to_store {
                return Ok(());
            }
            runtime::current().sleep(POLL);
            listed_at = runtime::now();
            catalog = self.repository.catalog()?.of_cluster(&identity);
            let moment = latest_of(Ok(catalog.clone()), &Reached::default())?.moment;
            let lost_revisions = latest.lost_revisions.map(|_| (revision - moment.revision).max(0));
            latest = Latest { moment, lost_revisions, ..latest };
        }
    }

    fn has_job(&self, catalog: &Catalog, cluster_id: Option<Id>) -> bool {
        let claims = catalog.claims.clone().or_else(|| self.repository.store.list(CLAIMS).ok());
        claims.zip(cluster_id).is_some_and(|(claims, id)| has_claimed_changes(&claims, id))
    }

    fn check_stored(&self, catalog: &Catalog) -> Result<()> {
        let Some(latest) = catalog.own()?.map(|history| history.latest()).transpose()? else { return Ok(()) };
        let (segments, manifest) = (&latest.backup.chain.segments, latest.backup.readable());
        let opens_it = |key: &String| manifest.is_some_and(|it| it.data.recipients.contains(key));
        if !self.recipients.given().iter().all(opens_it) {
            return Err(
                failed!("{latest} is not encrypted to all of the file's `recipients`").run(Command::Backup)
            );
        }
        let Some(room) = MOST_READ_LEN.checked_sub(manifest.map_or(0, |it| it.data.size)) else {
            return Ok(());
        };
        let are_many = segments.len() > MOST_READ_SEGMENTS && self.repository.store.is_remote();
        let latest = match are_many || segments.iter().map(|it| it.size).fold(0, u64::saturating_add) > room {
            true => StoredPoint { revision: latest.backup.entry().revision, ..latest },
            false => latest,
        };
        match self.repository.check_point(latest) {
            Ok(whole) if whole.revision < latest.revision => {
                Err(damaged!("the changes after revision {} are damaged", whole.revision))
            }
            Err(_) if self.repository.is_gone(latest.backup.entry()) => Ok(()),
            checked => checked.map(drop),
        }
    }
}

fn live(status: &ClusterStatus) -> Live {
    let health = match &status.failure {
        None => Health::Healthy,
        Some(error) if error.kind == ErrorKind::Damaged => Health::Damaged,
        Some(_) if status.has_quorum => Health::Degraded,
        Some(_) if status.lost_quorum => Health::NoQuorum,
        Some(_) => Health::Unknown,
    };
    let version = status.members.iter().filter_map(|member| member.version).min();
    Live { health, trouble: status.failure.as_ref().map(|error| error.message.clone()), version }
}

/// Any warning of `status` about the store counts, but for objects that no signer stands for, which no restore uses.
fn latest_of(catalog: Result<Catalog>, seen: &Reached<'_>) -> Result<Latest> {
    let (facts, serves) = (StoreFacts::of(catalog, seen), seen.revision.is_some());
    let warnings = facts.warnings(serves);
    if warnings.iter().any(|warning| warning.check != verdict::Check::Unsigned) {
        return Err(Error::failed(warnings.iter().map(|warning| &warning.message).join("; ")));
    }
    let best = facts.restorable.as_ref().ok_or_else(|| failed!("its store holds no good backup"))?;
    Ok(Latest {
        moment: best.moment,
        lost_revisions: best.lost_revisions,
        lacks_auth_changes: best.lacks_auth_changes,
    })
}
