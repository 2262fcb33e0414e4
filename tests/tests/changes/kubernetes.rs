//! Reading objects and undoing a delete, with a real kube-apiserver and kube-controller-manager.

use std::fs;
use std::time::{Duration, Instant};

use etcdplus_tests::{ApiServer, Command, Etcd, Runbook, Setup, full_matrix, tools, wait_until};
use serde_json::Value;

use crate::archive::Archive;

const KINDS: &str =
    "configmaps,secrets,services,deployments,replicasets,pods,statefulsets,roles,serviceaccounts,widgets";

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}},
     additionalPrinterColumns: [{name: size, type: number, jsonPath: .size}],
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";
const OTHERS: &str = r#"
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, size: 1.5, count: -3, parts: [{shiny: true}, "é"]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {"on": "yes", num: "1_000", time: "1:20", text: "a\n b\n"}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 0
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db, livenessProbe: {tcpSocket: {port: sql}}}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
"#;

/// A cipher for each of three resources.
fn encryption_config(secret: &str) -> String {
    let entry = |(resource, provider): (&str, &str)| {
        format!(
            "- resources: [{resource}]\n  providers:\n  - {provider}: {{keys: [{{name: one, secret: '{secret}'}}]}}\n  - identity: {{}}\n"
        )
    };
    let entries = [("secrets", "aescbc"), ("configmaps", "aesgcm"), ("deployments.apps", "secretbox")]
        .map(entry)
        .concat();
    format!("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n{entries}")
}

#[test]
fn objects_read_as_the_server_serves_them_and_the_runbook_brings_a_deleted_namespace_back() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let [config, other_config] = [("config", "A"), ("other-config", "B")].map(|(name, digit)| {
        fs::write(archive.file(name), encryption_config(&format!("{}A=", digit.repeat(42)))).unwrap();
        archive.file(name)
    });
    let flags = [
        &format!("--encryption-provider-config={}", config.display()),
        "--feature-gates=CBORServingAndStorage=true",
    ];
    let server = ApiServer::start_with(&cluster.access(), &flags);
    let kubectl = |words: &str| server.kubectl().words(words).run().ok().stdout;
    let _job = archive.follow(&cluster);
    server.kubectl().words("create -f -").stdin(WIDGETS).run().ok();
    kubectl("wait --for=condition=established crd/widgets.example.com");
    let _controllers = Command::new(tools::path("kubernetes", "kube-controller-manager"))
        .words("--controllers=namespace,garbagecollector,deployment,replicaset,serviceaccount --leader-elect=false --secure-port=0")
        .words("--kube-api-qps=500 --kube-api-burst=500")
        .flag("--kubeconfig", server.kubeconfig())
        .spawn();
    kubectl("create namespace shop");
    for object in [
        "secret generic token --from-literal=token=hunter2",
        "service clusterip web --tcp=80",
        "deployment web --image=web",
        "role reader --verb=get --resource=pods",
    ] {
        kubectl(&format!("-n shop create {object}"));
    }
    wait_until("widgets are served", || {
        server.kubectl().words("-n shop apply -f -").stdin(OTHERS).run().status.success()
    });
    let identities = format!(
        "-n shop get {KINDS} -o custom-columns=KIND:.kind,NAME:.metadata.name,UID:.metadata.uid,DATA:.data.token"
    );
    let before = wait_until("the controllers have added theirs", || {
        Some(kubectl(&identities)).filter(|list| list.lines().count() == 11)
    });

    let mut served: Value =
        serde_json::from_str(&kubectl(&format!("-n shop get {KINDS} -o json --show-managed-fields")))
            .unwrap();
    let global = "get namespace/shop crd/widgets.example.com priorityclass/system-node-critical flowschema/exempt -o json --show-managed-fields";
    let global: Value = serde_json::from_str(&kubectl(global)).unwrap();
    served["items"].as_array_mut().unwrap().extend(global["items"].as_array().unwrap().iter().cloned());
    let revision = cluster.client().revision();
    archive.wait_until_stored(revision);
    let with_config = |words: &str| archive.command(words).flag("--encryption-config", &config);
    for object in served["items"].as_array().unwrap() {
        let [kind, name, at] = ["/kind", "/metadata/name", "/metadata/resourceVersion"]
            .map(|field| object.pointer(field).unwrap().as_str().unwrap());
        let read =
            with_config(&format!("keys get {kind}/{name} -n shop --decode -w json --to-revision {at}"))
                .run()
                .ok()
                .json();
        assert_eq!((&read["object"], &read["notes"]), (object, &Value::Array(Vec::new())));
    }
    assert!(
        cluster
            .client()
            .get("/registry/example.com/widgets/shop/w")
            .unwrap()
            .value()
            .starts_with(&[0xD9, 0xD9, 0xF7])
    );
    let yaml = with_config("keys get cm/settings --decode").run().ok().stdout;
    let reread = server
        .kubectl()
        .words("create --dry-run=client -o jsonpath={.data} -f -")
        .stdin(yaml)
        .run()
        .ok()
        .stdout;
    assert_eq!(reread, kubectl("-n shop get cm/settings -o jsonpath={.data}"));

    archive.command("keys get secret/token --decode").run().exits(2).mentions("--encryption-config");
    archive.command("keys get serviceaccount/default").run().exits(2).mentions("ambiguous");
    archive
        .command("backup verify")
        .run()
        .ok()
        .mentions("aescbc key \"one\", for 1 value")
        .mentions("secretbox key \"one\"");
    with_config("backup verify").run().ok().mentions("the configuration has it");
    for words in ["backup verify", "keys du latest", "keys get secret/token --decode"] {
        archive
            .command(words)
            .flag("--encryption-config", &other_config)
            .run()
            .exits(1)
            .mentions("aescbc key \"one\"");
    }

    // The namespace stays for as long as this finalizer does.
    kubectl(r#"-n shop patch role reader -p {"metadata":{"finalizers":["example.com/hold"]}}"#);
    kubectl("-n shop create configmap on-purpose");
    kubectl("-n shop delete configmap on-purpose");
    kubectl("delete namespace shop --wait=false");
    wait_until("the namespace is emptied", || kubectl(&identities).lines().count() == 2);
    archive.wait_until_stored(cluster.client().revision());
    let undo = archive.online("keys restore --before-delete --namespace shop --yes", &cluster);
    undo.run().exits(3).mentions("terminating-namespace").mentions("wait until it is gone");
    kubectl(r#"-n shop patch role reader -p {"metadata":{"finalizers":null}}"#);
    wait_until("the namespace is gone", || cluster.client().get("/registry/namespaces/shop").is_none());
    archive.wait_until_stored(cluster.client().revision());
    undo.clone().flag("--encryption-config", &other_config).run().exits(3).mentions("unreadable-value");
    let diff = with_config(&format!("keys diff latest --to-revision {revision} latest -n shop --values"));
    diff.run().ok().mentions("-  replicas: 1").mentions("-  token: hidden").never_mentions("aHVudGVyMg");
    diff.arg("--show-secrets").run().ok().mentions("aHVudGVyMg");

    let mut runbook = Runbook::open("runbooks/undo-a-delete.md")
        .envs(archive.store.variables())
        .envs(cluster.access().variables())
        .env("ETCDPLUS_ENCRYPTION_CONFIG", &config)
        .env("REVISION", revision.to_string())
        .env("ETCDCTL_COMMAND_TIMEOUT", "60s");
    runbook.run("Find").ok().mentions("widgets.example.com").mentions("namespaces");
    runbook.run("Look").ok().mentions("image: web").never_mentions("warning [");
    runbook.run("Put").ok().mentions("11 created");
    let restored_at = Instant::now();
    runbook.run("Check").ok().never_mentions("create ");
    runbook.finish();
    let created = |kind: &str| {
        let name = kubectl(&format!("-n shop get {kind} -o jsonpath={{.items[0].metadata.name}}"));
        cluster.client().get(format!("/registry/{kind}/shop/{name}")).unwrap().create_revision()
    };
    assert!(created("replicasets") < created("pods"));

    // Once the garbage collector has taken a later orphan, it has seen every object that came back.
    let orphan = "{apiVersion: v1, kind: ConfigMap, metadata: {name: orphan, ownerReferences: [{apiVersion: v1, kind: Pod, name: gone, uid: gone}]}}";
    wait_until("the namespace takes objects", || {
        server.kubectl().words("-n shop create -f -").stdin(orphan).run().status.success()
    });
    wait_until("the objects are those from before", || kubectl(&identities) == before);
    wait_until("a minute has passed, in a full run", || {
        assert_eq!(kubectl(&identities), before);
        !full_matrix() || restored_at.elapsed() > Duration::from_secs(60)
    });
    kubectl("-n shop scale deployment web --replicas=2");
    wait_until("the old ReplicaSet makes a pod", || {
        kubectl("-n shop get pods,replicasets -o name").lines().count() == 3
    });
    assert_eq!(kubectl("get namespace shop -o jsonpath={.status.phase}"), "Active");
}
