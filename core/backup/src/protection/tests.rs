use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_base::failed;
use etcdplus_repository::{Moment, Outline};

use super::*;
use crate::job::Schedule;

type Fault = (&'static str, fn(&mut Sight));

fn now() -> DateTime<Utc> {
    "2026-12-25T06:30:00Z".parse().unwrap()
}

fn judge(name: &str, faults: &[Fault]) -> Protection {
    let moment = Moment { revision: 9, time: now() };
    let mut sight = Sight {
        cluster: Ok(Live { health: Health::Healthy, trouble: None, version: None }),
        store: Ok(Holdings {
            newest_backup: Some(now() - TimeDelta::minutes(80)),
            outline: Outline::default(),
        }),
        latest: Ok(Latest { moment, lost_revisions: Some(2), lacks_auth_changes: false }),
        certificate: None,
        problems: Vec::new(),
    };
    faults.iter().for_each(|(_, fault)| fault(&mut sight));
    let backups = Schedule::parse("@hourly", chrono_tz::UTC).unwrap();
    sight.judge(
        name,
        &Expected { backups, drills: None, flush_interval: Some(Duration::from_secs(5)) },
        now(),
    )
}

fn set_health(sight: &mut Sight, health: Health) {
    sight.cluster.iter_mut().for_each(|live| live.health = live.health.min(health));
}

const DEGRADED: Fault = ("a member is down", |sight| set_health(sight, Health::Degraded));
const FAULTS: [Fault; 10] = [
    ("hangs", |sight| sight.cluster = Err(failed!("no answer"))),
    ("no quorum", |sight| set_health(sight, Health::NoQuorum)),
    ("diverged", |sight| set_health(sight, Health::Damaged)),
    ("store down", |sight| sight.store = Err(failed!("no answer"))),
    ("refused", |sight| sight.latest = Err(failed!("it is suspect"))),
    ("not compared", |sight| sight.latest.iter_mut().for_each(|it| it.lost_revisions = None)),
    ("new users", |sight| sight.latest.iter_mut().for_each(|it| it.lacks_auth_changes = true)),
    ("no backup", |sight| sight.store.iter_mut().for_each(|it| it.newest_backup = None)),
    ("old", |sight| {
        sight.store.iter_mut().for_each(|it| it.newest_backup = Some(now() - TimeDelta::hours(2)))
    }),
    ("lags", |sight| sight.problems.push((Check::ChangesLagging, "behind".to_owned()))),
];

#[test]
fn no_fault_hides_another() {
    assert!(judge("", &[]).findings.is_empty());
    let degraded = judge("", &[DEGRADED]);
    assert!(degraded.protected && degraded.findings.len() == 1);
    for (one, other) in itertools::iproduct!(FAULTS, FAULTS.into_iter().chain([DEGRADED])) {
        let judged = judge("", &[one, other]);
        assert!(!judged.protected && judged.findings[0].is_error(), "{}, {}", one.0, other.0);
    }
}

#[test]
fn the_worst_come_first() {
    let mut all = [
        judge("well", &[]),
        judge("degraded", &[DEGRADED]),
        judge("lags", &[FAULTS[9]]),
        judge("down", &[FAULTS[1]]),
        judge("no backup", &[FAULTS[4]]),
        judge("down, and no backup", &[FAULTS[1], FAULTS[4]]),
    ];
    Protection::sort_worst_first(&mut all);
    assert_eq!(
        all.map(|it| it.name),
        ["down, and no backup", "no backup", "down", "lags", "degraded", "well"]
    );
}
