use std::fs;

use etcdplus_tests::stand_ins::Kubelet;
use etcdplus_tests::{Etcd, Setup, Site, auth, product};

use crate::kubeadm::Nodes;
use crate::story::Hosts;
use crate::text;

#[test]
fn the_file_for_members_started_by_hand_drives_a_restore() {
    let cluster = Setup::members(3).tls().auth().separate_wal().flag("--max-txn-ops=77").start(Etcd::V3_5);
    let file = cluster.dir().join("found.toml");
    let discover = product().words("cluster discover --out").arg(&file).args(cluster.access_to(1).flags());
    let discover = discover.flag("--store", Site::of(&cluster).store());
    discover.run().ok().mentions("password-file");
    let written = fs::read_to_string(&file).unwrap();
    assert!(!written.contains(auth::ROOT.password), "{written}");
    discover.run().exits(3).mentions("already exists");

    let run = |words: &str| {
        product()
            .words(words)
            .flag("--cluster", &file)
            .arg("--yes")
            .env("ETCDCTL_PASSWORD", auth::ROOT.password)
            .run()
            .ok()
    };
    cluster.client().put("/key", "backed up");
    run("backup create");
    cluster.destroy_all();
    run("restore latest");
    assert_eq!(cluster.client().value("/key").unwrap(), "backed up");
    auth::assert_auth_is_enforced(&cluster);
    for member in &cluster.members {
        let flags = fs::read_to_string(format!("/proc/{}/cmdline", member.pid().unwrap())).unwrap();
        assert!(member.flags().iter().all(|flag| flags.split('\0').any(|given| given == flag)), "{flags}");
    }
}

#[test]
fn with_kubeadm_the_manifest_gives_the_paths_and_tells_this_node_from_the_others() {
    let nodes = Nodes::prepare(Setup::members(2), Etcd::V3_6);
    nodes.create(Etcd::V3_6);
    let found = product().words("cluster discover").flag("--kubeadm", nodes.manifest(1)).run().ok();
    let file: toml::Table = found.stdout.parse().unwrap();
    let member = |name: &str| {
        file["members"]
            .as_array()
            .unwrap()
            .iter()
            .find(|member| member["name"].as_str() == Some(name))
            .unwrap()
    };
    assert_eq!(member("m1")["supervisor"].as_str(), Some("static-pod"));
    assert_eq!(member("m1")["data-dir"], text(&nodes.layout.members[1].data_dir).into());
    assert!(member("m1").get("ssh").is_none() && member("m0").get("ssh").is_some());
    assert_eq!(file["releases"][Etcd::V3_6.version()], Kubelet::image(Etcd::V3_6).into());
    assert_eq!(
        file["client"]["cert"],
        text(nodes.kubernetes(1).join("pki/etcd/healthcheck-client.crt")).into()
    );
    found.mentions("# Check: m1 is on this host");
}
