//! When a job is due. Every copy of a job works out the same moments.

use std::time::Duration;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Year};
use etcdplus_base::{Result, failed, usage};
use itertools::Itertools;
use sha2::{Digest, Sha256};

const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);
/// How far a fleet spreads the runs that its files put at one moment.
const LONGEST_DELAY: TimeDelta = TimeDelta::hours(1);
/// How long a run may take before it counts as missed.
const LONGEST_RUN: TimeDelta = TimeDelta::minutes(15);
/// Periods are measured over this many moments, from a fixed day, so that every copy finds the same.
const SAMPLE: usize = 64;
const SAMPLE_START: DateTime<Utc> = DateTime::from_timestamp_nanos(1_767_225_600 * 1_000_000_000);

#[derive(Debug, Clone)]
pub struct Schedule {
    rule: Rule,
    /// Every moment comes this much later than the rule says.
    delay: TimeDelta,
    shortest_period: TimeDelta,
    longest_period: TimeDelta,
}

#[derive(Debug, Clone)]
enum Rule {
    /// At the multiples of this many seconds since 1970.
    Every(i64),
    Cron(Box<Cron>, Tz),
}

impl Schedule {
    pub fn parse(text: &str, timezone: Tz) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| {
            usage!("{text:?} is not a schedule: {why}").next(
                "write five cron fields in quotes, as in '0 */6 * * *', or @hourly, @daily or '@every 30m'",
            )
        };
        let rule = match text.trim().strip_prefix("@every") {
            Some(interval) => {
                match humantime::parse_duration(interval.trim()).map_err(|why| invalid(&why))? {
                    interval
                        if interval.is_zero()
                            || interval.subsec_nanos() > 0
                            || interval > LONGEST_INTERVAL =>
                    {
                        return Err(invalid(&"the interval must be whole seconds, from 1s to a year"));
                    }
                    interval => Rule::Every(interval.as_secs().cast_signed()),
                }
            }
            None => {
                // Kubernetes reads `5/15` as `5-59/15`.
                let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build();
                Rule::Cron(Box::new(parser.parse(text.trim()).map_err(|why| invalid(&why))?), timezone)
            }
        };
        let (delay, shortest_period, longest_period) = Default::default();
        let mut schedule = Self { rule, delay, shortest_period, longest_period };
        schedule.after(Utc::now()).map_err(|_| invalid(&"that time never comes"))?;
        let moments = std::iter::successors(Some(SAMPLE_START), |time| schedule.after(*time).ok());
        let periods = moments.skip(1).take(SAMPLE).tuple_windows().map(|(one, next)| next - one);
        (schedule.shortest_period, schedule.longest_period) =
            periods.minmax().into_option().unwrap_or_default();
        Ok(schedule)
    }

    /// Later by a part of its period that depends on the name alone.
    pub fn spread_by(self, name: &str) -> Self {
        let span = self.shortest_period.min(LONGEST_DELAY).num_seconds().max(1);
        let drawn = Sha256::digest(name)[..4].iter().fold(0, |drawn, byte| drawn << 8 | i64::from(*byte));
        Self { delay: TimeDelta::seconds(drawn % span), ..self }
    }

    pub(super) fn longest_period(&self) -> Duration {
        self.longest_period.to_std().unwrap_or_default()
    }

    /// The last moment whose run must be over by `now`, whether or not a fleet spreads it.
    pub(crate) fn last_overdue(&self, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
        let slack = self.shortest_period.min(LONGEST_DELAY) + self.shortest_period.min(LONGEST_RUN);
        Self { delay: TimeDelta::zero(), ..self.clone() }.at_or_before(now - slack)
    }

    /// The last moment at or before `time`.
    pub(super) fn at_or_before(&self, time: DateTime<Utc>) -> Result<DateTime<Utc>> {
        let time = time.trunc_subsecs(0) - self.delay;
        let found = match &self.rule {
            Rule::Every(seconds) => DateTime::from_timestamp(time.timestamp() / seconds * seconds, 0),
            Rule::Cron(cron, zone) => {
                cron.find_previous_occurrence(&time.with_timezone(zone), true).ok().map(|at| at.to_utc())
            }
        };
        found.map(|at| at + self.delay).ok_or_else(|| failed!("the schedule has no moment before {time}"))
    }

    pub(super) fn before(&self, moment: DateTime<Utc>) -> Result<DateTime<Utc>> {
        self.at_or_before(moment - TimeDelta::seconds(1))
    }

    pub(super) fn after(&self, time: DateTime<Utc>) -> Result<DateTime<Utc>> {
        let time = time.trunc_subsecs(0) - self.delay;
        let found = match &self.rule {
            Rule::Every(seconds) => DateTime::from_timestamp((time.timestamp() / seconds + 1) * seconds, 0),
            Rule::Cron(cron, zone) => {
                cron.find_next_occurrence(&time.with_timezone(zone), false).ok().map(|at| at.to_utc())
            }
        };
        found.map(|at| at + self.delay).ok_or_else(|| failed!("the schedule has no moment after {time}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn around(text: &str, zone: Tz, time: &str) -> [String; 2] {
        let (schedule, time) = (Schedule::parse(text, zone).unwrap(), time.parse().unwrap());
        [schedule.at_or_before(time), schedule.after(time)].map(|at| at.unwrap().format("%d %T").to_string())
    }

    #[test]
    fn moments_do_not_depend_on_when_the_job_started() {
        for (text, expected) in [
            ("@every 30m", ["25 06:30:00", "25 07:00:00"]),
            ("@hourly", ["25 06:00:00", "25 07:00:00"]),
            ("5/20 * * * *", ["25 06:45:00", "25 07:05:00"]),
            ("0 3 * * 0", ["20 03:00:00", "27 03:00:00"]),
        ] {
            assert_eq!(around(text, Tz::UTC, "2026-12-25T06:45:00.5Z"), expected, "{text}");
        }
        let tokyo = around("@daily", chrono_tz::Asia::Tokyo, "2026-12-25T06:45:00Z");
        assert_eq!(tokyo, ["24 15:00:00", "25 15:00:00"]);
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_when_clocks_change() {
        let schedule = Schedule::parse("30 2 * * *", chrono_tz::Europe::Berlin).unwrap();
        for start in ["2026-03-28T12:00:00Z", "2026-10-24T12:00:00Z"] {
            let start: DateTime<Utc> = start.parse().unwrap();
            let seen = (0..24 * 12).map(|step| schedule.at_or_before(start + TimeDelta::minutes(5 * step)));
            let mut moments: Vec<DateTime<Utc>> = seen.map(Result::unwrap).collect();
            moments.dedup();
            assert_eq!(moments[1..], [schedule.after(start).unwrap()], "{moments:?}");
        }
    }

    #[test]
    fn a_fleet_spreads_its_runs_over_the_period_and_misses_none() {
        let hour: DateTime<Utc> = "2026-12-25T06:00:00Z".parse().unwrap();
        let hourly = Schedule::parse("@hourly", Tz::UTC).unwrap();
        let spread = (0..100).map(|number| hourly.clone().spread_by(&format!("cluster-{number}")));
        let runs = Vec::from_iter(spread.map(|schedule| {
            let run = schedule.after(hour - TimeDelta::seconds(1)).unwrap();
            assert_eq!(schedule.at_or_before(run + TimeDelta::minutes(59)).unwrap(), run);
            assert!(schedule.last_overdue(run + LONGEST_RUN).unwrap() < hour);
            (run - hour).num_minutes()
        }));
        let in_each_minute = runs.iter().counts();
        assert!(
            runs.iter().all(|minute| (0..60).contains(minute)) && in_each_minute.values().all(|n| *n <= 6)
        );
        assert_eq!(hourly.last_overdue(hour + TimeDelta::minutes(75)).unwrap(), hour);

        let on_weekdays = Schedule::parse("0 9-17 * * 1-5", Tz::UTC).unwrap();
        assert_eq!(on_weekdays.longest_period(), Duration::from_secs(64 * 3600));
    }

    #[test]
    fn schedules_that_cannot_work_are_refused() {
        for text in
            ["", "hourly", "* * * *", "61 * * * *", "0 0 30 2 *", "@every", "@every 0s", "@every 10ms"]
        {
            assert!(Schedule::parse(text, Tz::UTC).is_err(), "{text}");
        }
    }
}
