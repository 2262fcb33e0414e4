//! A rebuild gives back the cluster that was there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use etcdplus_tests::{
    Command, Etcd, Layout, Outcome, Port, Runbook, Setup, Site, auth, full_matrix, install_script, product,
};

use crate::text;

/// Each member's name, URLs and role, as etcd lists them.
fn member_list(layout: &Layout) -> Vec<String> {
    let describe = |it: &etcdplus_tests::etcd_client::Member| {
        format!("{} {:?} {:?} learner={}", it.name(), it.peer_urls(), it.client_urls(), it.is_learner())
    };
    let mut members: Vec<String> = layout.client_of(0).members().iter().map(describe).collect();
    members.sort();
    members
}

/// But for the list of members, which etcd ignores once it has data.
fn flags_of(layout: &Layout, index: usize) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", layout.members[index].pid().unwrap())).unwrap();
    let mut flags: Vec<String> =
        line.split('\0').filter(|it| !it.starts_with("--initial-cluster")).map(str::to_owned).collect();
    flags.sort();
    flags
}

/// Writes a cluster file from the running cluster, and returns how to run the product with it.
fn discover(layout: &Layout) -> impl Fn(&str) -> Outcome + use<> {
    let file = layout.dir().join("found.toml");
    let command =
        product().words("cluster discover").flag("--out", &file).flag("--store", Site::of(layout).store());
    command.args(layout.access_to(0).flags()).run().ok();
    move |words| product().words(words).flag("--cluster", &file).arg("--yes").envs(Site::VARIABLES).run()
}

#[test]
fn a_cluster_that_is_discovered_destroyed_and_restored_is_as_it_was() {
    for etcd in if full_matrix() { Etcd::SUPPORTED.to_vec() } else { vec![Etcd::V3_5] } {
        let layout = Setup::members(3).separate_wal().flag("--max-txn-ops=77").layout();
        let ports = [(); 2].map(|()| Port::reserve());
        let [peer, client] = [0, 1].map(|at| vec![format!("http://{}", ports[at].address())]);
        let site = Site::of(&layout).set(1, "other-peer-urls", peer).set(2, "other-client-urls", client);
        site.set(2, "learner", true).run(&format!("cluster create --etcd-version {etcd}")).ok();
        layout.client_of(0).put("/key", "backed up");
        let shape = || (member_list(&layout), [0, 1, 2].map(|index| flags_of(&layout, index)));
        let before = shape();
        assert!(
            before.0[1].contains(&ports[0].to_string()) && before.0[2].ends_with("learner=true"),
            "{before:?}"
        );

        let run = discover(&layout);
        run("backup create").ok().never_mentions("not healthy");
        layout.destroy_all();
        run("restore latest").ok().mentions("m2 is a learner").never_mentions("NOT HEALTHY");
        assert_eq!(shape().0, before.0);
        assert_eq!(flags_of(&layout, 0), before.1[0]);
        assert_eq!(layout.client_of(1).value("/key").unwrap(), "backed up");
        run("status").ok();

        layout.kill_all();
        run("recover").ok();
        assert_eq!(shape().0, before.0);
        let segments = |dir: &Path| fs::read_dir(dir).unwrap().count();
        for member in &layout.members {
            assert!(
                segments(member.wal_dir.as_ref().unwrap()) > 0
                    && segments(&member.data_dir.join("member/wal")) == 0
            );
        }
    }
}

#[test]
fn a_member_keeps_its_second_peer_url_through_a_replacement_or_is_said_to_lose_it() {
    let (layout, port) = (Setup::members(2).layout(), Port::reserve());
    let url = format!("http://{}", port.address());
    let site = Site::of(&layout).set(1, "other-peer-urls", vec![url.clone()]);
    site.run("cluster create --etcd-version 3.6").ok();
    let before = member_list(&layout);
    site.run("member replace m1").ok();
    assert_eq!(member_list(&layout), before);
    site.run("backup create").ok();
    for words in ["member replace m1 --dry-run", "restore latest --dry-run"] {
        Site::of(&layout).run(words).ok().mentions(&format!("no longer at {url}"));
    }
}

#[test]
fn settings_in_a_config_file_or_in_variables_come_back() {
    for in_a_file in [true, false] {
        let layout = Setup::members(1).tls().layout();
        let member = &layout.members[0];
        let mut flags = member.flags();
        flags.push(format!("--initial-cluster={}", layout.initial_cluster()));
        let pairs = || flags.iter().map(|flag| flag[2..].split_once('=').unwrap());
        let etcd = Command::new(Etcd::V3_5.etcd_path()).cwd(member.host_dir());
        let etcd = if in_a_file {
            let is_tls = |name: &str| name.ends_with("-file") || name.ends_with("cert-auth");
            let mut config: String = pairs()
                .filter(|(name, _)| !is_tls(name))
                .map(|(name, value)| format!("{name}: {value}\n"))
                .collect();
            for side in ["client", "peer"] {
                config += &format!("{side}-transport-security:\n");
                let tls = pairs().filter(|(name, _)| is_tls(name) && !name.starts_with("peer-"));
                config.extend(tls.map(|(name, value)| format!("  {name}: {value}\n")));
            }
            // As a flag, this duration would need a unit.
            config +=
                "experimental-watch-progress-notify-interval: 5000000000\nquota-backend-bytes: 77000000\n";
            fs::write(member.host_dir().join("etcd.yml"), config).unwrap();
            etcd.arg("--config-file=etcd.yml").flag("--data-dir", &member.data_dir)
        } else {
            let others = pairs().filter(|(name, _)| *name != "data-dir");
            let variables = others
                .map(|(name, value)| (format!("ETCD_{}", name.to_uppercase().replace('-', "_")), value));
            etcd.envs(variables)
                .envs([("ETCD_QUOTA_BACKEND_BYTES", "77000000"), ("ETCD_SERVICE_HOST", "x")])
                .flag("--data-dir", &member.data_dir)
        };
        let mut first = etcd.spawn();
        layout.wait_healthy();
        layout.client().put("/key", "backed up");
        let run = discover(&layout);
        run("backup create").ok();
        first.kill();
        member.wipe();
        run("restore latest").ok();
        assert_eq!(layout.client().value("/key").unwrap(), "backed up");
        let metrics = layout.access().http_get("/metrics").unwrap();
        assert!(metrics.contains("etcd_server_quota_backend_bytes 7.7e+07"));
        run("cluster stop").ok();
        Site::of(&layout)
            .set(0, "working-dir", "absent")
            .run("cluster start")
            .exits(2)
            .mentions("working-dir");
    }
}

#[test]
fn a_wal_behind_a_link_stays_on_its_disk_through_a_restore_and_through_one_that_fails() {
    let layout = Setup::members(1).layout();
    let (site, member) = (Site::of(&layout), &layout.members[0]);
    let (link, disk) = (member.data_dir.join("member/wal"), member.host_dir().join("fast-disk"));
    site.run("cluster create --etcd-version 3.5").ok();
    site.run("cluster stop").ok();
    fs::rename(&link, &disk).unwrap();
    symlink("../../fast-disk", &link).unwrap();
    site.run("cluster start").ok();
    site.run("backup create").ok();
    layout.client().put("/later", "1");

    let (crashing, real) = (layout.dir().join("bin/etcd"), text(Etcd::V3_6.etcd_path()));
    install_script(
        &crashing,
        &format!("#!/bin/sh\ncase $* in *--version) exec '{real}' \"$@\";; esac\nexit 1\n"),
    );
    site.clone()
        .release(Etcd::V3_6, &crashing)
        .run("restore latest --etcd-version 3.6")
        .exits(1)
        .mentions("old data back");
    assert_eq!(fs::read_link(&link).unwrap(), Path::new("../../fast-disk"));
    assert_eq!(layout.client().value("/later").unwrap(), "1");

    let restored =
        site.command("restore latest -w json").run().ok().mentions("the new WAL goes there too").json();
    assert_eq!(fs::read_link(&link).unwrap(), Path::new("../../fast-disk"));
    assert_eq!(layout.client().value("/later"), None);
    let old_wal = Path::new(restored["moved_aside"][0]["path"].as_str().unwrap()).join("member/wal");
    assert!(!old_wal.is_symlink() && fs::read_dir(old_wal).unwrap().count() > 0);

    // A copy of the data directory leads to the same WAL, which the member is using.
    let copy = member.host_dir().join("copy");
    Command::new("cp").arg("-a").args([&member.data_dir, &copy]).run().ok();
    let into_the_copy = site.command("restore latest --move-aside").flag("--data-dir", &copy);
    into_the_copy.run().exits(3).mentions("an etcd is using the WAL");
    fs::remove_dir_all(copy.join("member")).unwrap();
    into_the_copy.run().ok();
    assert!(!copy.join("member/wal").is_symlink());

    site.run("cluster stop").ok();
    site.run("cluster start").ok();
    site.run("cluster stop").ok();
    fs::rename(&disk, member.host_dir().join("unmounted")).unwrap();
    site.run("restore latest --dry-run").ok().mentions("leads nowhere, and is not kept");
}

#[test]
fn a_login_that_the_data_does_not_know_is_refused_and_the_runbook_replaces_a_lost_password() {
    let cluster = Setup::members(1).auth().start(Etcd::V3_6);
    let (site, password_file) = (Site::of(&cluster), cluster.dir().join("password"));
    site.run("backup create").ok();
    cluster.client().put("/later", "kept");
    cluster.client().call("passwd", async |mut etcd| etcd.user_change_password("root", "newer").await);
    fs::write(&password_file, "newer").unwrap();
    let pid = cluster.members[0].pid();
    site.run("restore latest")
        .exits(3)
        .mentions("root has another password there")
        .mentions("--disable-auth");
    assert_eq!(cluster.members[0].pid(), pid);

    fs::write(&password_file, format!("{}\n", auth::ROOT.password)).unwrap();
    let mut runbook = Runbook::open("runbooks/lost-root-password.md")
        .program("etcdctl", Etcd::V3_6.etcdctl_path())
        .env("ETCDPLUS_CLUSTER", site.file())
        .env("ETCDCTL_ENDPOINTS", &cluster.members[0].client_url)
        .env("PASSWORD_FILE", &password_file)
        .env("ETCDPLUS_YES", "true");
    runbook.run("Turn authentication off").ok();
    runbook.run("Set the password").ok();
    runbook.finish();
    assert_eq!(cluster.client().value("/later").unwrap(), "kept");
    auth::assert_auth_is_enforced(&cluster);
}
