//! What `make dist` packs, with this build in place of the release build.

use std::fs;
use std::path::Path;

use etcdplus_tests::tools;
use etcdplus_tests::{Command, Etcd, Setup, State, checkout, product_path, workload};
use serde_json::Value;

const FILES: [&str; 5] = [
    "share/man/man1/etcdctl-plus.1.gz",
    "share/man/man1/etcdctl-plus-backup-create.1.gz",
    "share/bash-completion/completions/etcdctl-plus",
    "share/fish/vendor_completions.d/etcdctl-plus.fish",
    "share/doc/etcdctl-plus/runbooks/quorum-lost.md",
];

#[test]
#[ignore = "`make test-full` runs it"]
fn the_tarball_and_the_deb_each_back_up_and_restore_outside_the_checkout() {
    let mut cluster = Setup::members(1).start(Etcd::V3_6);
    let dir = cluster.dir().join("packages");
    let dist = Command::new(checkout("scripts/dist")).arg(product_path()).arg(&dir);
    let made = dist
        .env("DIST_GZIP_LEVEL", "1")
        .env("ETCDPLUS_TOOLS", tools::cache())
        .run()
        .ok()
        .never_mentions("warning")
        .stdout;
    let [tarball, image, deb] = Vec::from_iter(made.lines())[..] else { panic!("{made}") };
    assert_is_an_image_of_the_product(image, &dir.join("image"));

    let dpkg_deb = |action: &str| Command::new("dpkg-deb").arg(action).arg(deb);
    dpkg_deb("--info").run().ok().never_mentions("Depends:").never_mentions("postinst");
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

/// `make test-hosts` has containerd, Docker and Podman run it.
fn assert_is_an_image_of_the_product(archive: &str, dir: &Path) {
    fs::create_dir(dir).unwrap();
    let unpack = |archive: &Path| Command::new("tar").arg("-xf").arg(archive).cwd(dir).run().ok();
    let read = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let blob =
        |descriptor: &Value| dir.join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"));
    unpack(archive.as_ref());
    let manifest = read(&blob(&read(&dir.join("index.json"))["manifests"][0]));
    unpack(&blob(&manifest["layers"][0]));
    let entrypoint = read(&blob(&manifest["config"]))["config"]["Entrypoint"][0].as_str().unwrap().to_owned();
    Command::new(dir.join(&entrypoint[1..])).arg("--version").run().ok().mentions("etcdctl-plus");
    assert!(
        fs::read_to_string(dir.join("etc/ssl/certs/ca-certificates.crt"))
            .unwrap()
            .contains("BEGIN CERTIFICATE")
    );
}

fn assert_has_the_manual(prefix: &Path, zsh_directory: &str) {
    for file in FILES.into_iter().chain([&*format!("share/zsh/{zsh_directory}/_etcdctl-plus")]) {
        assert!(fs::metadata(prefix.join(file)).is_ok_and(|file| file.len() > 0), "{file}");
    }
    let chart = prefix.join("share/doc/etcdctl-plus/deploy/chart");
    Command::new(tools::path("helm", "helm")).words("lint --strict").arg(chart).run().ok();
    Command::new("gzip").arg("-dc").arg(prefix.join(FILES[1])).run().ok().mentions(r"\-\-label");
    assert!(!prefix.join("share/man/man1/etcdctl-plus-agent.1.gz").exists());
}
