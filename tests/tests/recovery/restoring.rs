//! `restore --cluster`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use etcdplus_tests::etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use etcdplus_tests::stores::{ALWAYS, Backend, HttpFault, Request};
use etcdplus_tests::{ApiServer, Etcd, Pki, Setup, Site, State, WatchEnd, wait_until};

use crate::scene::{
    BUMP, assert_cluster_is, back_up_and_move_on, is_unfinished, minors, moved_aside, pids, seeded, text,
};

#[test]
fn a_backup_is_restored_onto_new_hosts_and_another_member_count() {
    let (old, old_site) = seeded(Setup::members(1), Etcd::V3_5);
    let (_, state) = back_up_and_move_on(&old, &old_site);
    old.destroy_all();

    let new = Setup::members(3).layout();
    let store = old_site.store().display().to_string();
    let site = Site::of(&new).edit(|file| file["store"] = store.into());
    let restored = site.json("restore latest");
    assert_cluster_is(&new, &[0, 1, 2], &state);
    assert_eq!(restored["etcd_version"], Etcd::V3_5.version());
    assert!(restored["safety_backup_id"].is_null());

    let fewer = site.only(&[0]);
    fewer.run("restore latest").exits(3).mentions("left-out-quorum");
    new.kill_all();
    fewer.run("restore latest").ok().mentions("can never rejoin");
    assert_cluster_is(&new, &[0], &state);
}

#[test]
fn a_serving_cluster_gets_a_pinned_safety_backup_that_is_never_latest() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    let (backup, _) = back_up_and_move_on(&cluster, &site);
    let before = State::of(&cluster.client());
    let outcome = site.command("restore latest -w json").run().ok();
    let restored = outcome.mentions("still has a quorum").mentions("member replace").json();
    let safety_backup = text(&restored["safety_backup_id"]);
    assert_eq!(site.json(&format!("backup show {safety_backup}"))["pinned"], true);

    assert_eq!(site.json("backup show latest")["id"], restored["backup_id"]);
    site.run(&format!("backup delete {}", text(&restored["backup_id"]))).ok();
    assert_eq!(site.json("backup show latest")["id"], backup.as_str());

    site.run(&format!("restore {safety_backup}")).ok();
    assert_cluster_is(&cluster, &[0], &before);
}

#[test]
fn a_cluster_that_cannot_be_asked_is_not_taken_for_dead() {
    for etcd in minors(&[Etcd::V3_4]) {
        let (cluster, site) = seeded(Setup::members(1).tls().auth(), etcd);
        back_up_and_move_on(&cluster, &site);
        let before = pids(&cluster);
        let wrong = cluster.dir().join("wrong-password");
        fs::write(&wrong, "wrong").unwrap();
        let other_authority = Pki::generate();
        let stranger = other_authority.client("client");
        for changes in [vec![("password-file", wrong)], vec![("cert", stranger.cert), ("key", stranger.key)]]
        {
            let site = changes.into_iter().fold(site.clone(), |site, (key, path)| {
                site.edit(|file| file["client"][key] = path.display().to_string().into())
            });
            site.run("restore latest --wait 5s").exits(3).mentions("safety-backup");
            site.run("recover --wait 5s").exits(3).mentions("quorum");
        }
        assert_eq!(pids(&cluster), before);
    }
}

#[test]
fn restoring_the_same_backup_twice_never_lowers_the_revision() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_4);
    let (backup, state) = back_up_and_move_on(&cluster, &site);
    let file = cluster.dir().join("backup.db");
    site.command(&format!("backup export {backup}")).arg(&file).run().ok();
    let restore_after = |disaster: &dyn Fn(), site: &Site| {
        let seen = cluster.client().put("/later", "x");
        disaster();
        site.command("restore --allow safety-backup").arg(&file).run().ok();
        assert_cluster_is(&cluster, &[0], &state);
        let revision = cluster.client().revision();
        assert!(revision >= seen + BUMP, "{revision} after {seen}");
        assert_eq!(cluster.client().watch("", seen).next_event().unwrap_err(), WatchEnd::Compacted(revision));
    };
    // What shows the highest revision: the live member, then its disk alone, then the store alone.
    let no_store = site.clone().edit(|file| drop(file.remove("store")));
    restore_after(&|| {}, &no_store);
    restore_after(&|| cluster.kill_all(), &no_store);
    let lose_all_but_a_backup = || {
        site.run("backup create").ok();
        cluster.destroy_all();
    };
    restore_after(&lose_all_but_a_backup, &site);
}

#[test]
fn a_client_that_was_logged_in_carries_on_after_a_restore() {
    for etcd in minors(&[Etcd::V3_5]) {
        let (cluster, site) = seeded(Setup::members(1).auth(), etcd);
        let (backup, state) = back_up_and_move_on(&cluster, &site);
        for _ in 0..2 {
            let client = cluster.client();
            client.put("/later", "x");
            site.run(&format!("restore {backup}")).ok();
            State::of(&client).assert_equals(&state);
        }
    }
}

#[test]
fn alarms_stay_behind_and_a_mount_point_stays_in_place() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    let mut options = AlarmOptions::new();
    options.with_member(cluster.member_id(0));
    cluster.client().call("alarm", async |mut etcd| {
        etcd.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(options.clone())).await
    });
    site.run("backup create").ok();
    let data_dir = &cluster.members[0].data_dir;
    fs::create_dir(data_dir.join("lost+found")).unwrap();
    let inode = data_dir.metadata().unwrap().ino();

    site.run("restore latest").ok();
    assert_eq!(cluster.client().alarms(), []);
    cluster.client().put("/writable", "again");
    assert!(data_dir.join("lost+found").is_dir());
    assert_eq!(data_dir.metadata().unwrap().ino(), inode);
}

#[test]
fn a_restored_cluster_takes_writes_if_its_source_did() {
    let (cluster, site) = seeded(Setup::members(1).auth(), Etcd::V3_6);
    (0..8).for_each(|round| _ = cluster.client().put("/churn", vec![round; 500_000]));
    let state = State::of(&cluster.client());
    site.run("backup create").ok();
    let with_quota =
        |bytes: u32| site.clone().set(0, "flags", vec![format!("--quota-backend-bytes={bytes}")]);
    cluster.destroy_all();
    with_quota(500_000).run("restore latest").exits(3).mentions("--allow quota");
    let site = with_quota(3_000_000);
    site.run("restore latest --bump-revision 0").exits(3).mentions("leave out --bump-revision 0");
    site.run("restore latest").ok().mentions("3 leased keys").mentions(r#""app", "robot", "root""#);
    assert_cluster_is(&cluster, &[0], &state);

    (0..2).for_each(|round| _ = cluster.client().put("/churn", vec![round; 500_000]));
    cluster.members[0].stop();
    site.run("recover").ok();
    assert!(cluster.client().status().db_size() < 1_500_000);
}

#[test]
fn v2_keys_block_a_restore_whether_the_member_runs_or_not_but_a_damaged_disk_does_not() {
    let (cluster, site) = seeded(Setup::members(1).flag("--enable-v2=true"), Etcd::V3_5);
    site.run("backup create").ok();
    site.run("restore latest --dry-run").ok();
    let v2 = Etcd::V3_5.etcdctl().env("ETCDCTL_API", "2").flag("--endpoints", &cluster.members[0].client_url);
    v2.words("--timeout 60s --total-timeout 60s set /old value").run().ok();
    site.run("restore latest").exits(3).mentions("--allow v2-data");
    cluster.kill_all();
    site.run("restore latest").exits(3).mentions("--allow v2-data");
    let offline = site.command("restore latest --move-aside").args(cluster.restore_flags(0));
    offline.run().exits(3).mentions("--allow v2-data");

    let wal = cluster.members[0].data_dir.join("member/wal/0000000000000000-0000000000000000.wal");
    fs::write(wal, "damaged").unwrap();
    site.run("restore latest").ok();
}

#[test]
fn a_read_only_store_does_not_stand_in_the_way() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    let (proxy, store) = Backend::S3.store().proxied();
    let run = |words: &str| site.command(words).envs(store.variables()).run();
    let state = State::of(&cluster.client());
    run("backup create").ok();
    cluster.client().put("/later", "x");
    let is_write = |request: &Request| !matches!(request.method.as_str(), "GET" | "HEAD");
    proxy.fail_if(is_write, ALWAYS, HttpFault::Refuse(403, "AccessDenied"));

    let before = pids(&cluster);
    run("restore latest").exits(1).mentions("--allow safety-backup");
    assert_eq!(pids(&cluster), before);
    let restored = run("restore latest --allow safety-backup -w json").ok();
    let restored = restored.mentions("they stay in the data that was moved aside").json();
    assert_eq!(restored["warnings"].as_array().unwrap().len(), 3, "{restored}");
    run("cluster clean").exits(3).mentions("neither the cluster nor a backup has");
    assert_cluster_is(&cluster, &[0], &state);

    cluster.destroy_all();
    run("restore latest").ok().mentions("has no backup yet");
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn a_damaged_backup_or_a_missing_release_stops_no_member() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    let (backup, _) = back_up_and_move_on(&cluster, &site);
    let before = pids(&cluster);
    for binary in [cluster.dir().join("absent"), Etcd::V3_5.etcd_path()] {
        site.clone().release(Etcd::V3_6, &binary).run("restore latest").exits(3).mentions("release");
    }
    let object = site.store().join(format!("data/{backup}.db.zst"));
    let mut bytes = fs::read(&object).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(object, bytes).unwrap();
    site.run("restore latest").exits(4).mentions("nothing was changed");

    assert_eq!(pids(&cluster), before);
    assert!(!is_unfinished(&site) && moved_aside(&site).is_empty());
}

#[test]
fn a_kube_apiserver_that_is_left_running_lists_exactly_the_restored_objects() {
    let cluster = Setup::members(3).tls().start(Etcd::V3_6);
    let site = Site::of(&cluster);
    let mut server = ApiServer::start(&cluster.access());
    let kubectl = server.kubectl();
    let run = |words: &str| kubectl.clone().words(words).run().ok();
    run("create namespace shop");
    run("-n shop create configmap kept");
    run("-n shop create configmap deleted");
    site.run("backup create").ok();
    run("-n shop delete configmap deleted");
    run("-n shop create configmap added");

    site.run("restore latest").ok();
    // With resourceVersion=0, the answer comes from the server's cache.
    for query in ["", "?resourceVersion=0"] {
        wait_until("the restored objects are listed", || {
            let path = format!("/api/v1/namespaces/shop/configmaps{query}");
            let listed = kubectl.clone().words("get --raw").arg(path).run();
            let list: serde_json::Value = serde_json::from_str(&listed.stdout).unwrap_or_default();
            let items = list["items"].as_array().into_iter().flatten();
            let names: Vec<String> = items.map(|item| text(&item["metadata"]["name"])).collect();
            if names == ["deleted", "kept"] { Ok(()) } else { Err(listed) }
        });
    }
    run("-n shop create configmap added");
    server.process().assert_running();
}
