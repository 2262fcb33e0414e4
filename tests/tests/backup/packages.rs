//! What `make dist` packs, with this build in place of the release build.

use std::fs;
use std::path::Path;

use etcdplus_tests::{Command, Etcd, Setup, State, checkout, product_path, workload};

const FILES: [&str; 5] = [
    "share/man/man1/etcdctl-plus.1.gz",
    "share/man/man1/etcdctl-plus-backup-create.1.gz",
    "share/bash-completion/completions/etcdctl-plus",
    "share/fish/vendor_completions.d/etcdctl-plus.fish",
    "share/doc/etcdctl-plus/runbooks/quorum-lost.md",
];

#[test]
fn the_tarball_and_the_deb_each_back_up_and_restore_outside_the_checkout() {
    let mut cluster = Setup::members(1).start(Etcd::V3_6);
    let dir = cluster.dir().join("packages");
    let dist = Command::new(checkout("scripts/dist")).arg(product_path()).arg(&dir);
    let made = dist.env("DIST_GZIP_LEVEL", "1").run().ok().never_mentions("warning").stdout;
    let (tarball, deb) = made.trim().split_once('\n').unwrap();

    let dpkg_deb = |action: &str| Command::new("dpkg-deb").arg(action).arg(deb);
    dpkg_deb("--info").run().ok().mentions("Depends: libc6 (>= ").never_mentions("postinst");
    let listing = dpkg_deb("--contents").run().ok().never_mentions("lib/systemd").stdout;
    assert!(listing.lines().all(|line| line.contains(" root/root ")), "{listing}");
    dpkg_deb("--extract").arg(dir.join("deb")).run().ok();
    fs::create_dir(dir.join("tar")).unwrap();
    Command::new("tar").words("--strip-components=1 -xzf").arg(tarball).cwd(dir.join("tar")).run().ok();

    workload::seed_with_compaction(&cluster.client());
    let expected = State::of(&cluster.client());
    for (prefix, zsh) in [("tar", "site-functions"), ("deb/usr", "vendor-completions")] {
        let prefix = dir.join(prefix);
        assert_has_the_manual(&prefix, zsh);
        let installed = Command::new(prefix.join("bin/etcdctl-plus")).flag("--store", prefix.join("store"));
        installed.clone().words("backup create").args(cluster.access().flags()).run().ok();
        cluster.destroy_all();
        installed.words("restore latest").args(cluster.restore_flags(0)).run().ok();
        cluster.start_all(Etcd::V3_6);
        State::of(&cluster.client()).assert_equals(&expected);
    }
}

fn assert_has_the_manual(prefix: &Path, zsh_directory: &str) {
    for file in FILES.into_iter().chain([&*format!("share/zsh/{zsh_directory}/_etcdctl-plus")]) {
        assert!(fs::metadata(prefix.join(file)).is_ok_and(|file| file.len() > 0), "{file}");
    }
    Command::new("gzip").arg("-dc").arg(prefix.join(FILES[1])).run().ok().mentions(r"\-\-label");
    assert!(!prefix.join("share/man/man1/etcdctl-plus-agent.1.gz").exists());
}
