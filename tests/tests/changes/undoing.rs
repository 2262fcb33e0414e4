//! Finding out what happened, and `keys restore --before-delete`, on keys that a test writes itself.

use etcdplus_tests::{Client, Etcd, Setup, Signal, Site, State, product, wait_until};
use serde_json::{Value, json};

use crate::archive::{Archive, PATIENT};

fn object(kind: &str, metadata: Value, spec: Value) -> String {
    json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec }).to_string()
}

fn mark(client: &Client, key: &str) {
    let mut object: Value = serde_json::from_str(&client.value(key).unwrap()).unwrap();
    object["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z".into();
    client.put(key, object.to_string());
}

#[test]
fn full_backups_alone_undo_a_delete_even_if_the_last_caught_it_half_way() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, keys) = (
        cluster.client(),
        ["namespaces/shop", "pods/shop/web", "configmaps/shop/early"].map(|key| format!("/registry/{key}")),
    );
    let value = object("Any", json!({ "uid": "1" }), json!({}));
    client.put("/registry/configmaps/shop/on-purpose", &value);
    keys.iter().for_each(|key| _ = client.put(key, &value));
    client.delete("/registry/configmaps/shop/on-purpose");
    archive.back_up(&cluster);
    keys[..2].iter().for_each(|key| mark(&client, key));
    client.compact(client.delete(&keys[2]));
    client.compact(client.put("/other", ""));
    archive.back_up(&cluster);
    let undo = archive.online("keys restore --before-delete --namespace shop --yes", &cluster);
    undo.run().exits(3).mentions("wait until it is gone");
    client.delete_prefix("/registry/");

    undo.run()
        .ok()
        .mentions("3 created")
        .mentions("come back only with --since: 1")
        .mentions("delete is not in the store");
    assert!(keys.iter().all(|key| client.value(key).as_ref() == Some(&value)));
    archive.command("keys changes --since").arg("1h ago").run().exits(3).mentions("keys diff latest");
}

#[test]
fn changes_are_grouped_and_since_bounds_what_comes_back() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, _jobs) = (
        cluster.client(),
        [archive.follow(&cluster), crate::archive::following(archive.job(&cluster.access()))],
    );
    ["/app/old", "/app/a", "/app/b", "/app/tmp/c", "/registry/events/shop/e"]
        .iter()
        .for_each(|key| _ = client.put(key, "1"));
    archive.wait_until_stored(client.delete("/app/old"));
    let since = (chrono::Utc::now() + chrono::TimeDelta::milliseconds(1)).to_rfc3339();
    archive.back_up(&cluster);
    client.put("/app/a", "2");
    client.delete_prefix("/app/");
    client.compact(client.put("/app/b", "again"));
    client.put("/registry/events/shop/e", "2");
    archive.back_up(&cluster);
    archive.wait_until_stored(client.put("/registry/pods/shop/web", "1"));

    let changes = |words: &str| {
        let report =
            archive.command("keys changes -w json --since").arg(&since).words(words).run().ok().json();
        let keys =
            report["groups"].as_array().unwrap().iter().flat_map(|group| group["keys"].as_array().unwrap());
        (
            Vec::from_iter(
                keys.map(|key| {
                    format!("{} {} {}", key["key"], key["change"], key["writes"]).replace('"', "")
                }),
            ),
            report["folded"].clone(),
        )
    };
    let (listed, folded) = changes("");
    assert_eq!(
        listed,
        [
            "/app/a deleted 1",
            "/app/b recreated 1",
            "/app/tmp/c deleted 0",
            "/registry/pods/shop/web created 1"
        ]
    );
    assert_eq!(folded, json!({ "events": 1 }));
    assert_eq!(changes("--deleted --exclude /app/tmp/").0, listed[..2]);
    assert_eq!(changes("--all --namespace shop").0.len(), 2);
    assert_eq!(changes(&format!("--until {since}")).0, [""; 0]);

    let undo =
        archive.online("keys restore --before-delete --prefix /app/ --exclude /app/tmp/ --yes", &cluster);
    let plan = undo.clone().words("--since 1h --dry-run -w json").run().ok().json();
    assert!(plan["plan"]["notes"][0].as_str().unwrap().starts_with("--since 1h means 20"), "{plan}");
    undo.clone().flag("--since", &since).run().ok().mentions("1 created").mentions("1 differ");
    let values =
        || ["/app/old", "/app/a", "/app/b", "/app/tmp/c"].map(|key| client.value(key).unwrap_or_default());
    assert_eq!(values(), ["", "2", "again", ""]);
    undo.run().exits(2).mentions("add --since");
    undo.words("--overwrite --since 1h").run().ok();
    assert_eq!(values(), ["1", "2", "1", ""]);
    archive
        .online("keys restore --before-delete --only /app/a --only /never", &cluster)
        .run()
        .exits(1)
        .mentions("/never: no deletion");
}

#[test]
fn the_plan_warns_of_what_kubernetes_would_undo_and_blocks_on_what_it_could_not_read() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let client = cluster.client();
    let put = |key: &str, value: &str| client.put(format!("/registry/{key}"), value);
    let service = object("Service", json!({}), json!({ "clusterIP": "10.0.0.9" }));
    let owner = json!([{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "old" }]);
    put("namespaces/shop", &object("Namespace", json!({ "uid": "old" }), json!({})));
    put("pods/shop/web", &object("Pod", json!({ "ownerReferences": owner }), json!({})));
    put("services/specs/shop/web", &service);
    put("example.com/widgets/shop/w", &object("Widget", json!({}), json!({})));
    put("secrets/shop/token", "k8s:enc:aescbc:v1:retired:...");
    put("configmaps/shop/broken", "k8s\0\x0a\x7f");
    client.put_leased(
        "/registry/events/gone/e",
        object("Event", json!({}), json!({})),
        client.grant_lease(3600),
    );
    archive.back_up(&cluster);
    client.delete_prefix("/registry/");
    put("namespaces/shop", &object("Namespace", json!({ "uid": "new" }), json!({})));
    put("replicasets/shop/web", &object("ReplicaSet", json!({ "uid": "new" }), json!({})));
    put("services/specs/other/api", &service);
    let revision = put("secrets/other/token", "k8s:enc:aescbc:v1:current:...");

    let restore = archive.online("keys restore latest --prefix /registry/ --yes", &cluster);
    let refusal = restore
        .run()
        .exits(3)
        .mentions("the cluster has stopped using")
        .mentions("broken: it cannot be decoded");
    let warnings = [
        "shop was recreated",
        "gone is missing",
        "its owner is gone",
        "belongs to the Service other/api",
        "Definition is gone",
        "a lease",
    ];
    warnings.iter().fold(refusal, |refusal, warning| refusal.mentions(warning));
    assert_eq!(client.revision(), revision);
    let restore = restore.words("--exclude secrets --exclude cm/broken --exclude evnets");
    restore.run().exits(3).mentions("--allow kubernetes-objects");
    restore.words("--exclude svc").run().ok().mentions("evnets matches no key").mentions("3 created");
}

#[test]
fn without_since_only_the_last_deletion_of_a_whole_namespace_is_undone() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, value) = (cluster.client(), object("Any", json!({}), json!({})));
    let keys = [
        "/kubernetes.io/namespaces/shop",
        "/kubernetes.io/rolebindings/shop/revoked",
        "/openshift.io/routes/shop/web",
    ];
    keys.iter().for_each(|key| _ = client.put(key, &value));
    let _job = archive.follow(&cluster);
    let undo = archive.online("keys restore --before-delete --namespace shop --yes", &cluster);
    archive.wait_until_stored(client.delete(keys[1]));
    undo.run().exits(2).mentions("no deletion of the namespace shop").mentions("--since");

    mark(&client, keys[0]);
    client.delete(keys[2]);
    archive.wait_until_stored(client.delete(keys[0]));
    undo.clone().words("--kind routes").run().ok().mentions("1 created").mentions("shop is missing");
    undo.run().ok().mentions("1 created");
    assert_eq!(keys.map(|key| client.get(key).is_some()), [true, false, true]);

    archive.wait_until_stored(client.delete(keys[2]));
    undo.run().exits(2).mentions("came back after its deletion");
}

#[test]
fn a_leased_key_comes_back_only_if_it_is_named_or_was_swept_away_from_a_living_lease() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, _job) = (cluster.client(), archive.follow(&cluster));
    let [revoked, living] = [86_400, 3600].map(|ttl| client.grant_lease(ttl));
    let (lock, new_lock) = (format!("/s/lock/{living:x}"), format!("/s/other/{living:x}"));
    let keys = ["/s/leader", "/s/released", "/s/member", &lock, "/s/config"];
    for (key, lease) in keys.iter().zip([revoked, living, living, living, 0]) {
        client.put_leased(key, "v", lease);
    }
    let point = client.revision();
    archive.wait_until_stored(point);
    client.revoke_lease(revoked);
    client.delete("/s/released");
    archive.wait_until_stored(client.delete_prefix("/s/"));
    let restore = |words: &str| archive.online("keys restore latest --yes", &cluster).words(words).run().ok();
    let present = || keys.map(|key| client.get(key).is_some());

    restore("--before-delete --prefix /s/ --since 1h").mentions("released or have expired");
    assert_eq!(present(), [false, false, true, false, true]);
    client.put_leased(&new_lock, "", living);
    restore(&format!("--exact --prefix /s/ --to-revision {point}")).mentions("0 deleted");
    assert_eq!(present(), [false, true, true, false, true]);
    restore("--before-delete --only /s/leader");
    assert_eq!(State::of(&client).leases[&revoked], 86_400);
}

#[test]
fn what_a_restore_has_discarded_is_in_no_history_and_never_comes_back() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, mut job) = (cluster.client(), archive.follow(&cluster));
    let good = ["/app/kept", "/app/later"].map(|key| client.put(key, "good"))[1];
    client.put("/app/poison", "bad");
    client.put("/app/gone", "bad");
    client.delete("/app/gone");
    client.delete("/app/kept");
    job.terminate().ok();
    archive.back_up(&cluster);
    let site = Site::of(&cluster);
    let run = |words: &str| archive.command(words).words("--yes").flag("--cluster", site.file()).run().ok();
    run(&format!("restore latest --to-revision {good}"));

    assert_eq!(run("keys history /app/ --prefix -w json").json().as_array().unwrap().len(), 2);
    run("keys changes --since 1h").mentions("a restore has discarded").never_mentions("poison");
    cluster.client().delete("/app/later");
    run("keys restore --before-delete --prefix /app/ --since 1h").mentions("1 created");
    assert_eq!(cluster.client().count("/app/"), 2);
}

#[test]
fn a_change_counts_from_when_the_first_job_saw_it() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, _first) = (cluster.client(), archive.follow(&cluster));
    // With another interval it is no copy of the first, so both store.
    let mut slow = crate::archive::following(archive.job(&cluster.access()).arg("--flush-interval=400ms"));
    archive.wait_until_stored(client.put("/app/new", ""));
    slow.pause();
    client.put("/app/old", "");
    archive.wait_until_stored(client.delete("/app/old"));
    let since = (chrono::Utc::now() + chrono::TimeDelta::milliseconds(1)).to_rfc3339();
    let history = || archive.command("keys history /app/old -w json").run().ok().json();
    let (first_seen, segments) = (history(), archive.segments().len());
    archive.wait_until_stored(client.delete("/app/new"));
    slow.signal(Signal::CONT);
    wait_until("the slow job has stored its copy", || archive.segments().len() > segments + 1);

    assert_eq!(history(), first_seen);
    archive
        .command("keys changes --since")
        .arg(&since)
        .run()
        .ok()
        .mentions("/app/new")
        .never_mentions("/app/old");
    let undo = archive.online("keys restore --before-delete --prefix /app/ --yes", &cluster);
    undo.flag("--since", &since).run().ok().mentions("1 created").never_mentions("/app/old");
}

#[test]
fn an_exact_restore_names_all_that_it_destroys_and_leaves_to_kubernetes_what_is_its_own() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let client = cluster.client();
    let put = |key: &str, metadata: Value, spec: i32| {
        client.put(format!("/registry/{key}"), object("Any", metadata, spec.into()))
    };
    let owned = json!({ "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": "n", "uid": "n", "controller": true }] });
    (0..50).for_each(|n| _ = put(&format!("configmaps/shop/{n}"), json!({}), 1));
    for key in ["pods/shop/dead", "secrets/shop/generated"] {
        put(key, owned.clone(), 1);
    }
    put("deployments/shop/recreated", json!({ "uid": "old" }), 1);
    put("deployments/shop/calm", json!({ "generation": 1 }), 1);
    put("apiextensions.k8s.io/customresourcedefinitions/widgets.example.com", json!({}), 1);
    put("example.com/widgets/other/w", json!({}), 1);
    archive.back_up(&cluster);
    client.delete_prefix("/registry/");
    (0..100).for_each(|n| _ = put(&format!("configmaps/shop/{n}"), json!({}), 2));
    put("pods/shop/new", owned, 2);
    put("deployments/shop/recreated", json!({ "uid": "new" }), 2);
    put("deployments/shop/calm", json!({ "generation": 2 }), 1);
    put("persistentvolumeclaims/shop/new", json!({ "finalizers": ["kubernetes.io/pvc-protection"] }), 2);

    let exact = archive.online("keys restore latest --exact --namespace shop --yes", &cluster);
    exact.run().exits(3).mentions("pvc-protection").mentions("--allow finalizers");
    let exact = exact.words("--exclude pvc");
    let plan = exact
        .clone()
        .arg("--dry-run")
        .run()
        .ok()
        .mentions("configmaps in shop: 50 to delete, 50 to overwrite");
    (0..100).fold(plan, |plan, n| plan.mentions(&format!(" /registry/configmaps/shop/{n}\n")));
    assert_eq!(
        exact.clone().words("--dry-run -w json").run().ok().json()["plan"]["keys"].as_array().unwrap().len(),
        105
    );
    let file = archive.file("snapshot.db");
    archive.command("backup export latest").arg(&file).run().ok();
    let storeless =
        product().words("keys restore --exact --kind cm --yes").arg(file).args(cluster.access().flags());
    storeless.words(PATIENT).run().exits(3).mentions("safety-backup");

    let done = exact.clone().words("-w json").run().ok().json();
    assert_eq!(
        ["created", "overwritten", "deleted", "left"].map(|it| done[it].as_i64().unwrap()),
        [1, 51, 50, 3]
    );
    assert_eq!(client.get("/registry/deployments/shop/recreated").unwrap().version(), 1);
    assert!(archive.backups().iter().any(|it| it["id"] == done["backup_id"] && it["pinned"] == true));
    exact.run().ok().mentions("0 created, 0 overwritten, 0 deleted").never_mentions("To undo");
    let first = &archive.ids().into_iter().min().unwrap();
    let definition =
        archive.online(&format!("keys restore {first} --only crd/widgets.example.com --dry-run"), &cluster);
    definition.run().ok().mentions("had 1 object").mentions("--kind widgets.example.com");
}

#[test]
fn deleting_an_owner_takes_nothing_along_that_its_controller_cannot_make_again() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let client = cluster.client();
    let put = |key: &str, uid: &str, owner: Option<&str>| {
        let owners = owner.map(
            |uid| json!([{ "apiVersion": "v1", "kind": "Any", "name": "n", "uid": uid, "controller": true }]),
        );
        client.put(
            format!("/registry/{key}"),
            object("Any", json!({ "uid": uid, "ownerReferences": owners }), uid.into()),
        )
    };
    put("statefulsets/a/db", "old", None);
    put("deployments/b/adopted", "adopted", None);
    let id = archive.back_up(&cluster);
    put("statefulsets/a/db", "new", None);
    put("pods/a/db-0", "pod", Some("new"));
    put("persistentvolumeclaims/a/data", "claim", Some("pod"));
    put("configmaps/b/parent", "parent", None);
    put("deployments/b/adopted", "adopted", Some("parent"));
    put("pods/b/new", "other", Some("parent"));

    let exact =
        |words: &str| archive.online(&format!("keys restore {id} --exact --yes {words}"), &cluster).run();
    exact("--kind sts").exits(3).mentions("a/data: the garbage collector").never_mentions("db-0");
    let last = exact("--namespace b -w json").ok().json()["revision"].as_i64().unwrap();
    assert!(client.get("/registry/deployments/b/adopted").unwrap().mod_revision() < last);
    exact("--kind sts --allow kubernetes-objects").ok().mentions("To undo earlier runs too");
}

#[test]
fn a_value_of_another_cluster_blocks_even_under_a_key_of_the_same_name() {
    let ([source, target], archive) = ([(); 2].map(|()| Setup::members(1).start(Etcd::V3_6)), Archive::new());
    source.client().put("/registry/secrets/shop/token", "k8s:enc:aescbc:v1:key1:...");
    target.client().put("/registry/secrets/shop/other", "k8s:enc:aescbc:v1:key1:...");
    let restore =
        archive.online(&format!("keys restore {} --kind secrets --yes", archive.back_up(&source)), &target);
    restore.run().exits(3).mentions("--allow unreadable-value");
    restore
        .words("--selector app=web")
        .run()
        .exits(2)
        .mentions("cannot see the labels")
        .mentions("--exclude secrets");
}

#[test]
fn du_adds_up_keys_and_history_alike_for_the_cluster_and_its_backup() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_4), Archive::new());
    let client = cluster.client();
    for (key, value) in [
        ("/a/b/1", "x"),
        ("/a/b/1", "xx"),
        ("/a/b/1", "xxxx"),
        ("/a/b/2", ""),
        ("/a/c/1", "xx"),
        ("top", "x"),
    ] {
        client.put(key, value);
    }
    client.delete("/a/c/1");
    archive.back_up(&cluster);
    let live =
        product().words("keys du -w json").words(PATIENT).args(cluster.access().flags()).run().ok().json();
    let amounts = |name: Value, numbers: [u64; 4]| json!({ "name": name, "keys": numbers[0], "bytes": numbers[1], "history_records": numbers[2], "history_bytes": numbers[3] });
    assert_eq!(
        live["groups"],
        json!([
            amounts("/a/b/".into(), [2, 16, 2, 15]),
            amounts("/a/c/".into(), [0, 0, 2, 14]),
            amounts(Value::Null, [1, 4, 0, 0])
        ])
    );
    assert_eq!(
        (&live["most_rewritten"][0]["key"], &live["most_rewritten"][0]["writes"]),
        (&"/a/b/1".into(), &3.into())
    );
    assert_eq!(archive.command("keys du latest -w json").run().ok().json()["groups"], live["groups"]);
    assert_eq!(
        archive.command("keys du latest --depth 1 --prefix /a -w json").run().ok().json()["groups"],
        json!([amounts("/a/".into(), [2, 16, 4, 29])])
    );
}
