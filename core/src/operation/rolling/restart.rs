//! Moves a roll's members onto a hop's release, one at a time, and puts back one that fails there.

use std::time::Duration;

use super::checks;
use super::cluster_version::recorded_minor;
use super::update::{Hop, HopKind, Purpose, Roll};
use crate::client::{Connection, MemberStatus};
use crate::cluster::{Cluster, Live, quorum_of};
use crate::host::Release;
use crate::operation::engine::Run;
use crate::release::Version;
use crate::{Error, ErrorKind, Guard, Result, guard, wait};

/// Long enough for an election, and short enough to report a second failure soon.
const HEALTH_GRACE: Duration = Duration::from_secs(15);

fn healthy<'l>(live: &'l Live<'_>, name: &str) -> Option<(&'l Connection, &'l MemberStatus)> {
    live.probe(name)?.healthy()
}

impl Roll {
    /// The members that are not yet healthy on the hop's release: those that are down first, the leader last.
    pub(super) fn pending<'h>(&self, hop: &'h Hop, live: &Live<'_>) -> Vec<&'h str> {
        let has_arrived = |name: &str, release: &Release| {
            healthy(live, name).is_some_and(|(_, status)| release.version.covers(status.version))
        };
        let mut names: Vec<&str> = hop
            .releases
            .iter()
            .filter(|(name, release)| !has_arrived(name, release))
            .map(|(name, _)| name.as_str())
            .collect();
        names.sort_by_key(|name| healthy(live, name).map(|(_, status)| status.is_leader()));
        names
    }

    /// Sees to it that at least `count` members are on the hop's release.
    pub(super) fn shift(&mut self, hop: &Hop, count: usize, run: &mut Run<'_>) -> Result<()> {
        if let Some((name, before)) =
            self.in_flight.clone().filter(|(name, _)| hop.releases.contains_key(name))
        {
            self.restart(hop, &name, &before, run)?;
        }
        loop {
            let live = self.look(hop, run)?;
            let pending = self.pending(hop, &live);
            let Some(&name) = pending.first().filter(|_| hop.releases.len() - pending.len() < count) else {
                return Ok(());
            };
            let seen =
                healthy(&live, name).map(|(_, status)| Release { version: status.version, location: None });
            let before = run
                .cluster
                .node(name)?
                .report()?
                .release
                .or(seen)
                .unwrap_or_else(|| hop.releases[name].clone());
            (self.in_flight, self.has_begun) = (Some((name.to_owned(), before.clone())), true);
            if self.purpose == Purpose::Upgrade {
                run.cluster.journal.note_upgrade_of(name, true);
            }
            run.record(self)?;
            self.restart(hop, name, &before, run)?;
        }
    }

    /// The live cluster, once it is fit to go on. Only a way back, or `--allow health`, goes on with a member down.
    pub(super) fn look<'a>(&self, hop: &Hop, run: &Run<'a>) -> Result<Live<'a>> {
        let needs_all = self.purpose != Purpose::Return && !run.allows(Guard::Health);
        let look = || {
            let live = run.cluster.live();
            live.require_quorum_of(self.cluster_id)?;
            if let Some(stranger) =
                live.roster.iter().find(|member| !hop.releases.contains_key(&live.name_of(member)))
            {
                return Err(Error::failed(format!(
                    "{} has joined since this was planned",
                    live.name_of(stranger)
                ))
                .next("run `etcdctl-plus operation abandon`"));
            }
            let trouble = live.voters().find_map(|voter| live.trouble(voter)).filter(|_| needs_all);
            trouble.map_or(Ok(live), |trouble| {
                Err(Error::failed(trouble).next("bring it back: `etcdctl-plus status` says how"))
            })
        };
        wait::until(
            "every member to be healthy before the next one stops",
            HEALTH_GRACE.min(run.cluster.site.patience),
            || Ok(look()),
        )
    }

    fn restart(&mut self, hop: &Hop, name: &str, before: &Release, run: &mut Run<'_>) -> Result<()> {
        let (release, node) = (&hop.releases[name], run.cluster.node(name)?);
        let (report, live) = (node.report()?, run.cluster.live());
        let floor = live.survey.healthy().iter().map(|(_, status)| status.revision).max().unwrap_or(0);
        let runs_target = match healthy(&live, name) {
            Some((_, status)) => release.version.covers(status.version),
            // After a kill it may still be starting. One that is being mended is stuck, and is restarted.
            None => {
                report.running
                    && before != release
                    && report.release.as_ref().is_some_and(|own| release.version.covers(own.version))
            }
        };
        if !runs_target {
            if healthy(&live, name).is_some() {
                self.clear_for_stop(hop, name, run).inspect_err(|_| {
                    self.in_flight = None;
                    self.note_if_back(name, run);
                    let _ = run.record(self);
                })?;
            }
            tracing::info!("restarting {name}: etcd {} to {}", before.version, release.version);
            run.cluster.node(name)?.stop()?;
        }
        if let Some(minor) = self.overtaken_by(hop, &run.cluster) {
            run.cluster.start(name, report.release.as_ref().unwrap_or(before))?;
            return Err(Error::failed(format!("the cluster version has moved to {minor} meanwhile"))
                .next("run `etcdctl-plus upgrade rollback`, which now goes back by a downgrade"));
        }
        let arrive = || run.cluster.start(name, release).and_then(|()| self.prove(name, release, floor, run));
        let outcome = arrive().map_err(|error| put_back(error, name, before, release, &run.cluster));
        if outcome.is_ok() || healthy(&run.cluster.live(), name).is_some() {
            self.in_flight = None;
        }
        if outcome.is_err() {
            self.note_if_back(name, run);
        }
        run.record(self).and(outcome)
    }

    fn note_if_back(&self, name: &str, run: &mut Run<'_>) {
        let running = healthy(&run.cluster.live(), name).map(|(_, status)| status.version);
        let journal = &mut run.cluster.journal;
        let came_from = journal.upgrade.as_ref().and_then(|record| record.from.get(name));
        let is_back = came_from.zip(running).is_some_and(|(old, running)| old.version.covers(running));
        if self.purpose == Purpose::Upgrade && is_back {
            journal.note_upgrade_of(name, false);
        }
    }

    /// Gives a member that was left starting the time to come up, since that can move the cluster version.
    pub(crate) fn let_arrive(&self, cluster: &Cluster<'_>) {
        let Some((name, _)) = &self.in_flight else { return };
        let _ = wait::until_true("a member to start", HEALTH_GRACE.min(cluster.site.patience), || {
            Ok(!cluster.node(name)?.report()?.running || healthy(&cluster.live(), name).is_some())
        });
    }

    /// Looks again just before the stop, and moves the leadership away, to a member that will not be stopped again.
    fn clear_for_stop(&self, hop: &Hop, name: &str, run: &Run<'_>) -> Result<()> {
        if hop.kind == HopKind::Up {
            // Somebody else's upgrade into the minor before may have ended only seconds ago.
            let is_ready =
                || Ok(recorded_minor(&run.cluster, Some(self.cluster_id)) >= hop.to.minor.previous());
            wait::until_true(
                "the cluster version to reach the minor before",
                run.cluster.site.patience,
                is_ready,
            )?;
        }
        let live = self.look(hop, run)?;
        let Some((_, status)) = healthy(&live, name) else { return Ok(()) };
        let (voters, up) = (live.voters().count(), live.healthy().len());
        if up - 1 < quorum_of(voters) && up < voters {
            return Err(Error::failed(format!("stopping {name} would cost the quorum"))
                .next("bring the unhealthy members back"));
        }
        if status.storage_version.is_some_and(|storage| storage.minor > hop.to.minor) {
            return Err(Error::failed(format!("the storage of {name} is too new for etcd {}", hop.to))
                .next("run `etcdctl-plus operation abandon`, and downgrade"));
        }
        if hop.kind == HopKind::Up && self.pending(hop, &live) == [name] {
            require_soundness(&live, name, run)?;
        }
        run.cluster.hand_over(status.member_id, |other| hop.to.covers(other.version))
    }

    /// It is the same member of the same cluster, on the release, caught up, and it agrees with the others.
    fn prove(&self, name: &str, release: &Release, floor: i64, run: &Run<'_>) -> Result<()> {
        let live = match run.cluster.wait_until_sound(&[name]) {
            Err(error) if error.kind == ErrorKind::Damaged && run.allows(Guard::HashAgreement) => {
                run.cluster.live()
            }
            other => other?,
        };
        let problem =
            match (healthy(&live, name), live.probe(name).and_then(|probe| probe.health.clone().ok())) {
                (Some((_, status)), _) if status.cluster_id != self.cluster_id => {
                    format!("it came up in cluster {}", status.cluster_id)
                }
                (Some((_, status)), _) if !release.version.covers(status.version) => {
                    format!("it came up on etcd {}", status.version)
                }
                (_, Some(revision)) if revision < floor => {
                    format!("it came up at revision {revision}, below {floor}")
                }
                (_, None) => "it is not healthy".to_owned(),
                _ => return Ok(()),
            };
        Err(Error::failed(problem).about(name))
    }
}

/// The last look before the point of no return. After a pause or a failure, the checks may be days old.
fn require_soundness(live: &Live<'_>, name: &str, run: &Run<'_>) -> Result<()> {
    if !run.allows(Guard::Alarms) {
        guard::enforce(checks::alarms(&live.leader().and_then(|(leader, _)| leader.alarms())), &[])?;
    }
    if !run.allows(Guard::HashAgreement) {
        run.cluster.wait_until_sound(&[name])?;
    }
    Ok(())
}

/// Starts a member that failed on `tried` on its old release again, if the cluster version still allows that.
fn put_back(error: Error, name: &str, before: &Release, tried: &Release, cluster: &Cluster<'_>) -> Error {
    let old: Version = before.version;
    if old == tried.version {
        return error;
    }
    let go_back = || {
        let node = cluster.node(name)?;
        node.stop()?;
        match recorded_minor(cluster, node.report()?.disk.and_then(|disk| disk.cluster_id())) {
            Some(minor) if minor > old.minor => {
                // It stays on the only release that can run it.
                let _ = cluster.start(name, tried);
                Err(Error::failed(format!("the cluster version is {minor} already")))
            }
            _ => cluster.start(name, before).and_then(|()| {
                cluster.wait_for(&format!("{name} to be healthy"), &[name], |live| {
                    live.probe(name).map_or(Ok(0), |probe| probe.health.clone())
                })
            }),
        }
    };
    let outcome = match go_back() {
        Ok(_) => format!("{name} is back on etcd {old}"),
        Err(second) => format!("{name} could not go back to etcd {old}: {second}"),
    };
    Error { message: format!("{name} failed on etcd {}: {error}; {outcome}", tried.version), ..error }
}
