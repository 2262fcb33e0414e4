//! The standby's loop, and what it tells monitoring.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etcdplus_backup::monitoring::{self, Pages};
use etcdplus_base::{Error, ErrorKind, Result, Stop, runtime};
use etcdplus_disk::datadir::StandbyCopy;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Standby;

/// How much longer than the interval a round may take, before the standby counts as hung.
const ROUND_LIMIT: Duration = Duration::from_secs(30);

type Value = Gauge<f64, AtomicU64>;

struct Monitor {
    registry: Registry,
    is_ready: Value,
    last_success: Value,
    revision: Value,
    data_time: Value,
    size: Value,
    failures: Counter,
    /// When the last round ended well, or else why it did not.
    state: Mutex<Result<Instant, String>>,
    interval: Duration,
}

impl Monitor {
    fn new(interval: Duration) -> Self {
        let (mut registry, failures) = (Registry::with_prefix("etcdplus_standby"), Counter::default());
        registry.register("failures", "Rounds that left a host without the present copy", failures.clone());
        let mut gauge = |name: &str, help: &str| {
            let gauge = Value::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Self {
            is_ready: gauge("ready", "1 if every host has the present copy"),
            last_success: gauge("last_success_timestamp_seconds", "When that was last seen"),
            revision: gauge("revision", "The revision of that copy"),
            data_time: gauge("data_timestamp_seconds", "By when that revision had been written"),
            size: gauge("size_bytes", "The size of that copy on each host"),
            registry,
            failures,
            state: Mutex::new(Err("the first round is not over yet".to_owned())),
            interval,
        }
    }

    fn problem(&self) -> Option<String> {
        match &*self.state.lock() {
            Ok(ended) if runtime::since(*ended) > self.interval + ROUND_LIMIT => {
                Some("the store or a host is slow to answer, so the copies may be behind".to_owned())
            }
            state => state.clone().err(),
        }
    }

    fn note_ready(&self, copy: &StandbyCopy) {
        let seconds = |time: DateTime<Utc>| time.timestamp_millis() as f64 / 1000.0;
        self.last_success.set(seconds(runtime::now()));
        self.revision.set(copy.revision as f64);
        self.data_time.set(seconds(copy.time));
        self.size.set(copy.size as f64);
        if std::mem::replace(&mut *self.state.lock(), Ok(runtime::instant())).is_err() {
            tracing::info!("every host has a copy at revision {}", copy.revision);
        }
    }

    /// Returns whether that is news.
    fn note_problem(&self, problem: &str) -> bool {
        std::mem::replace(&mut *self.state.lock(), Err(problem.to_owned())).err().as_deref() != Some(problem)
    }
}

impl Pages for Monitor {
    fn metrics(&self) -> String {
        self.is_ready.set(f64::from(self.problem().is_none()));
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    fn problems(&self) -> Vec<String> {
        Vec::from_iter(self.problem())
    }
}

/// Fails at once on a wrong setting, and otherwise runs until it is stopped.
pub fn run(mut standby: Standby<'_>, interval: Duration, listen: Option<&str>, stop: &Stop) -> Result<()> {
    let monitor = Arc::new(Monitor::new(interval));
    if let Some(address) = listen {
        let bound = monitoring::serve(address, monitor.clone())?;
        tracing::info!("serving /healthz and /metrics on {bound}");
    }
    let on_long_work = |work: String| {
        monitor.note_problem(&work);
        tracing::info!("{work}");
    };
    for round in 0u64.. {
        match standby.catch_up(&on_long_work) {
            Ok(copy) => monitor.note_ready(&copy),
            Err(_) if stop.is_requested() => {}
            Err(error) if round == 0 && error.kind == ErrorKind::Usage => return Err(error),
            Err(error) => {
                monitor.failures.inc();
                let problem = Error { message: error.in_one_line(), ..error }.with_next_step();
                if monitor.note_problem(&problem) {
                    tracing::warn!("{problem}");
                }
            }
        }
        if stop.wait(interval) {
            break;
        }
    }
    Ok(())
}
