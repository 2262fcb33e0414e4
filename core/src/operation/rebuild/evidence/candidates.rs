//! Brings databases to the end of the best log, each on a copy, so that they can be compared.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::route::Route;
use super::survivors::Survivor;
use crate::cluster::Cluster;
use crate::database::{Content, Database};
use crate::datadir::Log;
use crate::error::IoContext;
use crate::host::{Host, Payload, Replay};
use crate::restore::{DbFile, checks};
use crate::{Error, Finding, Guard, Result, parallel};

/// The database that entries are applied to.
#[derive(Clone)]
pub(super) enum Base<'a> {
    Disk(Survivor<'a>),
    Empty,
    /// With its name.
    Backup(String),
    /// What could be read of a damaged one.
    Rescued,
}

pub(super) struct Candidate<'a> {
    pub base: Base<'a>,
    pub route: Route,
    pub content: Content,
    /// The host that keeps the database, and under which number.
    holder: Survivor<'a>,
    slot: usize,
}

impl<'a> Candidate<'a> {
    pub(super) fn disk(&self) -> Option<Survivor<'a>> {
        if let Base::Disk(disk) = self.base { Some(disk) } else { None }
    }
}

pub(super) struct Replayer<'a> {
    cluster: &'a Cluster<'a>,
    /// The best first.
    pub logs: Vec<Survivor<'a>>,
    /// Where etcd can be run.
    hosts: Vec<Survivor<'a>>,
    binary: Option<&'a str>,
    ignores_space: bool,
    slots: AtomicUsize,
}

impl<'a> Replayer<'a> {
    pub(super) fn new(
        cluster: &'a Cluster<'a>,
        logs: Vec<Survivor<'a>>,
        hosts: &[Survivor<'a>],
        binary: Option<&'a str>,
        ignores_space: bool,
    ) -> Self {
        Self { cluster, logs, hosts: hosts.to_vec(), binary, ignores_space, slots: AtomicUsize::new(0) }
    }

    /// The term and index at which candidates are compared.
    pub(super) fn end(&self) -> (u64, u64) {
        self.logs.first().map_or((0, 0), |disk| disk.files.log.end)
    }

    pub(super) fn route(&self, applied: u64) -> Route {
        Route::find(&self.logs.iter().map(|disk| &disk.files.log).collect::<Vec<&Log>>(), applied)
    }

    /// Each on its own host, all at once. One that fails there is tried on a host where etcd did run.
    pub(super) fn replay_disks(&self, disks: &[(Survivor<'a>, Route)]) -> Vec<Result<Candidate<'a>>> {
        let mut results =
            parallel::map(disks, |(disk, route)| self.replay_on(*disk, Base::Disk(*disk), None, route));
        let able = results.iter().flatten().find(|done| !done.route.parts.is_empty()).map(|done| done.holder);
        for (result, (disk, route)) in results.iter_mut().zip(disks).filter(|(result, _)| result.is_err()) {
            let Some(host) = able else { break };
            let retried = self
                .read_database(*disk)
                .and_then(|file| self.replay_on(host, Base::Disk(*disk), Some(&file), route));
            if retried.is_ok() {
                *result = retried;
            }
        }
        results
    }

    /// On the first host that can do it.
    pub(super) fn replay_file(
        &self,
        base: &Base<'a>,
        database: &File,
        route: &Route,
    ) -> Result<Candidate<'a>> {
        let mut failure: Option<Error> = None;
        for host in &self.hosts {
            match self.replay_on(*host, base.clone(), Some(database), route) {
                Ok(candidate) => return Ok(candidate),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| Error::failed("no host is left to run etcd on")))
    }

    /// Without `database`, that of `host`.
    fn replay_on(
        &self,
        host: Survivor<'a>,
        base: Base<'a>,
        database: Option<&File>,
        route: &Route,
    ) -> Result<Candidate<'a>> {
        let temp_dir = &self.cluster.site.context.temp_dir;
        let payload = self.cluster.site.context.scratch_file()?;
        let copy = |mut file: &File| {
            std::io::Seek::rewind(&mut file).and_then(|()| std::io::copy(&mut file, &mut &payload))
        };
        let database_len = database.map(copy).transpose().cannot("copy a database into", temp_dir)?;
        for (position, entries) in &route.parts {
            self.transfer("reading the log of", self.logs[*position], &payload, |host, into| {
                host.read_entries(entries, into)
            })?;
        }
        let excerpt_len =
            payload.metadata().cannot("read a file in", temp_dir)?.len() - database_len.unwrap_or(0);
        if excerpt_len > 0 || database.is_some() {
            self.require_room(host, database_len.unwrap_or(host.files.database_len), excerpt_len)?;
        }
        let slot = self.slots.fetch_add(1, Ordering::Relaxed);
        let replay = Replay {
            slot,
            database_len,
            excerpt_len,
            raft_index: self.end().1,
            binary: self.binary.or(host.binary()).map(str::to_owned),
            timeout: self.cluster.site.patience,
        };
        let content = self
            .transfer("applying the log on", host, &payload, |host, input| host.replay_wal(&replay, input))?;
        Ok(Candidate { base, route: route.clone(), content, holder: host, slot })
    }

    /// The entries are in the copy's WAL, and then in its database too.
    fn require_room(&self, host: Survivor<'_>, database_len: u64, excerpt_len: u64) -> Result<()> {
        let shares_device = |other: &&Survivor<'_>| {
            other.host.spec.shares_host_with(host.host.spec) && other.report.device == host.report.device
        };
        let lack = checks::disk_space(
            &format!("the data-dir of {}", host.name()),
            host.report.free_bytes,
            database_len.saturating_add(excerpt_len.saturating_mul(2)),
            self.hosts.iter().filter(shares_device).count() as u64,
        );
        lack.filter(|_| !self.ignores_space).map_or(Ok(()), |Finding { message, remedy, .. }| {
            Err(Error::refused(format!("{}: {message} for a copy of its database and log", Guard::DiskSpace))
                .next(format!("{remedy}; or accept the risk with --allow {}", Guard::DiskSpace)))
        })
    }

    /// Valid or not.
    pub(super) fn read_database(&self, disk: Survivor<'_>) -> Result<File> {
        let file = self.cluster.site.context.scratch_file()?;
        self.transfer("fetching the database of", disk, &file, |host, into| host.read_database(into))?;
        Ok(file)
    }

    /// Each candidate can be fetched once.
    pub(super) fn fetch(&self, candidate: &Candidate<'_>) -> Result<DbFile> {
        let file = self.cluster.site.context.scratch_file()?;
        self.transfer("fetching the database from", candidate.holder, &file, |host, into| {
            host.fetch_replay(candidate.slot, into)
        })?;
        let database = Database::of_file(&file)?;
        if database.content()? != candidate.content {
            return Err(Error::failed(format!(
                "the database from {} changed while it was read",
                candidate.holder.name()
            ))
            .next("run `etcdctl-plus cluster stop`, and then this command again"));
        }
        Ok(DbFile { file, database })
    }

    /// Runs `work` under a progress bar.
    fn transfer<T>(
        &self,
        doing: &str,
        disk: Survivor<'_>,
        file: &File,
        work: impl FnOnce(&Host<'_>, Payload<'_>) -> Result<T>,
    ) -> Result<T> {
        let meter = self.cluster.site.context.progress.start(&format!("{doing} {}", disk.name()), None);
        work(disk.host, Payload { file, meter: meter.as_ref() })
    }
}

/// Frees the room that the copies take.
impl Drop for Replayer<'_> {
    fn drop(&mut self) {
        for host in &self.hosts {
            // A host that fails here has lost them with its connection.
            let _ = host.host.drop_replays();
        }
    }
}
