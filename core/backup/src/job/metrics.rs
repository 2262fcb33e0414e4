//! What a job tells monitoring. A time that is not known is 0, so that an alert on its age fires.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use chrono::{DateTime, Utc};
use etcdplus_base::files::Draft;
use etcdplus_base::{IoContext, Result};
use etcdplus_client::Certificate;
use etcdplus_repository::{Manifest, TOLERANCE};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

pub(crate) type Value = Gauge<f64, AtomicU64>;

pub(crate) struct Metrics {
    pub(super) last_success: Value,
    last_revision: Value,
    last_size: Value,
    last_stored: Value,
    pub(super) went_backwards: Value,
    pub(super) latest_is_good: Value,
    pub(super) last_duration: Value,
    pub(super) last_run_succeeded: Value,
    pub(super) failures: Counter,
    pub(super) prune_failures: Counter,
    pub(super) last_proof: Value,
    pub(super) drill_failures: Counter,
    pub(super) backup_interval: Value,
    pub(super) drill_interval: Value,
    certificates: Family<[(&'static str, String); 3], Value>,
    registry: Mutex<Registry>,
    /// What is wrong at present, by the part of the job that says so.
    problems: Mutex<BTreeMap<&'static str, String>>,
}

impl Metrics {
    /// Carries on from the file that an earlier run wrote, so that a failure does not erase the last success.
    pub(super) fn resume(file: Option<&Path>, cluster: Option<&str>) -> Self {
        let earlier = file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        let earlier = |name: &str| {
            let sample = |line: &str| {
                let rest =
                    line.strip_prefix(&format!("etcdplus_{name}")).filter(|it| it.starts_with([' ', '{']))?;
                rest.rsplit(' ').next()?.parse::<f64>().ok()
            };
            earlier.lines().find_map(sample).unwrap_or(0.0)
        };
        let label = cluster.map(|name| ("cluster".into(), name.to_owned().into()));
        let registry = Mutex::new(Registry::with_prefix_and_labels("etcdplus", label.into_iter()));
        let gauge = |name: &str, help: &str| {
            let gauge: Value = register(&registry, name, help);
            // A clock that was ahead must not vouch for the time until it is right.
            let is_in_the_future =
                name.ends_with("_timestamp_seconds") && earlier(name) > latest_plausible(Utc::now());
            gauge.set(if is_in_the_future { 0.0 } else { earlier(name) });
            gauge
        };
        let counter = |name: &str, help: &str| {
            let counter: Counter = register(&registry, name, help);
            counter.inc_by(earlier(&format!("{name}_total")) as u64);
            counter
        };
        Self {
            last_success: gauge(
                "backup_last_success_timestamp_seconds",
                "When the newest good backup was taken",
            ),
            last_revision: gauge("backup_last_revision", "The revision of the newest good backup"),
            last_size: gauge("backup_last_size_bytes", "The size of its snapshot"),
            last_stored: gauge("backup_last_stored_bytes", "Its size in the store"),
            went_backwards: gauge(
                "backup_revision_went_backwards",
                "1 if the cluster was wiped, or is behind an earlier backup",
            ),
            latest_is_good: gauge(
                "backup_latest_is_good",
                "1 if `latest` could be restored at the last look",
            ),
            last_duration: gauge("backup_last_duration_seconds", "How long this job's last good backup took"),
            last_run_succeeded: gauge("backup_last_run_succeeded", "1 if the last run left a good backup"),
            failures: counter("backup_failures", "Attempts that left no good backup"),
            prune_failures: counter("prune_failures", "Prunes that failed"),
            last_proof: gauge("drill_last_success_timestamp_seconds", "When a drill last passed"),
            drill_failures: counter("drill_failures", "Drills that failed or could not be run"),
            backup_interval: register(
                &registry,
                "backup_interval_seconds",
                "The longest time between two scheduled backups",
            ),
            drill_interval: register(
                &registry,
                "drill_interval_seconds",
                "The longest time between two scheduled drills",
            ),
            certificates: register(
                &registry,
                "certificate_expiry_timestamp_seconds",
                "When a certificate of the cluster expires",
            ),
            registry,
            problems: Mutex::default(),
        }
    }

    /// For a part that not every job has.
    pub(super) fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        register(&self.registry, name, help)
    }

    pub(super) fn note_good_backup(&self, manifest: &Manifest) {
        self.last_success.set(seconds(manifest.created_at));
        self.last_revision.set(manifest.revision as f64);
        self.last_size.set(manifest.size as f64);
        self.last_stored.set(manifest.data.size as f64);
    }

    pub(super) fn note_certificates(&self, certificates: &[Certificate]) {
        let label = |text: &str| text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_");
        self.certificates.clear();
        for Certificate { usage, source, subject, expires_at, .. } in certificates {
            let labels =
                [("usage", label(usage.name())), ("source", label(source)), ("subject", label(subject))];
            self.certificates.get_or_create(&labels).set(seconds(*expires_at));
        }
    }

    /// While any part has a problem, `/healthz` fails and names it.
    pub(crate) fn set_problem(&self, part: &'static str, problem: Option<String>) {
        match problem {
            Some(problem) => self.problems.lock().insert(part, problem),
            None => self.problems.lock().remove(part),
        };
    }

    pub(crate) fn problems(&self) -> BTreeMap<&'static str, String> {
        self.problems.lock().clone()
    }

    /// In the OpenMetrics format, which the node exporter reads, too.
    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry.lock());
        text
    }

    /// The node exporter runs as another user, and there is nothing secret here.
    pub(super) fn write(text: &str, path: &Path) -> Result<()> {
        let draft = Draft::beside(path)?;
        draft.file().set_permissions(Permissions::from_mode(0o644)).cannot("set the mode of", path)?;
        draft.file().write_all(text.as_bytes()).cannot("write", path)?;
        draft.publish(true)
    }
}

/// One document of the clusters' own. The format wants all samples of a metric together.
pub fn join_metrics(texts: &[String]) -> String {
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for text in texts {
        let lines = Vec::from_iter(text.split_inclusive('\n').filter(|line| *line != "# EOF\n"));
        for family in lines.chunk_by(|_, next| !next.starts_with("# HELP ")) {
            let samples = family.iter().copied().filter(|line| !line.starts_with('#'));
            families
                .entry(family[0])
                .and_modify(|all| all.extend(samples))
                .or_insert_with(|| family.concat());
        }
    }
    let count = format!(
        "# HELP etcdplus_fleet_clusters The cluster files in the folder.\n\
         # TYPE etcdplus_fleet_clusters gauge\netcdplus_fleet_clusters {}\n# EOF\n",
        texts.len()
    );
    families.into_values().chain([count]).collect()
}

/// Adds a metric, whose name gets the prefix `etcdplus_`, and returns the handle that changes it.
fn register<M: Metric + Clone + Default>(registry: &Mutex<Registry>, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.lock().register(name, help, metric.clone());
    metric
}

pub(super) fn seconds(time: DateTime<Utc>) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

pub(super) fn latest_plausible(now: DateTime<Utc>) -> f64 {
    seconds(now + TOLERANCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_has_each_metric_once_and_any_name_stays_a_label() {
        let texts = ["a", "b\"} 1\n# HELP x"].map(|name| Metrics::resume(None, Some(name)).text());
        let text = join_metrics(&texts);
        let family = Vec::from_iter(text.lines().skip_while(|line| !line.contains("last_revision")).take(4));
        assert_eq!(
            family[1..],
            [
                "# TYPE etcdplus_backup_last_revision gauge",
                "etcdplus_backup_last_revision{cluster=\"a\"} 0.0",
                r#"etcdplus_backup_last_revision{cluster="b\"} 1\n# HELP x"} 0.0"#
            ]
        );
        assert_eq!(text.matches("# TYPE etcdplus_backup_last_revision ").count(), 1);
        assert!(text.ends_with("etcdplus_fleet_clusters 2\n# EOF\n") && text.matches("# EOF").count() == 1);
    }
}
