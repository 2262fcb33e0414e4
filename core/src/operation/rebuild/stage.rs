//! Builds the new database once, on this machine, and sends it to every member.

use super::{Built, Origin, Rebuild, survivors};
use crate::backup::{self, Source, SourceName};
use crate::database::{self, Database};
use crate::datadir::Disk;
use crate::host::{Cargo, Report, Request};
use crate::operation::Site;
use crate::operation::live::quorum_of;
use crate::operation::revision;
use crate::operation::runner::{Image, Run};
use crate::{Error, Id, Result};

impl Image {
    /// Does all that `backup verify` does.
    pub(super) fn of_source(site: &Site, source: &Source) -> Result<Self> {
        let file = site.context.scratch_file()?;
        let database = backup::verify_into(&site.context, source, &file)?.0.database;
        Ok(Self { file, database })
    }

    /// Becomes a fresh copy of itself, and returns the database that it was.
    fn rewrite(&mut self, site: &Site) -> Result<Database> {
        tracing::info!("rewriting the database");
        let file = site.context.scratch_file()?;
        let database = self.database.rewrite(&file)?;
        Ok(std::mem::replace(self, Self { file, database }).database)
    }

    fn of_named_source(site: &Site, name: &SourceName) -> Result<(Self, String)> {
        let source = Source::reopen(name, site.repository.as_ref())?;
        Ok((Self::of_source(site, &source)?, source.to_string()))
    }
}

impl Rebuild {
    pub(super) fn stage(&mut self, run: &mut Run<'_>) -> Result<()> {
        let reports = self.reports(run)?;
        let lacking = self
            .seats
            .iter()
            .zip(&reports)
            .find(|(_, report)| !report.is_staged && !self.is_installed(report));
        let has_begun = reports.iter().any(|report| self.is_touched(report, &run.tag()));
        match (&self.built, lacking) {
            (Some(_), Some((seat, _))) if has_begun => {
                return Err(Error::failed(format!("the data that was staged on {} is gone", seat.name))
                    .next("run `etcdctl-plus operation abandon`, and start afresh"));
            }
            // A state that was taken from the members is taken again, in case they have run since.
            (Some(_), None) if has_begun || !self.origin.is_the_old_cluster() => return Ok(()),
            _ => {}
        }
        self.built = None;
        run.record(self)?;

        let (mut image, from) = self.obtain(run, &reports)?;
        // A change of version gets a fresh file, with no page that the other minor wrote.
        let source = self.purpose().map(|_| image.rewrite(run.cluster.site)).transpose()?;
        let summary = &image.database.summary;
        let floor =
            if self.bump == 0 { summary.revision } else { summary.revision.max(self.highest_revision) };
        let hash = source
            .as_ref()
            .map(|source| source.check_and_hash(summary.revision, summary.compact_revision))
            .transpose()?;
        let built = Built {
            hash: hash.and_then(|(_, hash)| hash),
            from,
            source_revision: summary.revision,
            revision: revision::bumped(floor, self.bump)?,
        };
        self.founding.raft_index =
            revision::founding_raft_index(summary, built.revision, self.highest_raft_index);
        let rewritten = database::retarget(
            &image.file,
            &image.database,
            &self.founding,
            self.target.minor.traits()?,
            built.revision,
        )?;
        source.map_or(Ok(()), |source| rewritten.require_same_data(&source))?;
        self.send(run, &Image { file: image.file, database: rewritten })?;
        self.built = Some(built);
        run.record(self)
    }

    /// The source's database, and a few words that name it.
    fn obtain(&mut self, run: &mut Run<'_>, reports: &[Report]) -> Result<(Image, String)> {
        let site = run.cluster.site;
        if self.origin.is_the_old_cluster() {
            for (seat, report) in self.seats.iter_mut().zip(reports) {
                seat.old_log = report.disk.as_ref().and_then(|disk| disk.log.clone().ok());
            }
        }
        match &self.origin {
            Origin::Empty => {
                let file = site.context.scratch_file()?;
                Ok((Image { database: Database::create_empty(&file)?, file }, "nothing".to_owned()))
            }
            Origin::Backup { source } => match run.image.take() {
                Some(image) => Ok((image, source.to_string())),
                None => {
                    let source =
                        Source::reopen(source, self.source_store.as_ref().or(site.repository.as_ref()))?;
                    Ok((Image::of_source(site, &source)?, source.to_string()))
                }
            },
            Origin::FinalState { cluster_id, .. } => {
                match run.final_state.take().filter(|state| state.is_proven_by(reports)) {
                    Some(state) => Ok((state.image, "the leader's final state".to_owned())),
                    None => {
                        let is_sound =
                            |disk: &&Disk| disk.database.is_ok() && disk.cluster_id() == Some(*cluster_id);
                        if reports.iter().filter_map(|report| report.disk.as_ref()).filter(is_sound).count()
                            < quorum_of(reports.len())
                        {
                            return Err(Error::failed(
                                "fewer than a majority of the disks can be read, so writes could be lost",
                            )
                            .next("run `etcdctl-plus recover`"));
                        }
                        salvage(run, *cluster_id, None, None, &mut self.caveats)
                            .map_err(|error| error.next("run the command again while the cluster is up"))
                    }
                }
            }
            Origin::Survivors { cluster_id, from, etcd_binary, backup } => {
                let (image, from) =
                    salvage(run, *cluster_id, from.as_deref(), etcd_binary.as_deref(), &mut self.caveats)?;
                match backup {
                    Some(name @ SourceName::Stored { revision, .. })
                        if *revision > image.database.summary.revision =>
                    {
                        tracing::info!(
                            "{from} ends at revision {}, so {name} is newer",
                            image.database.summary.revision
                        );
                        drop(image);
                        Image::of_named_source(site, name).map_err(|error| {
                            error.next("to take a disk instead, name its member with --from")
                        })
                    }
                    _ => Ok((image, from)),
                }
            }
        }
    }

    fn send(&self, run: &Run<'_>, image: &Image) -> Result<()> {
        let len = image.database.summary.size;
        tracing::info!("sending {} to each member", bytesize::ByteSize(len));
        let sent = run.cluster.on_each(&self.names(), |node| {
            let member = self.founding.members.iter().find(|member| {
                member.name == node.spec.name && member.peer_urls == [node.spec.peer_url.clone()]
            });
            let member = member.ok_or_else(|| {
                Error::usage(format!(
                    "the peer-url of {} has changed since this operation began",
                    node.spec.name
                ))
            })?;
            let meter =
                run.cluster.site.context.progress.start(&format!("staging on {}", node.spec.name), Some(len));
            let request = Request::Stage { founding: self.founding.clone(), member_id: member.id, len };
            node.host()?.exchange::<()>(request, Some(Cargo { file: &image.file, meter: meter.as_ref() }))
        });
        sent.map(drop)
    }
}

impl Origin {
    fn is_the_old_cluster(&self) -> bool {
        matches!(self, Self::Survivors { .. } | Self::FinalState { .. })
    }
}

/// The whole state of the best stopped disk. The choice is made now, since logs can grow until the stop.
/// Disks can also have been lost since the plan, which adds to `caveats`.
fn salvage(
    run: &Run<'_>,
    cluster_id: Id,
    from: Option<&str>,
    etcd_binary: Option<&str>,
    caveats: &mut Vec<String>,
) -> Result<(Image, String)> {
    let (cluster, reports) = (&run.cluster, run.cluster.reports());
    let disks = survivors::sound_disks(cluster, &reports);
    let best = survivors::best(&disks, cluster_id, from)
        .ok_or_else(|| Error::failed("no sound disk of the cluster is left"))?;
    let missing = survivors::check_majority(&disks, &best, from.is_some(), cluster.nodes.len());
    caveats.extend(missing.map(|finding| finding.message).filter(|message| !caveats.contains(message)));
    let name = format!("the disk of {}", best.spec.name);
    tracing::info!(
        "taking {name}, whose log ends at term {}, index {}",
        best.log.last_term,
        best.log.last_index
    );
    let file = cluster.site.context.scratch_file()?;
    let meter = cluster.site.context.progress.start(&format!("fetching {name}"), None);
    let request = Request::Salvage {
        binary: etcd_binary.or(best.binary()).map(str::to_owned),
        patience: cluster.site.patience,
    };
    cluster
        .node(&best.spec.name)?
        .host()?
        .exchange::<()>(request, Some(Cargo { file: &file, meter: meter.as_ref() }))?;
    let database = Database::of_file(&file).and_then(|database| database.check().map(|_| database));
    let database = database.map_err(|error| {
        error.about(&name).next("take another member's disk with --from, or restore a backup")
    })?;
    Ok((Image { file, database }, name))
}
