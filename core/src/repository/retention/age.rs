//! How old backups are, by clocks that may have been set forth and back between them.
//!
//! Ages count from the newest backup, and add up the steps from each backup to the next. A step across which a
//! clock may have jumped counts as nothing, so a doubt always keeps a backup longer.

use chrono::{DateTime, TimeDelta, Utc};

use super::Facts;
use crate::repository::clock::is_in_order;

/// A step that is this many times the usual one is an outage, or a clock that was set ahead.
const UNUSUAL: i32 = 3;
/// No shorter step is unusual.
const SHORTEST_JUMP: TimeDelta = TimeDelta::minutes(10);
/// Stands in for the usual step between only two backups.
const LONGEST_SCHEDULE: TimeDelta = TimeDelta::days(7);
/// The usual step is the median of the newest, since rules have thinned the older backups out.
const STEPS_COMPARED: usize = 16;
/// How many unusual steps count as nothing, besides one for each step back. Without a limit, backups that are
/// taken in bursts would never expire.
const JUMPS_AHEAD: usize = 2;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Age {
    pub elapsed: TimeDelta,
    /// How often since then a clock is known to have been set.
    pub jumps: usize,
}

/// `backups` and the result are newest first.
pub(super) fn ages(backups: &[&Facts], now: DateTime<Utc>) -> Vec<Age> {
    let steps: Vec<Option<TimeDelta>> = backups.windows(2).map(|pair| step(pair[1], pair[0], now)).collect();
    let mut doubts_left = JUMPS_AHEAD + steps.iter().filter(|step| step.is_none()).count();
    let mut age = Age::default();
    let mut ages: Vec<Age> = backups.first().map(|_| age).into_iter().collect();
    for (position, step) in steps.iter().enumerate() {
        match *step {
            None => age.jumps += 1,
            Some(step) if doubts_left > 0 && step > longest_usual(&steps, position) => doubts_left -= 1,
            Some(step) => age.elapsed += step,
        }
        ages.push(age);
    }
    ages
}

/// The time from one backup to the next, unless the member's clock or the order shows that a clock was set in between.
fn step(from: &Facts, to: &Facts, now: DateTime<Utc>) -> Option<TimeDelta> {
    let by_member = |backup: &Facts| backup.member_time.unwrap_or(backup.created_at);
    let step = to.created_at - from.created_at;
    let leaps_into_the_future = is_in_order(from.created_at, now) && !is_in_order(to.created_at, now);
    let is_valid = is_in_order(from.created_at, to.created_at)
        && is_in_order(by_member(from) + step, by_member(to))
        && !leaps_into_the_future;
    is_valid.then(|| step.max(TimeDelta::zero()))
}

fn longest_usual(steps: &[Option<TimeDelta>], except: usize) -> TimeDelta {
    let others = steps.iter().enumerate().filter(|(position, _)| *position != except);
    let mut others: Vec<TimeDelta> = others.filter_map(|(_, step)| *step).take(STEPS_COMPARED).collect();
    others.sort();
    let usual = others.get(others.len().saturating_sub(1) / 2).copied().unwrap_or(LONGEST_SCHEDULE);
    (usual * UNUSUAL).max(SHORTEST_JUMP)
}
