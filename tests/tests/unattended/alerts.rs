//! The alerts and the dashboard, evaluated by a real Prometheus. An alert counts from when it is pending.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Access, Command, Port, Process, Setup, checkout, product, tools, wait_until};
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::pod::{RELEASE, Rendered, items, text};
use crate::site::{ETCD, Job, Site};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
/// As a metric's value, leaves it out.
const NONE: f64 = f64::NAN;

const BACKUP: &str = "backup_last_success_timestamp_seconds";
const INTERVAL: &str = "backup_interval_seconds";
const DRILL: &str = "drill_last_success_timestamp_seconds";
const DRILL_INTERVAL: &str = "drill_interval_seconds";
const LAG: &str = "changes_lag_seconds";
const FLUSH: &str = "changes_flush_interval_seconds";
const COPIED: &str = "copy_last_success_timestamp_seconds";

/// The alert's name, and its summary up to the colon, which names the cluster.
type Alerts = BTreeSet<(String, String)>;

/// A cluster with two copies of its job, by how their metrics differ from those of a real, healthy one.
struct Case {
    name: &'static str,
    changes: Vec<(&'static str, f64)>,
    /// Otherwise the second copy stays healthy.
    on_both: bool,
    alert: Option<&'static str>,
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    let now = chrono::Utc::now().timestamp() as f64;
    let both = |name, changes: &[_], alert| Case { name, changes: changes.to_vec(), on_both: true, alert };
    let one = |name, changes: &[_], alert| Case { on_both: false, ..both(name, changes, alert) };
    let [too_old, unproven, lagging, pruning] =
        ["EtcdBackupTooOld", "EtcdRestoreUnproven", "EtcdChangesLagging", "EtcdBackupPruneFailing"].map(Some);
    vec![
        both("well", &[], None),
        both("gone", &[(BACKUP, NONE)], Some("EtcdClusterNotReporting")),
        one("copy-gone", &[(BACKUP, NONE)], None),
        both("daily", &[(INTERVAL, DAY), (BACKUP, now - 1.5 * DAY)], None),
        both("daily-late", &[(INTERVAL, DAY), (BACKUP, now - 2.5 * DAY)], too_old),
        both("often-late", &[(INTERVAL, 300.0), (BACKUP, now - HOUR / 2.0)], too_old),
        both("often-slow", &[(INTERVAL, 300.0), (BACKUP, now - HOUR / 2.0), ("backup_last_duration_seconds", HOUR / 2.0)], None),
        both("timer", &[(INTERVAL, 0.0), (BACKUP, now - 1.5 * HOUR)], None),
        both("timer-late", &[(INTERVAL, 0.0), (BACKUP, now - 2.5 * HOUR)], too_old),
        both("older-job-late", &[(INTERVAL, NONE), (BACKUP, now - 2.5 * HOUR)], too_old),
        one("copy-cut-off", &[(BACKUP, 0.0), ("backup_latest_is_good", 0.0), ("cluster_protected", 0.0), (DRILL, 0.0)], None),
        one("copy-failing", &[("backup_last_run_succeeded", 0.0)], Some("EtcdBackupFailing")),
        both("damaged", &[("backup_latest_is_good", 0.0)], Some("EtcdLatestNotRestorable")),
        both("unprotected", &[("cluster_protected", 0.0)], Some("EtcdClusterUnprotected")),
        one("wiped", &[("backup_revision_went_backwards", 1.0)], Some("EtcdWentBackwards")),
        one("ahead", &[(BACKUP, now + DAY)], Some("EtcdBackupClockAhead")),
        one("drill-ahead", &[(DRILL, now + DAY)], Some("EtcdBackupClockAhead")),
        both("lagging", &[(LAG, 150.0)], lagging),
        both("older-job-lagging", &[(FLUSH, NONE), (LAG, 150.0)], lagging),
        both("slow-flush", &[(FLUSH, 600.0), (LAG, 650.0)], None),
        both("slow-flush-lagging", &[(FLUSH, 600.0), (LAG, 750.0)], lagging),
        one("standing-by", &[(LAG, 150.0), ("changes_following", 0.0), ("copy_lag_seconds", DAY), (COPIED, 0.0)], None),
        both("second-lagging", &[("copy_lag_seconds", 150.0)], Some("EtcdCopyLagging")),
        both("second-incomplete", &[(COPIED, now - 2.0 * HOUR)], Some("EtcdCopyIncomplete")),
        one("pruning", &[(INTERVAL, HOUR), ("prune_failures_total", 3.0)], pruning),
        one("second-pruning", &[(INTERVAL, HOUR), ("copy_prune_failures_total", 3.0)], pruning),
        one("pruning-once", &[("prune_failures_total", 1.0)], None),
        one("daily-pruning", &[(INTERVAL, DAY), ("prune_failures_total", 1.0)], pruning),
        one("drill-failed", &[("drill_failures_total", 1.0)], Some("EtcdDrillFailed")),
        both("monthly-drill", &[(DRILL_INTERVAL, 31.0 * DAY), (DRILL, now - 30.0 * DAY)], None),
        both("daily-drill-late", &[(DRILL_INTERVAL, DAY), (DRILL, now - 3.0 * DAY)], unproven),
        both("no-drill-passed", &[(DRILL_INTERVAL, DAY), (DRILL, 0.0)], unproven),
        both("never-drilled-nor-in-a-fleet", &[(DRILL_INTERVAL, 0.0), (DRILL, 0.0)], unproven),
        both("drilled-elsewhere", &[(DRILL_INTERVAL, 0.0), (DRILL, now - 7.0 * DAY)], None),
        both("drilled-elsewhere-late", &[(DRILL_INTERVAL, 0.0), (DRILL, now - 9.0 * DAY)], unproven),
        one("expiring", &[("certificate_expiry_timestamp_seconds", now + 20.0 * DAY)], Some("EtcdCertificateExpiring")),
    ]
}

/// Each way to tell clusters apart: the labels, and what a summary calls the cluster.
fn placements(name: &str) -> [(String, String); 4] {
    [
        (format!(r#"job="fleet",cluster="{name}""#), name.to_owned()),
        (format!(r#"job="b",namespace="n",cluster="k8s",exported_cluster="{name}""#), format!("{name} (n)")),
        (format!(r#"job="only-{name}""#), format!("only-{name}")),
        (format!(r#"job="same",namespace="{name}""#), format!("same ({name})")),
    ]
}

/// The metrics of every case in every placement, from `healthy`, before or after the changes.
fn page_of(cases: &[Case], healthy: &BTreeMap<&str, f64>, is_changed: bool) -> String {
    let mut page = String::new();
    for case in cases {
        for (copy, is_affected) in [("a", is_changed), ("b", is_changed && case.on_both)] {
            let mut samples = healthy.clone();
            samples.extend(
                [(INTERVAL, HOUR)].iter().chain(case.changes.iter().filter(|_| is_affected)).copied(),
            );
            for (labels, _) in placements(case.name) {
                for (name, value) in samples.iter().filter(|(_, value)| !value.is_nan()) {
                    page += &format!("etcdplus_{name}{{{labels},instance=\"{copy}\"}} {value}\n");
                }
            }
        }
    }
    page
}

/// Serves the text for as long as the tests run, and returns its address.
fn serve(page: Arc<Mutex<String>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let page = page.lock().unwrap().clone();
            let reply = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len());
            let _ = stream.write_all(reply.as_bytes());
        }
    });
    address
}

struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    fn start(config: &Value, file: &Path) -> Self {
        let port = Port::reserve();
        fs::write(file, config.to_string()).unwrap();
        let command = Command::new(tools::path("prometheus", "prometheus")).flag("--config.file", file);
        Self { _process: command.flag("--web.listen-address", port.address().to_string()).spawn(), port }
    }

    fn get(&self, path: &str, name: &str, value: &str) -> Result<Value, Box<dyn Error>> {
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
        let api = Access::default().at(format!("http://{}", self.port.address()));
        Ok(serde_json::from_str::<Value>(&api.http_get(&format!("/api/v1/{path}?{query}"))?)?["data"].take())
    }

    /// Waits until the query has a result, and returns the values of one label there.
    #[track_caller]
    fn labels_of(&self, query: &str, label: &str) -> BTreeSet<String> {
        wait_until(&format!("{query} has data"), || -> Result<_, Box<dyn Error>> {
            let data = self.get("query", "query", query)?;
            let value = |series: &Value| series["metric"][label].as_str().unwrap_or_default().to_owned();
            let found = BTreeSet::from_iter(items(&data["result"]).map(value));
            Ok(Some(found).filter(|found| !found.is_empty()).ok_or("none")?)
        })
    }

    /// Of the rules from files whose path contains `origin`.
    #[track_caller]
    fn wait_for_alerts(&self, origin: &str, expected: &Alerts) {
        wait_until(&format!("the alerts from {origin} are as expected"), || -> Result<(), Box<dyn Error>> {
            let (data, mut found) = (self.get("rules", "type", "alert")?, Alerts::new());
            let groups = items(&data["groups"]).filter(|group| text(&group["file"]).contains(origin));
            for rule in groups.flat_map(|group| items(&group["rules"])) {
                if rule["health"] != "ok" {
                    return Err(rule.to_string().into());
                }
                for alert in items(&rule["alerts"]) {
                    let subject = text(&alert["annotations"]["summary"]).split(':').next().unwrap();
                    found.insert((text(&rule["name"]).to_owned(), subject.to_owned()));
                }
            }
            let [missing, unwanted] = [expected - &found, &found - expected];
            if found == *expected { Ok(()) } else { Err(format!("no {missing:?}, but {unwanted:?}").into()) }
        });
    }
}

fn alerts(names: &[&str], subjects: &[&str]) -> Alerts {
    let pairs = names.iter().flat_map(|name| subjects.iter().map(move |subject| (*name, *subject)));
    pairs.map(|(name, subject)| (name.to_owned(), subject.to_owned())).collect()
}

fn text_of(file: &str) -> String {
    fs::read_to_string(checkout(file)).unwrap()
}

fn rules() -> String {
    text_of("deploy/prometheus/alerts.yaml") + &text_of("deploy/prometheus/drill-alerts.yaml")
}

fn matches<'t>(pattern: &str, text: &'t str) -> BTreeSet<&'t str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// Two copies of a job for `shop`, which uses every feature; `down`, which has no etcd; and `wrong`.
fn start_fleet(site: &Site, nowhere: &Port) -> [Job; 2] {
    let (fleet, client) = (site.path("fleet"), site.cluster.pki().client("backup"));
    ["fleet", "second", "down"].iter().for_each(|dir| fs::create_dir(site.path(dir)).unwrap());
    let shop = format!(
        "version = 1\nendpoints = [{:?}]\nstore = {:?}\n[client]\ncacert = {:?}\ncert = {:?}\nkey = {:?}\n\
         [backup]\nschedule = '@yearly'\ncontinuous = true\ncopy-to = {:?}\ndrill-schedule = '@yearly'\nboot = {:?}",
        site.cluster.members[0].client_url,
        site.store.url(),
        site.cluster.pki().ca(),
        client.cert,
        client.key,
        site.path("second"),
        ETCD.etcd_path(),
    );
    let down = format!(
        "version = 1\nendpoints = ['http://{}']\nstore = {:?}\n[backup]\nschedule = '@hourly'",
        nowhere.address(),
        site.path("down")
    );
    for (name, file) in [("shop", shop.as_str()), ("down", &down), ("wrong", "versoin = 1")] {
        fs::write(fleet.join(format!("{name}.toml")), file).unwrap();
    }
    [(); 2].map(|()| Job::start(product().words("backup run").flag("--fleet", &fleet)))
}

/// The metrics of `shop` at the copy that does the work, once all of that is done.
fn wait_for_healthy_metrics(copies: &[Job]) -> String {
    wait_until("a copy has backed up, drilled and copied", || {
        copies.iter().map(|copy| copy.get("/metrics").1).find(|page| {
            let samples = samples_of_shop(page);
            let is_set = |name| samples.get(name).is_some_and(|value| *value > 0.0);
            ["cluster_protected", "changes_storing", DRILL, COPIED].into_iter().all(is_set)
        })
    })
}

fn samples_of_shop(page: &str) -> BTreeMap<&str, f64> {
    let lines = page.lines().filter(|line| line.contains("cluster=\"shop\""));
    let pairs = lines.filter_map(|line| line.strip_prefix("etcdplus_")?.split_once('{'));
    pairs.map(|(name, rest)| (name, rest.rsplit(' ').next().unwrap().parse().unwrap())).collect()
}

#[test]
fn each_alert_is_for_the_failing_cluster_only_and_each_panel_has_data() {
    let (site, nowhere) = (Site::on(Setup::members(1).tls(), Backend::Directory), Port::reserve());
    let (copies, page) = (start_fleet(&site, &nowhere), Arc::new(Mutex::new(String::new())));
    let on = json!({ "enabled": true });
    let values = json!({ "existingSecrets": ["fleet"], "serviceMonitor": on, "prometheusRule": on });
    let of_the_chart = Rendered::of("backups", &values).the("PrometheusRule")["spec"].to_string();
    fs::write(site.path("of-the-chart.yaml"), of_the_chart).unwrap();
    let targets = json!([{
        "targets": [copies[0].address, copies[1].address],
        "labels": { "namespace": "backups", "cluster": "k8s" },
    }]);
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [checkout("deploy/prometheus/alerts.yaml"), checkout("deploy/prometheus/drill-alerts.yaml"), "of-the-chart.yaml"],
        "scrape_configs": [
            { "job_name": RELEASE, "honor_labels": true, "static_configs": targets },
            { "job_name": "cases", "honor_labels": true, "static_configs": [{ "targets": [serve(page.clone())] }] },
        ],
    });
    let prometheus = Prometheus::start(&config, &site.path("prometheus.yaml"));

    let (metrics, cases) = (wait_for_healthy_metrics(&copies), cases());
    let (rules, dashboard) = (rules(), text_of("deploy/chart/dashboard.json"));
    let used = &matches(r"(etcdplus_\w+)", &rules) | &matches(r"(etcdplus_\w+)", &dashboard);
    assert_eq!(&used - &matches(r"(?m)^(etcdplus_\w+)", &metrics), BTreeSet::new());
    let mut healthy = samples_of_shop(&metrics);
    healthy.retain(|name, _| used.contains(format!("etcdplus_{name}").as_str()));
    *page.lock().unwrap() = page_of(&cases, &healthy, false);
    prometheus.labels_of("etcdplus_prune_failures_total{job='fleet'}", "job");
    let failing = ["EtcdBackupFailing", "EtcdBackupTooOld", "EtcdClusterUnprotected"];
    let real = alerts(&failing, &["down (backups)", "wrong (backups)"]);
    prometheus.wait_for_alerts("deploy/prometheus", &real);
    assert_each_panel_has_data(&prometheus, &serde_json::from_str(&dashboard).unwrap());

    *page.lock().unwrap() = page_of(&cases, &healthy, true);
    let mut made_up = Alerts::new();
    for case in &cases {
        made_up.extend(
            case.alert.iter().flat_map(|alert| placements(case.name).map(|it| (alert.to_string(), it.1))),
        );
    }
    prometheus.wait_for_alerts("deploy/prometheus", &(&real | &made_up));
    prometheus.wait_for_alerts("of-the-chart", &real);

    drop(copies);
    let silent =
        alerts(&["EtcdClusterNotReporting"], &["shop (backups)", "down (backups)", "wrong (backups)"]);
    prometheus.wait_for_alerts("deploy/prometheus", &(&silent | &made_up));
    let absent =
        alerts(&["EtcdBackupMetricsAbsent"], &["No etcd backup job is reporting as etcd-backup (backups)."]);
    prometheus.wait_for_alerts("of-the-chart", &(&silent | &absent));
    let seen = made_up.iter().chain(&absent).map(|(alert, _)| alert.as_str());
    assert_eq!(BTreeSet::from_iter(seen), matches(r"alert: (\w+)", &rules));
}

fn assert_each_panel_has_data(prometheus: &Prometheus, dashboard: &Value) {
    let variable =
        items(&dashboard["templating"]["list"]).find(|variable| variable["name"] == "cluster").unwrap();
    let arguments = text(&variable["query"]).strip_prefix("label_values(").unwrap().trim_end_matches(')');
    let (metric, label) = arguments.split_once(", ").unwrap();
    let choices = prometheus.get(&format!("label/{label}/values"), "match[]", metric).unwrap();
    assert!(["shop", "down", "wrong"].iter().all(|name| items(&choices).any(|choice| choice == name)));

    let panels = Vec::from_iter(items(&dashboard["panels"]).filter(|panel| panel["type"] != "row"));
    assert!(!panels.is_empty());
    for panel in panels {
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        for target in panel["targets"].as_array().unwrap() {
            let query = |choice: &str| text(&target["expr"]).replace("$cluster", choice);
            assert_eq!(Vec::from_iter(prometheus.labels_of(&query("shop"), "cluster")), ["shop"]);
            wait_until(&format!("a job without the label is among all in {}", target["expr"]), || {
                prometheus.labels_of(&query(text(&variable["allValue"])), "job").contains("only-well")
            });
        }
    }
}

#[test]
fn the_runbook_names_each_alert() {
    let runbook = text_of("runbooks/failing-backup-job.md");
    assert_eq!(matches(r"`(Etcd\w+)`", &runbook), matches(r"alert: (\w+)", &rules()));
}
