//! What can go wrong when members are restored one by one.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;

use etcdplus_tests::{Cluster, Command, Etcd, Setup, State, WatchEnd, product, wait_until, workload};

use crate::sample::{Sample, restore_file};
use crate::store::{Store, id, revision};
use crate::tree::{self, digests};
use crate::{DEFAULT_BUMP, cluster_id, minors};

#[test]
fn a_client_that_saw_later_revisions_is_told_to_list_again() {
    for etcd in minors(&[Etcd::V3_4]) {
        let (mut cluster, store) = (Setup::members(1).start(etcd), Store::new());
        let backed_up = cluster.client().put("/key", "kept");
        store.back_up(&cluster);
        let seen = cluster.client().put("/key", "lost");
        cluster.destroy_all();
        store.restore("latest", &cluster, 0).run().ok();
        cluster.start_all(etcd);
        let end = cluster.client().watch("/", seen + 1).next_event().err();
        assert_eq!(end, Some(WatchEnd::Compacted(backed_up + DEFAULT_BUMP)));
    }
}

#[test]
fn a_second_restore_does_not_rewind_the_first() {
    let (mut cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    let backup = store.back_up(&cluster);
    cluster.destroy_all();
    let restore = store.restore(id(&backup), &cluster, 0).arg("--move-aside");
    restore.run().ok();
    cluster.start_all(Etcd::V3_6);
    let seen = cluster.client().put("/key", "after the first restore");
    cluster.members[0].stop();
    restore.run().exits(3).mentions("the old data").mentions("--bump-revision 3000000000");
    restore.clone().words("--allow revision-rewind").run().exits(3).mentions("--allow cluster-id");
    // The log alone still shows that the revision was raised.
    let (database, away) = (cluster.members[0].db_path(), store.beside("db"));
    fs::rename(&database, &away).unwrap();
    restore.clone().words("--allow cluster-id").run().exits(3).mentions("--allow revision-rewind");
    fs::rename(away, database).unwrap();

    cluster.start_all(Etcd::V3_6);
    store.back_up(&cluster);
    cluster.destroy_all();
    restore.run().exits(3).mentions("the store").mentions("--bump-revision 3000000000");
    restore.words("--bump-revision 3000000000").run().ok();
    cluster.start_all(Etcd::V3_6);
    assert!(cluster.client().revision() > seen);
}

#[test]
fn a_member_restored_from_another_backup_cannot_join() {
    let (source, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    let backups = ["first", "second"].map(|value| {
        source.client().put("/key", value);
        store.back_up(&source)
    });
    let mut cluster = Cluster::on(Setup::members(3).layout());
    let ids = [(0, 1), (1, 1), (2, 0)].map(|(index, backup)| {
        let restored = store.restore(id(&backups[backup]), &cluster, index).run().ok().json();
        cluster.launch(index, Etcd::V3_6);
        restored["cluster_id"].clone()
    });
    assert!(ids[0] == ids[1] && ids[0] != ids[2], "{ids:?}");
    cluster.wait_healthy_among(&[0, 1]);
    cluster.process(2).wait_for_line("mismatch");
    assert_eq!(ids[0], cluster_id(&cluster, 0));
    assert_eq!(cluster.client_of(0).value("/key").as_deref(), Some("second"));
}

#[test]
fn an_old_member_that_still_runs_cannot_replay_its_log_over_the_restore() {
    let (mut cluster, store) = (Setup::members(3).start(Etcd::V3_5), Store::new());
    workload::seed(&cluster.client());
    let (backup, expected) = (store.back_up(&cluster), State::of(&cluster.client()));
    cluster.client().put("/later", "only in the old log");
    let (old, restored) = (cluster.leader(), cluster.followers());
    restored.iter().for_each(|&index| cluster.members[index].kill());
    for &index in &restored {
        store.restore("latest", &cluster, index).arg("--move-aside").run().ok();
        cluster.launch(index, Etcd::V3_5);
    }
    let leader = cluster.wait_healthy_among(&restored);
    cluster.process(old).wait_for_line("mismatch");
    assert_ne!(backup["cluster_id"], cluster_id(&cluster, leader));
    State::of(&cluster.client_of(leader)).assert_equals(&expected);
}

#[test]
fn a_running_member_is_refused_and_a_stopped_one_is_moved_aside_with_its_wal() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (mut cluster, store) = (Setup::members(1).separate_wal().start(etcd), Store::new());
        cluster.client().put("/key", "backed up");
        store.back_up(&cluster);
        cluster.client().put("/key", "later");
        let restore = store.restore("latest", &cluster, 0);
        restore.clone().arg("--move-aside").run().exits(3).mentions("running").mentions("member replace");

        cluster.members[0].kill();
        let before = digests(cluster.members[0].host_dir());
        restore.run().exits(3).mentions("--move-aside");
        restore.clone().words("--move-aside --dry-run").run().ok().mentions("move the old member");
        assert_eq!(digests(cluster.members[0].host_dir()), before);

        let restored = restore.arg("--move-aside").run().ok().json();
        cluster.start_all(etcd);
        assert_eq!(cluster.client().value("/key").as_deref(), Some("backed up"));

        cluster.kill_all();
        cluster.members[0].data_dir = PathBuf::from(restored["moved_aside"].as_str().unwrap());
        cluster.members[0].wal_dir = None;
        cluster.start_all(etcd);
        assert_eq!(cluster.client().value("/key").as_deref(), Some("later"));
    }
}

#[test]
fn an_old_wal_directory_is_not_left_behind_to_undo_the_restore() {
    let (mut cluster, store) = (Setup::members(1).separate_wal().start(Etcd::V3_5), Store::new());
    store.back_up(&cluster);
    cluster.client().put("/later", "only in the old log");
    cluster.kill_all();
    let forgetful =
        store.command("restore latest --move-aside").flag("--data-dir", &cluster.members[0].data_dir);
    forgetful.run().exits(3).mentions("missing-wal");

    fs::remove_dir_all(&cluster.members[0].data_dir).unwrap();
    store.restore("latest", &cluster, 0).run().exits(3).mentions("wal already holds");
    store.restore("latest", &cluster, 0).arg("--move-aside").run().ok();
    cluster.start_all(Etcd::V3_5);
    assert_eq!(cluster.client().value("/later"), None);
}

#[test]
fn a_mount_point_stays_in_place_with_its_other_files() {
    let (sample, layout) = (Sample::of(Etcd::V3_7), Setup::members(1).layout());
    let (file, mount) = (sample.write_in(layout.dir()), &layout.members[0].data_dir);
    fs::create_dir_all(mount.join("lost+found")).unwrap();
    let inode = mount.metadata().unwrap().ino();
    restore_file(&file, &layout, 0).run().ok();
    restore_file(&file, &layout, 0).arg("--move-aside").run().ok();
    assert_eq!(mount.metadata().unwrap().ino(), inode);
    assert!(mount.join("lost+found").is_dir());
    assert_eq!(fs::read_dir(layout.members[0].host_dir()).unwrap().count(), 1);
    sample.assert_served_by(layout, Etcd::V3_7);
}

#[test]
fn restored_files_belong_to_the_directorys_owner_or_to_the_one_given() {
    let layout = Setup::members(1).separate_wal().layout();
    let (member, restore) =
        (&layout.members[0], restore_file(&Sample::of(Etcd::V3_6).write_in(layout.dir()), &layout, 0));
    if !rustix::process::geteuid().is_root() {
        restore.words("--owner 0:0").run().exits(1).mentions("cannot set the owner");
        return assert!(!member.data_dir.join("member").exists());
    }
    let assert_owned_by = |owner: u32| {
        let roots =
            [&member.data_dir.join("member"), member.wal_dir.as_ref().unwrap()].map(|root| tree::paths(root));
        for path in roots.into_iter().flatten().chain([member.data_dir.clone()]) {
            let metadata = path.metadata().unwrap();
            assert_eq!((metadata.uid(), metadata.gid()), (owner, owner), "{}", path.display());
        }
    };
    fs::create_dir(&member.data_dir).unwrap();
    chown(&member.data_dir, Some(4242), Some(4242)).unwrap();
    restore.run().ok();
    assert_owned_by(4242);
    restore.words("--move-aside --owner 4343:4343").run().ok();
    assert_owned_by(4343);
}

#[test]
fn old_members_and_a_downgrade_in_progress_do_not_come_along() {
    let (source, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    let is_downgrading =
        |cluster: &Cluster| cluster.client().status().0.downgrade_info.is_some_and(|info| info.enabled);
    let etcdctl = Etcd::V3_6.etcdctl().args(source.access().flags());
    etcdctl.words("--command-timeout 60s downgrade enable 3.5").run().ok();
    assert!(is_downgrading(&source));
    store.back_up(&source);

    let mut cluster = Cluster::on(Setup::members(1).layout());
    store.restore("latest", &cluster, 0).words("--etcd-version 3.6").run().ok();
    cluster.start_all(Etcd::V3_6);
    cluster.wait_for_cluster_version(Etcd::V3_6);
    assert!(!is_downgrading(&cluster));
    let peers =
        Vec::from_iter(cluster.client().members().iter().flat_map(|member| member.peer_urls().to_vec()));
    assert_eq!(peers, [cluster.members[0].peer_url.clone()]);
}

#[test]
fn a_restore_with_endpoints_says_that_it_wrote_only_a_directory() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    store.back_up(&cluster);
    cluster.client().put("/key", "later");
    let restore = store.command("restore latest").args(cluster.access().flags());
    restore.run().ok().mentions("no running cluster was changed").mentions("Start the member");
    assert!(cluster.client().value("/key").is_some());
}

#[test]
fn the_printed_command_starts_the_member_and_never_an_empty_one() {
    for etcd in minors(&[Etcd::V3_7]) {
        let (mut cluster, store) = (Setup::members(1).separate_wal().start(etcd), Store::new());
        workload::seed(&cluster.client());
        let (backup, expected) = (store.back_up(&cluster), State::of(&cluster.client()));
        cluster.destroy_all();
        cluster.members[0].data_dir.set_file_name("it's new");
        let restored = store.restore("latest", &cluster, 0).run().ok().json();
        let script = format!("exec {}", restored["start_command"].as_str().unwrap());
        let start =
            Command::new("/bin/sh").args(["-c", &script]).env("PATH", etcd.etcd_path().parent().unwrap());

        let mut process = start.spawn();
        wait_until("the member serves reads", || {
            process.assert_running();
            cluster.client().try_call(async |mut etcd| etcd.get("health", None).await)
        });
        State::of(&cluster.client()).assert_equals(&expected);
        assert_eq!(cluster.client().revision(), revision(&backup) + DEFAULT_BUMP);
        assert_eq!(restored["member_id"], format!("{:x}", cluster.member_id(0)));

        process.kill();
        cluster.members[0].wipe();
        assert!(!start.run().status.success());
    }
}

#[test]
fn paths_inside_the_member_are_refused_before_it_is_moved() {
    let (sample, layout) = (Sample::of(Etcd::V3_6), Setup::members(1).layout());
    let (file, member) = (sample.write_in(layout.dir()), &layout.members[0]);
    let restore = restore_file(&file, &layout, 0).arg("--move-aside").cwd(member.host_dir());
    restore.clone().words("--wal-dir ./data/member/wal/").run().ok();
    let before = digests(member.host_dir());
    restore.words("--wal-dir data/member/log").run().exits(2).mentions("inside member/");
    let into_the_member = product().arg("restore").arg(&file).words("--move-aside --data-dir data/member");
    into_the_member.cwd(member.host_dir()).run().exits(2).mentions("the directory above");
    assert_eq!(digests(member.host_dir()), before);
    sample.assert_served_by(layout, Etcd::V3_6);
}

#[test]
fn a_backup_that_would_not_fit_is_refused_before_anything_is_written() {
    let (layout, store) = (Setup::members(1).layout(), Store::new());
    let import = store.command("backup import -w json").arg(Sample::of(Etcd::V3_6).write_in(layout.dir()));
    let mut backup = import.run().ok().json()[0].take();
    backup["size"] = (1_u64 << 60).into();
    fs::write(store.manifest_of(&backup), backup.to_string()).unwrap();
    let refusal = store.restore("latest", &layout, 0).run().exits(3).json();
    assert_eq!(refusal["error"]["findings"][0]["check"], "disk-space");
    assert!(!layout.members[0].data_dir.exists());
}
