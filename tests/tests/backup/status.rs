//! `status`, as members fail one by one.

use std::fs;
use std::net::TcpStream;

use etcdplus_tests::{Cluster, Command, Etcd, Port, Setup, product, wait_until};
use serde_json::Value;

use crate::store::Store;
use crate::{cluster_id, minors};

#[test]
fn status_reports_each_member_with_and_without_a_quorum() {
    for etcd in minors(&[Etcd::V3_4, Etcd::V3_6]) {
        let (cluster, store) = (Setup::members(3).start(etcd), Store::new());
        let revision = cluster.client().put("/key", "value");
        let backup = store.back_up(&cluster);
        let (leader, followers) = (cluster.leader(), cluster.followers());
        // The other members are found from this one.
        let text = store.command("status --command-timeout 60s").args(cluster.access_to(leader).flags());
        let json = text.clone().words("-w json");

        let status = json.run().ok().json();
        assert_eq!((&status["healthy"], &status["revision"]), (&true.into(), &revision.into()));
        assert_eq!(status["cluster_id"], cluster_id(&cluster, 0));
        assert_eq!(status["cluster_version"], format!("{etcd}.0"));
        assert_eq!(status["leader"], format!("{:x}", cluster.member_id(leader)));
        assert_eq!(status["hash_agreement"]["hash"], cluster.client().hash_kv(revision).hash());
        assert_eq!(status["newest_backup"]["id"], backup["id"]);
        assert!((0..3).all(|index| status["members"][index]["version"] == etcd.version()), "{status}");

        cluster.members[followers[0]].kill();
        let status = json.run().exits(1).json();
        assert_eq!(
            (&status["has_quorum"], &status["members"][followers[0]]["healthy"]),
            (&true.into(), &false.into())
        );

        cluster.members[followers[1]].kill();
        let survivor = cluster.client_of(leader);
        wait_until("the survivor has no leader", || survivor.status().leader() == 0);
        let status = json.run().exits(1).json();
        assert_eq!(status["has_quorum"], false);
        assert_eq!(status["members"].as_array().unwrap().len(), 3);
        assert_eq!(status["members"][leader]["status"]["revision"], revision);
        text.run().exits(1).mentions("NO QUORUM").mentions("recover");
    }
}

#[test]
fn status_does_not_judge_a_cluster_that_it_cannot_reach() {
    let closed = Port::reserve();
    let status = product().arg("status").flag("--endpoints", closed.address().to_string()).run();
    status.exits(1).mentions("cannot connect").mentions("UNKNOWN");
}

#[test]
fn a_member_that_was_forced_into_a_cluster_of_its_own_is_noticed_despite_the_same_id() {
    let (mut cluster, store) = (Setup::members(3).partitionable().start(Etcd::V3_5), Store::new());
    cluster.kill_all();
    cluster.members[0].extra_flags.push("--force-new-cluster".to_owned());
    cluster.launch(0, Etcd::V3_5);
    cluster.wait_healthy_among(&[0]);
    // It would tell the others that they have been removed, and they would end.
    cluster.isolate(0);
    cluster.launch(1, Etcd::V3_5);
    cluster.launch(2, Etcd::V3_5);
    cluster.wait_healthy_among(&[1, 2]);
    assert_eq!(cluster_id(&cluster, 0), cluster_id(&cluster, 1));
    for words in ["status", "backup create"] {
        let command = store.command(words).words("--command-timeout 60s").args(cluster.access().flags());
        command.run().exits(4).mentions("each has its own leader and members");
    }
}

#[test]
fn a_grpc_proxy_is_not_taken_for_a_member() {
    let (cluster, port) = (Setup::members(1).start(Etcd::V3_6), Port::reserve());
    let proxy = Command::new(Etcd::V3_6.etcd_path()).words("grpc-proxy start").cwd(cluster.dir());
    let address = port.address().to_string();
    let proxy = proxy.flag("--endpoints", &cluster.members[0].client_url).flag("--listen-addr", &address);
    let _proxy = proxy.flag("--advertise-client-url", &address).spawn();
    wait_until("the proxy listens", || TcpStream::connect(port.address()).is_ok());
    let status = product().words("status -w json").flag("--endpoints", &address).run();
    let status = status.exits(1).mentions("is a gRPC proxy").json();
    assert!(status["members"].as_array().unwrap().iter().all(|member| member["id"] != "0"), "{status}");
}

#[test]
fn what_is_wrong_with_the_store_is_a_finding_and_leaves_the_exit_code_alone() {
    let ([ours, theirs], store) = ([(); 2].map(|()| Setup::members(1).start(Etcd::V3_6)), Store::new());
    let assert_finds = |cluster: &Cluster, checks: &[&str]| {
        let status = store.command("status --command-timeout 60s -w json").args(cluster.access().flags());
        let status = status.run().ok().json();
        let found: Vec<&Value> =
            status["findings"].as_array().unwrap().iter().map(|it| &it["check"]).collect();
        assert_eq!(found, checks, "{status}");
        assert_eq!(status["restorable"].is_null(), !checks.is_empty(), "{status}");
    };
    assert_finds(&ours, &["no-good-backup"]);
    let backup = store.back_up(&ours);
    assert_finds(&ours, &[]);
    assert_finds(&theirs, &["other-cluster"]);
    fs::remove_file(store.data_of(&backup)).unwrap();
    assert_finds(&ours, &["no-good-backup"]);
    fs::remove_dir_all(store.path()).unwrap();
    std::os::unix::fs::symlink(store.path(), store.path()).unwrap();
    assert_finds(&ours, &["store-unreadable"]);
}
