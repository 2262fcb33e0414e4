//! A continuous job, with each of its threads cut into steps.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use chrono::{DurationRound, TimeDelta};
use etcdplus_backup::job::{Job, JobState, Limits, Monitor, Relay, Routine, Schedule, SecondStore};
use etcdplus_backup::{CreateOptions, Memory, Packer, Shipper};
use etcdplus_base::{Context, ErrorKind, Result, runtime};
use etcdplus_repository::{Policy, Repository};

use super::names::{COPY, MAIN};
use super::world::Process;

pub(super) struct RunningJob {
    pub(super) process: Process,
    context: Context,
    options: CreateOptions,
    retention: Policy,
    repository: Repository,
    second: Repository,
    relay: RefCell<Relay>,
    monitor: Monitor,
    state: JobState,
    limits: Limits,
    /// A second step that may take a backup would wait for the first, on the same thread.
    is_backing_up: Cell<bool>,
    following: RefCell<(Memory, Option<Session>)>,
}

pub(super) struct Session {
    packer: Packer,
    shipper: Shipper,
    is_watching: bool,
}

impl RunningJob {
    pub(super) fn new(process: Process, context: Context, options: CreateOptions, retention: Policy) -> Self {
        Self {
            repository: process.repository(MAIN).sparing_requests(context.temp_dir.clone()),
            second: process.repository(COPY),
            relay: RefCell::default(),
            monitor: Monitor::new(None, None),
            limits: Limits::of_one_cluster(),
            state: JobState::default(),
            is_backing_up: Cell::new(false),
            following: RefCell::default(),
            process,
            context,
            options,
            retention,
        }
    }

    fn with_job<T>(&self, work: impl FnOnce(&Job<'_>) -> T) -> T {
        let job = Job {
            context: &self.context,
            connect: &{
                let process = self.process.clone();
                move || Ok(process.connector())
            },
            repository: &self.repository,
            routine: Routine { options: self.options.clone(), retention: self.retention.clone(), ping: None },
            monitor: &self.monitor,
            schedule: Schedule::parse("@every 1h", chrono_tz::UTC).unwrap(),
            drills: None,
            continuous: Some(Duration::ZERO),
            second: Some(SecondStore { repository: self.second.clone(), is_pruned: true }),
            limits: &self.limits,
            takeover_after: Duration::from_secs(3600),
            state: &self.state,
        };
        self.process.act(|| work(&job))
    }

    fn backing_up(&self, work: impl FnOnce(&Job<'_>) -> Result<()>) -> Result<()> {
        if self.is_backing_up.replace(true) {
            return Ok(());
        }
        let outcome = self.with_job(work);
        self.is_backing_up.set(false);
        outcome
    }

    pub(super) fn run_due(&self) -> Result<()> {
        self.backing_up(|job| {
            job.run_due(runtime::now().duration_trunc(TimeDelta::hours(1)).unwrap(), &mut None).map(drop)
        })
    }

    pub(super) fn is_healthy(&self) -> bool {
        let (began, has_met_a_fault) =
            (self.process.world.lock().log.len(), self.process.state().has_met_a_fault);
        let is_healthy = self.with_job(|job| job.check());
        let mut state = self.process.state();
        if !has_met_a_fault && !state.has_met_a_fault && self.following.try_borrow().is_ok() {
            state.writer.checked = began;
        }
        is_healthy
    }

    pub(super) fn mend(&self) -> Result<()> {
        self.backing_up(|job| {
            job.mend();
            Ok(())
        })
    }

    pub(super) fn copy_newest(&self) -> Result<bool> {
        self.with_job(|job| job.copier().unwrap().copy_newest())
    }

    pub(super) fn copy_older(&self) -> Result<()> {
        self.with_job(|job| job.copier().unwrap().copy_older())
    }

    pub(super) fn copy_changes(&self) -> Result<bool> {
        let Ok(mut relay) = self.relay.try_borrow_mut() else { return Ok(false) };
        self.with_job(|job| job.copier().unwrap().copy_changes(&mut relay))
    }

    /// Opens a session, or packs what the watch has brought.
    pub(super) fn watch(&self) -> Result<()> {
        let Ok(mut following) = self.following.try_borrow_mut() else { return Ok(()) };
        match &mut *following {
            (memory, session @ None) => self.backing_up(|job| {
                let (packer, shipper) =
                    job.with_follower(Duration::ZERO, |follower| follower.open(memory))?;
                *session = Some(Session { packer, shipper, is_watching: true });
                Ok(())
            }),
            (memory, Some(session)) if session.is_watching => self.with_job(|job| {
                job.with_follower(Duration::ZERO, |follower| {
                    let watched = session.packer.step(follower, true);
                    if watched.is_err() {
                        drop(session.packer.finish(follower));
                        session.is_watching = false;
                        follower.note_end(memory, &watched);
                    }
                    watched
                })
            }),
            _ => Ok(()),
        }
    }

    /// Lets go of its oldest segments, as if another copy had stored them, whether or not one has.
    pub(super) fn stand_by(&self, stored: i64) {
        let Ok(mut following) = self.following.try_borrow_mut() else { return };
        let (_, Some(Session { packer, shipper, .. })) = &mut *following else { return };
        let mut held = VecDeque::from(std::mem::take(&mut packer.ready));
        shipper.stand_by(&mut held, stored, usize::MAX);
        packer.ready = held.into();
    }

    pub(super) fn ship(&self) -> Result<()> {
        let Ok(mut following) = self.following.try_borrow_mut() else { return Ok(()) };
        let (memory, Some(Session { packer, shipper, is_watching })) = &mut *following else { return Ok(()) };
        let (shipped, is_over) = self.with_job(|job| {
            job.with_follower(Duration::ZERO, |follower| {
                let mut shipped =
                    if packer.ready.is_empty() && *is_watching { shipper.ship(None) } else { Ok(()) };
                while let (Ok(()), Some(queued)) = (&shipped, packer.ready.first()) {
                    shipped = follower.ship(shipper, queued).map(|()| drop(packer.ready.remove(0)));
                }
                let is_broken = shipped.as_ref().is_err_and(|error| error.kind == ErrorKind::Damaged);
                if is_broken && *is_watching {
                    follower.note_end(memory, &Ok(()));
                }
                let is_over = is_broken || (shipped.is_ok() && !*is_watching);
                (shipped, is_over)
            })
        });
        following.1.take_if(|_| is_over);
        shipped
    }
}
