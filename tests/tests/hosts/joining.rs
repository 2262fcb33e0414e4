//! What a new member needs of its host.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;

use etcdplus_tests::{Command, Etcd, Setup, Site, Writers, full_matrix};

use crate::text;

/// `mount` is a line of shell. The product, and the etcd that it starts, see what that mounts.
fn with_mount(command: Command, mount: &str) -> Command {
    command.under(
        "unshare",
        &["--map-root-user", "--mount", "sh", "-c", &format!("{mount} && exec \"$@\""), "sh"],
    )
}

fn bind(dir: &Path) -> String {
    format!("mount --bind '{0}' '{0}'", dir.display())
}

#[test]
fn a_member_joins_on_a_wal_directory_that_is_a_mount_point_or_a_link() {
    for etcd in Etcd::SUPPORTED.into_iter().filter(|etcd| full_matrix() || *etcd == Etcd::V3_7) {
        let cluster = Setup::members(3).tls().separate_wal().start(etcd);
        let (site, member) = (Site::of(&cluster), &cluster.members[2]);
        let (wal, disk) = (member.wal_dir.as_ref().unwrap(), member.host_dir().join("disk"));
        let writers = Writers::start(&cluster.access());
        member.stop();
        with_mount(site.command("member replace m2"), &bind(wal)).run().ok();

        member.stop();
        fs::rename(wal, &disk).unwrap();
        symlink(&disk, wal).unwrap();
        site.kill_at_step("member replace m2", 5);
        site.run("member replace m2").ok();
        assert!(wal.is_symlink(), "etcd {etcd} has replaced the link");
        writers.wait_for_more(1);
        writers.stop().assert_none_missing(&cluster.client_of(2));
    }
}

#[test]
fn a_replacement_that_could_not_join_is_refused_while_the_voter_is_there() {
    let cluster = Setup::members(3).tls().separate_wal().start(Etcd::V3_6);
    let (site, member, id) = (Site::of(&cluster), &cluster.members[2], cluster.member_id(2));
    let refuses = |site: &Site, words: &str| drop(site.run("member replace m2").exits(3).mentions(words));
    let with_wal = |dir: &Path| site.clone().set(2, "wal-dir", text(dir));
    let shared = member.host_dir().join("shared");
    symlink(cluster.members[1].wal_dir.as_ref().unwrap(), &shared).unwrap();
    refuses(&with_wal(&shared), "an etcd is using the WAL");

    member.stop();
    refuses(&with_wal(&shared), "an etcd is using the WAL");
    let (link, small) = (member.host_dir().join("link"), member.host_dir().join("small"));
    symlink("nowhere", &link).unwrap();
    refuses(&with_wal(&link), "leads nowhere");
    refuses(&with_wal(&site.file().join("wal")), "is not a directory");
    fs::create_dir(&small).unwrap();
    let tmpfs = format!("mount -t tmpfs -o size=20m tmpfs '{}'", small.display());
    with_mount(with_wal(&small).command("member replace m2"), &tmpfs)
        .run()
        .exits(3)
        .mentions("the wal-dir of m2 has");
    with_mount(site.command("member replace m2"), &bind(&member.data_dir.join("member")))
        .run()
        .exits(3)
        .mentions("is a mount point");

    let address: &str = member.peer_url.trim_start_matches("https://");
    let squatter = TcpListener::bind(address).unwrap();
    refuses(&site, &format!("another process listens on {address}"));
    drop(squatter);
    refuses(&site.clone().set(2, "flags", vec!["--bcrypt-cost=4"]), "neither --peer-cert-file nor");
    fs::remove_file(&member.identity.as_ref().unwrap().key).unwrap();
    refuses(&site, "--peer-key-file, does not exist");
    assert!(cluster.client_of(0).members().iter().any(|it| it.id() == id));
}
