//! The Helm chart, judged by Helm, a real API server, and the job that it starts.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Command, Kubernetes, Pki, Port, Setup, checkout, product, wait_until};
use serde_json::{Value, json};

use crate::deploy::lay_out_node;
use crate::pod::{RELEASE, Rendered, helm, items, text};
use crate::site::{ETCD, Site};

const DRILLS: &str = "schedule = '@yearly'\ndrill-schedule = '@yearly'\nboot = '/usr/local/bin/etcd'";
const AWKWARD: &str = "{{ fail \"run\" }} 'a': \"b\" \\n # c\n---\n\tkind: é\r\n\n";

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Adds a volume at /backups.
fn with_stores(mut values: Value) -> Value {
    values["extraVolumes"] = json!([{ "name": "stores", "hostPath": { "path": "/backups" } }]);
    values["extraVolumeMounts"] = json!([{ "name": "stores", "mountPath": "/backups" }]);
    values
}

fn store(node: &Path, name: &str) -> PathBuf {
    let store = node.join("backups").join(name);
    fs::create_dir_all(&store).unwrap();
    store
}

/// Returns the values that it has written.
#[track_caller]
fn init(command: Command, dir: &Path) -> PathBuf {
    let command = command
        .words("--for helm --schedule @yearly --flush-interval 200ms")
        .flag("--drill-schedule", "@every 2s");
    let command = command.flag("--dir", dir).flag("--boot", ETCD.etcd_path());
    command.envs(etcdplus_tests::Site::VARIABLES).run().ok();
    dir.join("values.yaml")
}

/// `init` drills too, but only the job can drill a later revision.
#[track_caller]
fn wait_for_a_drill(on_the_store: Command, revision: i64) {
    wait_until(&format!("revision {revision} has passed a drill"), || {
        let drills = on_the_store.clone().words("backup drills -w json").run().ok().json();
        let is_it = |drill: &Value| drill["passed"] == true && drill["revision"].as_i64() >= Some(revision);
        if items(&drills).any(is_it) { Ok(()) } else { Err(drills) }
    });
}

#[test]
fn helm_lints_the_chart_and_refuses_wrong_values() {
    let everything = json!({
        "clusters": { "shop": "name = 'etcd-0'" },
        "kubeadm": true,
        "statefulsets": { "shop": { "namespace": "shop", "name": "etcd" } },
        "serviceMonitor": { "enabled": true },
        "prometheusRule": { "enabled": true },
    });
    for values in [json!({}), everything] {
        helm("lint --strict", &values).run().ok().never_mentions("WARNING");
    }
    let one = json!({ "shop": "version = 1" });
    let set = json!({ "namespace": "shop", "name": "etcd" });
    for (values, message) in [
        (json!({}), "there is no cluster to back up"),
        (json!({ "clusters": one, "kubadm": true }), "'kubadm' not allowed"),
        (json!({ "clusters": { ".shop": "version = 1" } }), "'.shop' does not match"),
        (json!({ "clusters": one, "files": { "shop.toml": "" } }), "would be read as a cluster file"),
        (json!({ "clusters": one, "statefulsets": { "shpo": set } }), "statefulsets.shpo has no cluster"),
    ] {
        helm("template", &values).run().exits(1).mentions(message);
    }
}

#[test]
fn the_chart_has_the_programs_version_and_the_same_rules_as_prometheus() {
    let chart: Value = yaml_serde::from_str(&read(checkout("deploy/chart/Chart.yaml"))).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!([&chart["version"], &chart["appVersion"]], [version; 2]);
    assert!(read(checkout("deploy/chart/values.yaml")).contains(&format!("/etcdctl-plus:{version}\n")));
    for file in ["alerts.yaml", "drill-alerts.yaml"] {
        let [copy, rules] =
            ["chart/alerts", "prometheus"].map(|dir| read(checkout("deploy").join(dir).join(file)));
        assert!(copy == rules, "copy deploy/prometheus/{file} to deploy/chart/alerts/");
    }
}

#[test]
fn a_users_text_stays_text() {
    let rendered = Rendered::of(
        "1234",
        &json!({
            "clusters": { "no": AWKWARD },
            "files": { "1e3": AWKWARD },
            "existingSecrets": ["true"],
            "image": AWKWARD,
            "extraArgs": [AWKWARD],
            "env": [{ "name": "A", "value": AWKWARD }],
            "podAnnotations": { "a": AWKWARD },
            "serviceAccount": { "annotations": { "a": AWKWARD } },
        }),
    );
    let (encoded, pod) = (BASE64_STANDARD.encode(AWKWARD), rendered.template());
    assert_eq!(rendered.the("Secret")["data"], json!({ "no.toml": encoded, "1e3": encoded }));
    assert_eq!(rendered.the("Secret")["metadata"]["namespace"], "1234");
    assert_eq!(pod["spec"]["volumes"][0]["projected"]["sources"][1]["secret"]["name"], "true");
    let container = &pod["spec"]["containers"][0];
    for value in [
        &container["image"],
        items(&container["args"]).last().unwrap(),
        &container["env"][0]["value"],
        &pod["metadata"]["annotations"]["a"],
        &rendered.the("ServiceAccount")["metadata"]["annotations"]["a"],
    ] {
        assert_eq!(value, AWKWARD);
    }
    let dashboard = &rendered.the("ConfigMap")["data"]["etcdctl-plus.json"];
    assert_eq!(*dashboard, read(checkout("deploy/chart/dashboard.json")));
}

#[test]
fn the_values_from_two_runs_of_init_make_a_pod_that_backs_up_and_drills_both_clusters() {
    let sites = [("shop", Setup::members(1).tls().auth()), ("no", Setup::members(1))]
        .map(|(name, setup)| (name, Site::on(setup, Backend::Directory)));
    let mut template = helm("template", &json!({}));
    for (name, site) in &sites {
        let command = site.command("init").flag("--store", format!("file://{}", site.store.url()));
        template = template.flag("--values", init(command, &site.path(name)));
    }
    let rendered = Rendered::by(template);
    assert!(rendered.the("Secret")["data"]["no.toml"].is_string());
    // Here the user owns the files. In a pod root does, and they have the group `fsGroup`.
    let spec = &rendered.template()["spec"];
    assert_eq!(spec["volumes"][0]["projected"]["defaultMode"], 0o440);
    assert!(spec["securityContext"]["fsGroup"].is_u64() && spec["automountServiceAccountToken"] == false);

    let revisions = sites.each_ref().map(|(_, site)| site.cluster.client().put("/after", "init"));
    let mut pod = rendered.pod(&sites[0].1.path("node"));
    for store in sites.iter().map(|(_, site)| site.store.url()) {
        pod.mount(store.as_ref(), &store, false);
    }
    let mut job = pod.start(&[]);
    for ((_, site), revision) in sites.iter().zip(revisions) {
        wait_for_a_drill(site.command(""), revision);
    }
    job.wait_until_healthy();
    job.process.terminate().ok();
}

#[test]
fn with_kubeadm_the_pod_stores_the_nodes_files_too() {
    let site = Site::on(Setup::members(1).tls(), Backend::Directory);
    let (node, (identity, recipient)) = (site.path("node"), site.key("drill.key", ""));
    lay_out_node(&site, &node, Path::new("/"));
    fs::create_dir_all(node.join("var/lib/kubelet/pki")).unwrap();
    for file in ["config.yaml", "kubeadm-flags.env", "pki/kubelet.key"] {
        fs::write(node.join("var/lib/kubelet").join(file), file).unwrap();
    }
    let file = format!(
        "version = 1\nendpoints = ['{}']\nstore = '/backups/kubeadm'\nrecipients = ['{recipient}']\n\
         [backup]\nkubeadm = '/etc/kubernetes/manifests/etcd.yaml'\ninclude-kubeadm = true\n\
         identity = 'drill.key'\n{DRILLS}",
        site.cluster.members[0].client_url
    );
    let values = json!({ "kubeadm": true, "clusters": { "kubeadm": file }, "files": { "drill.key": read(&identity) } });
    let rendered = Rendered::of("kube-system", &with_stores(values));
    let by_hand: Value = yaml_serde::from_str(&read(checkout("deploy/kubernetes/deployment.yaml"))).unwrap();
    let spec = &rendered.the("DaemonSet")["spec"]["template"]["spec"];
    for field in ["hostNetwork", "dnsPolicy", "priorityClassName", "nodeSelector", "tolerations"] {
        assert_eq!(spec[field], by_hand["spec"]["template"]["spec"][field], "{field}");
    }
    assert_eq!(
        spec["securityContext"],
        json!({ "runAsUser": 0, "seccompProfile": { "type": "RuntimeDefault" } })
    );

    let store = store(&node, "kubeadm");
    let job = rendered.pod(&node).start(&[]);
    wait_for_a_drill(product().flag("--store", &store), 1);
    job.wait_until_healthy();
    let files = product().words("backup files latest").flag("--store", store).flag("--identity", identity);
    files.run().ok().mentions("etc/kubernetes/pki/etcd/ca.crt").mentions("var/lib/kubelet/pki/kubelet.key");
}

#[test]
fn kubernetes_accepts_the_chart_and_its_role_is_enough_for_a_statefulset() {
    let kubernetes = Kubernetes::shared();
    // A Deployment only draws a warning.
    for (name, level) in
        [("one", "restricted"), ("fleet", "restricted"), ("nodes", "privileged"), ("shop", "baseline")]
    {
        let metadata = json!({ "name": name, "labels": { "pod-security.kubernetes.io/warn": level } });
        kubernetes.send("POST", "/api/v1/namespaces", &json!({ "metadata": metadata }));
    }
    let (port, peer_port) = (Port::reserve(), Port::reserve());
    let for_statefulset = with_stores(start_statefulset(&kubernetes, &port, &peer_port));
    let fleet = json!({ "a": "version = 1", "b_2": "version = 1" });
    let strict = kubernetes.server.kubectl().words("apply --validate=strict --warnings-as-errors -f -");
    for (namespace, values) in [
        ("one", json!({ "clusters": { "a": "version = 1" } })),
        (
            "fleet",
            json!({ "clusters": fleet, "existingSecrets": ["keys"], "envFrom": [{ "secretRef": { "name": "aws" } }] }),
        ),
        ("nodes", json!({ "clusters": fleet, "kubeadm": true })),
    ] {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": Rendered::of(namespace, &values).0 });
        strict.clone().stdin(list.to_string()).run().ok();
    }

    // These stand in for the Prometheus operator's, and take any content.
    for (kind, plural) in [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")] {
        let schema =
            json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let definition = json!({
            "metadata": { "name": format!("{plural}.monitoring.coreos.com") },
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        });
        kubernetes.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        wait_until(&format!("the API has {plural}"), || {
            kubernetes.server.kubectl().arg("api-resources").run().stdout.contains(plural)
        });
    }
    let install = helm(
        &format!("upgrade --install --namespace backups --create-namespace {RELEASE}"),
        &for_statefulset,
    );
    install.flag("--kubeconfig", kubernetes.server.kubeconfig()).run().ok().mentions("shop is protected");
    let get = kubernetes.server.kubectl().words("get --namespace backups -o json");
    let objects = get.arg("deployment,secret,service,servicemonitor,prometheusrule").run().ok().json();
    let installed = Rendered(items(&objects["items"]).cloned().collect());
    let (service, monitor) = (installed.the("Service"), &installed.the("ServiceMonitor")["spec"]);
    assert_selects(&monitor["selector"]["matchLabels"], service);
    assert_selects(&service["spec"]["selector"], installed.template());
    assert_eq!(
        monitor["endpoints"],
        json!([{ "port": service["spec"]["ports"][0]["name"], "honorLabels": true }])
    );
    // The operator names the job after the Service.
    let own = format!("{{job={}, namespace=\"backups\"}}", service["metadata"]["name"]);
    assert!(text(&installed.the("PrometheusRule")["spec"]["groups"][0]["rules"][0]["expr"]).contains(&own));

    assert_the_role_is_enough_and_no_more(&kubernetes, &installed);
}

#[track_caller]
fn assert_selects(selector: &Value, object: &Value) {
    for (label, value) in selector.as_object().unwrap() {
        assert_eq!(object["metadata"]["labels"][label], *value);
    }
}

/// One member with TLS, which only a port-forward reaches. Returns the values for it.
fn start_statefulset(kubernetes: &Kubernetes, port: &Port, peer_port: &Port) -> Value {
    let (pki, root) = (Pki::generate(), Kubernetes::ROOT);
    let server = pki.server_for("etcd", &["etcd-0.etcd.invalid"]);
    let tls = json!({ "ca.crt": read(pki.ca()), "tls.crt": read(server.cert), "tls.key": read(server.key) });
    let secret = json!({ "metadata": { "name": "etcd-tls" }, "stringData": tls });
    kubernetes.send("POST", "/api/v1/namespaces/shop/secrets", &secret);
    let (url, peer_url) =
        (format!("https://etcd-0.etcd.invalid:{port}"), format!("http://127.0.0.1:{peer_port}"));
    let container = json!({
        "name": "etcd",
        "image": Kubernetes::image(ETCD, false),
        "command": [
            "etcd",
            "--name=etcd-0",
            format!("--data-dir={root}/data"),
            format!("--listen-client-urls=https://127.0.0.1:{port}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=etcd-0={peer_url}"),
            format!("--cert-file={root}/tls/tls.crt"),
            format!("--key-file={root}/tls/tls.key"),
            format!("--trusted-ca-file={root}/tls/ca.crt"),
        ],
        "env": [{ "name": "POD_ADDRESS", "value": "127.0.0.1" }],
        "volumeMounts": [{ "name": "tls", "mountPath": format!("{root}/tls") }],
    });
    let labels = json!({ "app": "etcd" });
    let pod = json!({ "containers": [container], "volumes": [{ "name": "tls", "secret": { "secretName": "etcd-tls" } }] });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let statefulset = json!({ "metadata": { "name": "etcd" }, "spec": spec });
    kubernetes.send("POST", "/apis/apps/v1/namespaces/shop/statefulsets", &statefulset);

    let file = format!(
        "version = 1\nstore = '/backups/shop'\n[statefulset]\nnamespace = 'shop'\nname = 'etcd'\n\
         [client]\ncacert = 'secret:etcd-tls/ca.crt'\ncert = 'secret:etcd-tls/tls.crt'\nkey = 'secret:etcd-tls/tls.key'\n\
         [backup]\ncontinuous = true\n{DRILLS}\n\
         [[members]]\nname = 'etcd-0'\nclient-url = '{url}'\npeer-url = '{peer_url}'\n\
         data-dir = '{root}/data'\nsupervisor = 'statefulset'"
    );
    let rights = json!({ "namespace": "shop", "name": "etcd", "secrets": ["etcd-tls"], "configMaps": [] });
    json!({ "clusters": { "shop": file }, "statefulsets": { "shop": rights } })
}

fn assert_the_role_is_enough_and_no_more(kubernetes: &Kubernetes, installed: &Rendered) {
    let (spec, node) = (&installed.template()["spec"], tempfile::tempdir().unwrap());
    let account = text(&spec["serviceAccountName"]);
    assert_eq!(spec["automountServiceAccountToken"], true);
    let path = format!("/api/v1/namespaces/backups/serviceaccounts/{account}/token");
    let token = kubernetes.send("POST", &path, &json!({ "spec": {} }));
    let config: Value = serde_json::from_str(&read(kubernetes.server.kubeconfig())).unwrap();
    let (server, login) = (&config["clusters"][0]["cluster"], node.path().join("login"));
    fs::create_dir(&login).unwrap();
    fs::write(login.join("token"), text(&token["status"]["token"])).unwrap();
    fs::write(login.join("namespace"), "backups").unwrap();
    fs::copy(text(&server["certificate-authority"]), login.join("ca.crt")).unwrap();
    let (store, mut pod) = (store(node.path(), "shop"), installed.pod(node.path()));
    pod.mount(&login, "/var/run/secrets/kubernetes.io/serviceaccount", true);
    let port = text(&server["server"]).rsplit(':').next().unwrap();
    let job = pod.start(&[("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", port)]);
    wait_for_a_drill(product().flag("--store", &store), 1);
    job.wait_until_healthy();

    let rules =
        &kubernetes.get("/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles")["items"][0]["rules"];
    let least = json!([
        { "apiGroups": [""], "resources": ["pods/portforward"], "resourceNames": ["etcd-0"], "verbs": ["get", "create"] },
        { "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["etcd-tls"], "verbs": ["get"] },
    ]);
    assert_eq!(*rules, least);
}
