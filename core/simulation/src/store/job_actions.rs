//! What a seed does with its jobs.

use std::rc::Rc;
use std::time::Duration;

use chrono::TimeDelta;
use etcdplus_backup::CreateOptions;
use etcdplus_base::{Context, ErrorKind, Guard, Identities, Result};
use etcdplus_repository::Policy;

use super::cast::{Cast, Setting};
use super::etcd::Data;
use super::jobs::RunningJob;
use super::names::{COPY, MAIN, OURS};

impl Cast {
    pub(super) fn run_what_is_due(&self) -> Result<()> {
        self.job().run_due()
    }

    /// One of the two, which is started if it does not run.
    fn job(&self) -> Rc<RunningJob> {
        let at = usize::from(self.chance(0.25));
        let running =
            self.jobs.borrow()[at].clone().filter(|job| !job.process.state().is_dead && !self.chance(0.03));
        self.world.lock().note(format!("  job {at}{}", if running.is_none() { " starts" } else { "" }));
        let job = running.unwrap_or_else(|| {
            let retention = if self.chance(0.4) { self.policy() } else { Policy::default() };
            let (context, options) = (
                Context { identities: Identities::default(), ..self.context() },
                self.options(CreateOptions::default()),
            );
            Rc::new(RunningJob::new(self.process(OURS), context, options, retention))
        });
        self.jobs.borrow_mut()[at] = Some(job.clone());
        job
    }

    pub(super) fn follow(&self) -> Result<()> {
        let job = self.job();
        if self.chance(0.6) {
            self.write_to(OURS);
        }
        let watched = job.watch();
        if self.world.lock().is_remote && self.chance(0.3) {
            job.stand_by(self.cluster(OURS).data.revision - self.number(0..3) as i64);
            self.world.lock().count("stood by");
        }
        watched.and(if self.chance(0.8) { job.ship() } else { Ok(()) })
    }

    /// Each of the threads of `--copy-to` may get a turn. That of the changes often runs ahead of a new backup.
    pub(super) fn follow_and_copy(&self) -> Result<()> {
        let job = self.job();
        let newest = self.chance(0.6).then(|| job.copy_newest()).transpose();
        let changes = (0..self.number(1..4)).try_for_each(|_| {
            self.write_to(OURS);
            if self.chance(0.2) {
                self.create(OURS, CreateOptions::default())?;
            }
            job.watch().and_then(|()| job.watch()).and_then(|()| job.ship())?;
            if job.copy_changes()? {
                self.world.lock().count("changes copied");
            }
            Ok(())
        });
        let older = self.chance(0.5).then(|| job.copy_older()).transpose();
        newest.and(older).and(changes)
    }

    /// A copy that says it has caught up has the first store's `latest`. In a sound world it does catch up.
    fn settle_the_copy(&self, job: &RunningJob) {
        let copied = job.copy_newest().and_then(|is_done| job.copy_older().map(|()| is_done));
        self.write_to(OURS);
        let is_stored = job.watch().and_then(|()| job.watch()).and_then(|()| job.ship()).is_ok();
        let copied = copied.and_then(|is_done| Ok(is_done && job.copy_changes()?));
        let [first, second] = [MAIN, COPY]
            .map(|store| self.oracle.latest_in(store, OURS).map(|it| (it.revision, it.auth, it.keys())).ok());
        let mut world = self.world.lock();
        let ledger = &world.ledger;
        let is_sound = !ledger.has_damage && !ledger.has_accident && !ledger.has_diverged;
        if matches!(copied, Ok(true)) && is_stored {
            world.count("copies caught up");
            // The job does not read back what is there already.
            let holds = first == second || (second.is_none() && world.ledger.has_damage);
            world.expect(holds, || format!("the copy has {second:?}, and the first store {first:?}"));
        } else {
            let is_refused = copied.as_ref().is_err_and(|error| error.kind == ErrorKind::Refused);
            world.expect(!is_sound || is_refused, || format!("the copy does not catch up: {copied:?}"));
        }
    }

    /// Enough segments for a merge.
    pub(super) fn write_for_long(&self) -> Result<()> {
        let job = self.job();
        (0..21).try_for_each(|_| {
            self.write_to(OURS);
            job.watch().and_then(|()| job.ship())
        })
    }

    /// The job is healthy only while `latest` restores.
    pub(super) fn check(&self) -> Result<()> {
        let (job, steps) = (self.job(), self.steps.get());
        // It reads a long chain back only now and then.
        job.is_healthy();
        let mut world = self.world.lock();
        // In a bucket, each of its objects counts for five minutes.
        let minutes = if world.is_remote && world.ledger.has_damage { 24 * 60 } else { 10 };
        world.clock += Duration::from_mins(minutes);
        drop(world);
        if job.is_healthy() && steps == self.steps.get() && self.cluster(OURS).has_quorum() {
            let latest = self.oracle.latest(OURS);
            let mut world = self.world.lock();
            world.count("healthy");
            // Whether a forgery comes after the end goes by the clock, so a job with a wrong one judges otherwise.
            let is_excused = self.setting == Setting::Signed && job.process.skew != TimeDelta::zero();
            world.expect(latest.is_ok() || is_excused, || {
                format!("the job is healthy, but: {}", latest.unwrap_err().in_one_line())
            });
        }
        job.mend()
    }

    /// Once the faults are over, a job brings the store up to date, whatever state that is in.
    pub(super) fn settle(&self) -> Result<()> {
        self.overlap.set(0.0);
        let mut world = self.world.lock();
        (world.fault_rate, world.clusters[OURS].diverged) = (0.0, None);
        world.clusters[OURS].is_up.fill(true);
        let has_accident = world.ledger.has_accident || world.ledger.has_diverged;
        drop(world);
        let process = || self.world.process(OURS, TimeDelta::zero());
        let context = Context { allowed: vec![Guard::OtherCluster], ..self.context() };
        let recipients = Some(self.key.0.clone()).filter(|_| self.encryption > 0.0).unwrap_or_default();
        let options = CreateOptions { recipients, ..CreateOptions::default() };
        if has_accident {
            let (process, options) = (process(), CreateOptions { accepts_setback: true, ..options.clone() });
            process.state().writer.accepts_setback = true;
            drop(process.act(|| {
                etcdplus_backup::create(&context, &process.connector(), &process.repository(MAIN), &options)
            }));
        }
        let job = RunningJob::new(process(), context, options, self.policy());
        let settled = (0..4).any(|_| {
            self.write_to(OURS);
            self.world.lock().clock += Duration::from_secs(1200);
            let steps = [job.run_due(), job.watch(), job.watch(), job.ship()];
            self.world
                .lock()
                .note(format!("  {:?}", steps.map(|step| step.err().map(|it| it.in_one_line()))));
            let live = self.cluster(OURS).data;
            let is_current = |latest: Data| {
                (latest.revision, latest.auth, latest.keys()) == (live.revision, live.auth, live.keys())
            };
            (job.is_healthy() && self.oracle.latest(OURS).is_ok_and(is_current)) || job.mend().is_err()
        });
        let latest = self.oracle.latest(OURS).map(|latest| latest.revision);
        if settled && self.setting == Setting::Copied {
            self.settle_the_copy(&job);
        }
        let mut world = self.world.lock();
        world.expect(settled, || format!("the job does not catch up: `latest` is {latest:?}"));
        if world.ledger.is_undecidable {
            world.count("undecidable");
        }
        Ok(())
    }
}
