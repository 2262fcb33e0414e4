//! The files in deploy/, judged by the programs that read them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use etcdplus_tests::stores::{Backend, Seaweed};
use etcdplus_tests::{
    Access, ApiServer, Command, Port, Setup, checkout, product, product_path, tools, wait_until,
};
use serde_json::{Value, json};

use crate::site::{ETCD, Job, Site, keys};

fn text_of(file: &str) -> String {
    fs::read_to_string(checkout("deploy").join(file)).unwrap()
}

/// Writes what kubeadm puts on a control-plane node, below `root`. The job sees that as `seen_as`.
pub(crate) fn lay_out_node(site: &Site, root: &Path, seen_as: &Path) {
    let (pki, manifests) = (root.join("etc/kubernetes/pki/etcd"), root.join("etc/kubernetes/manifests"));
    [&pki, &manifests].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    let client = site.cluster.pki().client("kube-etcd-healthcheck-client");
    let files = [
        (site.cluster.pki().ca(), "ca.crt"),
        (client.cert, "healthcheck-client.crt"),
        (client.key, "healthcheck-client.key"),
    ];
    for (from, name) in files {
        fs::copy(from, pki.join(name)).unwrap();
    }
    let command = [
        "etcd".to_owned(),
        format!("--listen-client-urls={}", site.cluster.members[0].client_url),
        format!("--trusted-ca-file={}", seen_as.join("etc/kubernetes/pki/etcd/ca.crt").display()),
    ];
    let pod = json!({ "kind": "Pod", "spec": { "containers": [{ "name": "etcd", "command": command }] } });
    fs::write(manifests.join("etcd.yaml"), pod.to_string()).unwrap();
}

/// The pod's own command line, with `root` for the node's `/`, after checking that the pod mounts what it reads.
fn command_of(pod: &Value, site: &Site, root: &Path) -> Command {
    let container = &pod["containers"][0];
    for needed in ["/etc/kubernetes/manifests", "/etc/kubernetes/pki/etcd"] {
        let mount =
            container["volumeMounts"].as_array().unwrap().iter().find(|mount| mount["mountPath"] == needed);
        let volume =
            pod["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == mount.unwrap()["name"]);
        assert_eq!(volume.unwrap()["hostPath"]["path"], needed);
    }
    assert!(pod["hostNetwork"] == true && container["command"].is_null());
    let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    // The test gives a loopback address instead.
    let args = args.filter(|arg| !arg.starts_with("--listen="));
    product()
        .args(args.map(|arg| arg.replace("=/etc/", &format!("={}/etc/", root.display()))))
        .envs(site.store.variables())
}

#[test]
fn kubernetes_accepts_the_manifests_and_their_command_lines_back_up_a_tls_etcd() {
    let site = Site::on(Setup::members(1).tls(), Backend::Directory);
    let (server, root) = (ApiServer::start(&site.cluster.access()), site.path("node"));
    lay_out_node(&site, &root, &root);
    let apply = |file: &str| {
        let apply = server.kubectl().words("apply --validate=strict --warnings-as-errors -o json -f");
        apply.arg(checkout("deploy/kubernetes").join(file)).run().ok().json()
    };
    let (deployment, cronjob) = (apply("deployment.yaml"), apply("cronjob.yaml"));

    let pod = &deployment["spec"]["template"]["spec"];
    let mut job = Job::start(command_of(pod, &site, &root));
    job.wait_until_healthy();
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(job.get(pod["containers"][0][probe]["httpGet"]["path"].as_str().unwrap()).0, 200);
    }
    job.process.terminate().ok();
    let first = site.ids();
    command_of(&cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"], &site, &root).run().ok();
    assert!(site.ids().last() > first.last());
    site.run("backup verify").ok();

    assert_the_kustomize_base_works(&site, &server);
    for file in ["rbac.yaml", "job.yaml"] {
        server
            .kubectl()
            .words("apply --validate=strict --warnings-as-errors -f")
            .arg(checkout("deploy/statefulset").join(file))
            .run()
            .ok();
    }
}

/// No CRD of the Prometheus operator is installed, so its two objects are only compared with what they refer to.
fn assert_the_kustomize_base_works(site: &Site, server: &ApiServer) {
    let built = server
        .kubectl()
        .arg("kustomize")
        .arg(checkout("deploy/kustomize"))
        .run()
        .ok()
        .stdout
        .replace("etcd-backup", "other");
    let objects =
        Vec::from_iter(built.split("\n---\n").map(|object| yaml_serde::from_str::<Value>(object).unwrap()));
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    for kind in ["ConfigMap", "Service", "Deployment"] {
        server
            .kubectl()
            .words("apply --validate=strict --warnings-as-errors -f -")
            .stdin(of_kind(kind).to_string())
            .run()
            .ok();
    }
    let alerts: Value =
        yaml_serde::from_str(&text_of("prometheus/alerts.yaml").replace("etcd-backup", "other")).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"], alerts);
    let (monitor, service) = (&of_kind("ServiceMonitor")["spec"], of_kind("Service"));
    assert_eq!(monitor["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);

    let args = of_kind("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let args = args.iter().map(|arg| arg.as_str().unwrap()).filter(|arg| !arg.starts_with("--listen="));
    Job::start(product().args(args).envs(site.cluster.access().variables()).envs(site.store.variables()))
        .wait_until_healthy();
}

#[test]
fn systemd_accepts_the_units_and_the_services_command_line_backs_up() {
    let (site, installed) = (Site::new(), "ExecStart=etcdctl-plus");
    let units =
        ["etcd-backup.service", "etcd-backup.timer", "etcd-backup-job.service", "etcd-standby.service"].map(
            |name| {
                let built = format!("ExecStart={}", product_path().display());
                let unit = text_of(&format!("systemd/{name}")).replace(installed, &built);
                fs::write(site.path(name), unit).unwrap();
                site.path(name)
            },
        );
    // It only warns about a setting that it does not understand.
    let verify = Command::new(tools::path("systemd", "systemd-analyze")).words("verify --man=no").args(units);
    verify.run().ok().never_mentions("etcd-backup");

    let service = text_of("systemd/etcd-backup.service");
    let words = service.lines().find_map(|line| line.strip_prefix(installed));
    site.run(words.unwrap()).ok();
    assert_eq!(site.ids().len(), 1);
}

#[test]
fn prometheus_alerts_on_a_failing_job_and_not_on_a_healthy_one() {
    let (mut site, port) = (Site::on(Setup::members(1).tls(), Backend::Directory), Port::reserve());
    site.cluster.kill_all();
    let (etcd, copy) = (ETCD.etcd_path(), site.path("copy"));
    let flags = format!(
        "--continuous --drill-schedule @yearly --boot {} --copy-to {}",
        etcd.display(),
        copy.display()
    );
    let job = site.job("@yearly", &flags);
    let (second, standby_port) = (Setup::members(1).layout(), Port::reserve());
    let standby_address = standby_port.address().to_string();
    fs::create_dir_all(&copy).unwrap();
    let standby = etcdplus_tests::Site::of(&second).command("standby run --interval 1s");
    let standby = standby.flag("--from-store", &copy).flag("--listen", &standby_address).spawn();
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "200ms" },
        "rule_files": [checkout("deploy/prometheus/*.yaml")],
        "scrape_configs": [{ "job_name": "backup", "static_configs": [{ "targets": [&job.address, &standby_address] }] }],
    });
    fs::write(site.path("prometheus.yaml"), config.to_string()).unwrap();
    let _prometheus = Command::new(tools::path("prometheus", "prometheus"))
        .flag("--config.file", site.path("prometheus.yaml"))
        .flag("--web.listen-address", port.address().to_string())
        .spawn();
    let api = Access::default().at(format!("http://{}", port.address()));
    let wait_for_alerts = |expected: &[&str]| {
        wait_until(&format!("the alerts are {expected:?}"), || {
            let reply: Value = serde_json::from_str(&api.http_get("/api/v1/alerts")?)?;
            let alerts = reply["data"]["alerts"].as_array().into_iter().flatten();
            let names: BTreeSet<&str> =
                alerts.filter_map(|alert| alert["labels"]["alertname"].as_str()).collect();
            let outcome: Result<(), Box<dyn std::error::Error>> =
                if names.iter().eq(expected) { Ok(()) } else { Err(format!("{names:?}").into()) };
            outcome
        })
    };
    wait_for_alerts(&[
        "EtcdBackupFailing",
        "EtcdBackupTooOld",
        "EtcdClusterUnprotected",
        "EtcdCopyIncomplete",
        "EtcdRestoreUnproven",
        "EtcdStandbyNotReady",
    ]);
    site.cluster.start_all(ETCD);
    wait_for_alerts(&[]);
    drop((job, standby));
    wait_for_alerts(&["EtcdBackupMetricsAbsent", "EtcdClusterNotReporting", "EtcdStandbyNotReady"]);
}

/// SeaweedFS takes principals bare and with an account of zeros, and counts a listing's prefix into its resource.
fn in_seaweeds_dialect(policy: &str) -> String {
    let mut policy: Value = serde_json::from_str(&policy.replace("111122223333", "000000000000")).unwrap();
    for statement in policy["Statement"].as_array_mut().unwrap() {
        statement["Principal"] = statement["Principal"]["AWS"].take();
        if let Some(bucket) = statement["Resource"].as_str().filter(|resource| !resource.contains('/')) {
            statement["Resource"] = json!([bucket, format!("{bucket}/*")]);
        }
    }
    policy.to_string()
}

#[test]
fn the_bucket_policy_lets_the_job_write_and_only_the_pruner_delete() {
    let mut site = Site::on(Setup::members(1), Backend::S3);
    site.store = site.store.at("etcd");
    let policy =
        in_seaweeds_dialect(&text_of("s3/bucket-policy.json").replace("example-bucket", &site.store.bucket));
    Seaweed::shared().call(|s3| s3.put_bucket_policy().bucket(&site.store.bucket).policy(&policy).send());
    let [writer, pruner] = Seaweed::WITHOUT_RIGHTS.map(|user| site.store.with("AWS_ACCESS_KEY_ID", user));

    let mut job = Job::start(site.command_on(&writer, "backup run --schedule @yearly"));
    job.process.wait_for_line("the next backup is due");
    assert!(keys(&site.store, "claims").is_empty());
    site.command_on(&writer, "backup create").run().ok();
    site.command_on(&writer, "backup verify").flag("--boot", ETCD.etcd_path()).run().ok();
    site.command_on(&writer, "backup delete latest --yes").run().exits(1);
    site.command_on(&writer.at("elsewhere"), "backup create").run().exits(1);
    site.command_on(&pruner, "backup create").run().exits(1);

    site.command_on(&pruner, "backup prune --keep-last 1 --yes").run().ok().mentions("deleted: 1; kept: 1");
}

#[test]
fn the_container_file_copies_every_crate_that_cargo_wants_to_see() {
    let manifest: toml::Table = fs::read_to_string(checkout("Cargo.toml")).unwrap().parse().unwrap();
    let members = manifest["workspace"]["members"].as_array().unwrap().iter();
    let mut wanted = Vec::from_iter(members.filter_map(|member| member.as_str()?.split('/').next()));
    wanted.dedup();
    let file = text_of("Containerfile");
    let copied = file.lines().filter_map(|line| line.strip_prefix("COPY ")?.split_once(' '));
    assert_eq!(Vec::from_iter(copied.filter(|(from, to)| from == to).map(|(from, _)| from)), wanted);
}
