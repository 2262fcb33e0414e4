//! Builds the new database once, on this machine, and sends it to every member.

use super::evidence::{Evidence, Question, Verdict};
use super::{Built, Origin, Rebuild};
use crate::cluster::{Site, quorum_of};
use crate::database::{self, Database};
use crate::datadir::{Disk, LogState};
use crate::host::{Payload, Report};
use crate::operation::engine::Run;
use crate::restore::{Image, revision};
use crate::source::{Source, verify_into};
use crate::{Error, Finding, Guard, Result, Severity};

impl Image {
    /// Does all that `backup verify` does.
    pub(super) fn of_source(site: &Site, source: &Source) -> Result<Self> {
        let file = site.context.scratch_file()?;
        let database = verify_into(&site.context, source, &file)?.0.database;
        Ok(Self { file, database })
    }

    /// Becomes a fresh copy of itself, and returns the database that it was.
    fn rewrite(&mut self, site: &Site) -> Result<Database> {
        tracing::info!("rewriting the database");
        let file = site.context.scratch_file()?;
        let database = self.database.rewrite(&file)?;
        Ok(std::mem::replace(self, Self { file, database }).database)
    }
}

impl Rebuild {
    pub(super) fn stage(&mut self, run: &mut Run<'_>) -> Result<()> {
        let reports = self.reports(run)?;
        let lacking = self.seats.iter().zip(&reports).find(|(_, report)| !self.has_new_data(report));
        let has_begun = reports.iter().any(|report| self.is_touched(report, &run.tag()));
        if self.lost_source(&reports, &run.tag()).is_some() {
            if self.has_copy(&reports) && !self.may_have_served(run)? {
                return self.share_copy(run, &reports);
            } else if self.built.is_none() {
                self.keep_rebuilt(run)?;
            }
        }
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
        self.send(run, &self.names(), &Image { file: image.file, database: rewritten })?;
        self.built = Some(built);
        run.record(self)
    }

    fn has_new_data(&self, report: &Report) -> bool {
        report.is_staged || self.is_installed(report)
    }

    /// Whether any member has the finished database.
    pub(super) fn has_copy(&self, reports: &[Report]) -> bool {
        self.built.is_some() && reports.iter().any(|report| self.has_new_data(report))
    }

    /// Stages one member's copy on those that have lost theirs. No rebuilt member may have had a leader.
    fn share_copy(&self, run: &Run<'_>, reports: &[Report]) -> Result<()> {
        let (holders, lacking): (Vec<_>, Vec<_>) =
            (self.names().into_iter().zip(reports)).partition(|(_, report)| self.has_new_data(report));
        let holder = holders.iter().min_by_key(|(_, report)| (!report.is_staged, report.running));
        let Some((name, report)) = holder.filter(|_| !lacking.is_empty()) else { return Ok(()) };
        let (node, context) = (run.cluster.node(name)?, &run.cluster.site.context);
        if !report.is_staged {
            node.stop()?;
        }
        let (file, meter) =
            (context.scratch_file()?, context.progress.start(&format!("fetching from {name}"), None));
        let into = Payload { file: &file, meter: meter.as_ref() };
        if report.is_staged { node.read_staged(into) } else { node.read_database(into) }?;
        let names: Vec<&str> = lacking.iter().map(|(name, _)| *name).collect();
        self.send(run, &names, &Image { database: Database::of_file(&file)?, file })
    }

    /// The source's database, and a few words that name it.
    fn obtain(&mut self, run: &mut Run<'_>, reports: &[Report]) -> Result<(Image, String)> {
        let site = run.cluster.site;
        if self.origin.is_the_old_cluster() && self.note_old_logs(reports) {
            run.image = None;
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
                if let Some(state) = run.final_state.take().filter(|state| state.is_proven_by(reports)) {
                    return Ok((state.image, "the leader's final state".to_owned()));
                }
                let is_sound = |disk: &&Disk| disk.database.is_ok() && disk.cluster_id() == Some(*cluster_id);
                let sound = reports.iter().filter_map(|report| report.disk.as_ref()).filter(is_sound).count();
                if sound < quorum_of(reports.len()) {
                    return Err(Error::failed(
                        "fewer than a majority of the disks can be read, so writes could be lost",
                    )
                    .next("run `etcdctl-plus recover`"));
                }
                let question = Question {
                    cluster_id: Some(*cluster_id),
                    from: None,
                    etcd_binary: None,
                    ignores_space: run.allows(Guard::DiskSpace),
                };
                let verdict = decide(run, question, None)
                    .map_err(|error| error.next("run the command again while the cluster is up"))?;
                Ok((verdict.image, verdict.from))
            }
            Origin::Survivors { cluster_id, from, etcd_binary, backup } => {
                if let Some(planned) = run.image.take().zip(self.planned_from.take()) {
                    return Ok(planned);
                }
                let question = Question {
                    cluster_id: Some(*cluster_id),
                    from: from.as_deref(),
                    etcd_binary: etcd_binary.as_deref(),
                    ignores_space: run.allows(Guard::DiskSpace),
                };
                let latest =
                    backup.as_ref().map(|name| Source::reopen(name, site.repository.as_ref())).transpose()?;
                let verdict = decide(run, question, latest.as_ref())?;
                let new: Vec<String> =
                    verdict.caveats().filter(|caveat| !self.caveats.contains(caveat)).collect();
                self.caveats.extend(new);
                Ok((verdict.image, verdict.from))
            }
        }
    }

    /// `reports` are in the order of the seats. Returns whether any log ends elsewhere than was noted before.
    pub(super) fn note_old_logs<'r>(&mut self, reports: impl IntoIterator<Item = &'r Report>) -> bool {
        let end = |log: &Option<LogState>| log.map(|log| (log.last_term, log.last_index));
        let mut has_changed = false;
        for (seat, report) in self.seats.iter_mut().zip(reports) {
            let now = report.disk.as_ref().and_then(|disk| disk.log.clone().ok());
            has_changed |= end(&now) != end(&seat.old_log);
            seat.old_log = now;
            seat.had_data = report.disk.is_some();
        }
        has_changed
    }

    fn send(&self, run: &Run<'_>, names: &[&str], image: &Image) -> Result<()> {
        let len = image.database.summary.size;
        tracing::info!("sending {} to each member", bytesize::ByteSize(len));
        let sent = run.cluster.on_each(names, |node| {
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
            node.stage(&self.founding, member.id, Payload { file: &image.file, meter: meter.as_ref() }, len)
        });
        sent.map(drop)
    }
}

impl Origin {
    fn is_the_old_cluster(&self) -> bool {
        matches!(self, Self::Survivors { .. } | Self::FinalState { .. })
    }
}

/// Logs can grow until the stop, and disks can be lost, so the plan's guards are checked again.
fn decide(run: &Run<'_>, question: Question<'_>, latest: Option<&Source>) -> Result<Verdict> {
    let reports = run.cluster.reports();
    let evidence = Evidence::gather(&run.cluster, &reports);
    let inquiry = evidence.ask(question)?;
    if inquiry.cluster_id().is_some_and(|id| Some(id) != question.cluster_id) {
        return Err(Error::failed("no disk of the cluster is left"));
    }
    let verdict = inquiry.decide(latest)?;
    let blocks = |finding: &&Finding| finding.severity == Severity::Blocker && !run.allows(finding.check);
    if let Some(Finding { check, message, remedy, .. }) = verdict.findings.iter().find(blocks) {
        return Err(Error::failed(message).next(format!("{remedy}; or accept the risk with --allow {check}")));
    }
    tracing::info!("taking {}", verdict.from);
    Ok(verdict)
}
