//! The store in a directory.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, mem};

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Command, product, product_path, tools};

use crate::commands::{CREATE, command, create, id_from, large_cluster, listed};
use crate::{assert_fails, assert_holds, keys};

crate::conformance_suite!(Directory);

#[test]
fn sweep_removes_old_leftovers_and_nothing_else() {
    let fixture = Backend::Directory.store();
    let (store, data) = (&*fixture.open(), Path::new(&fixture.url()).join("data"));
    store.create("data/whole", b"content").unwrap();
    fs::write(data.join(".partial-of-another-program"), "").unwrap();
    let mut killed = store.upload("data/killed").unwrap();
    killed.write_all(b"half").unwrap();
    mem::forget(killed);

    assert_eq!(store.sweep(Duration::from_secs(3600), &|_| true).unwrap(), 0);
    assert_eq!(fs::read_dir(&data).unwrap().count(), 3);
    assert_eq!(store.sweep(Duration::ZERO, &|_| true).unwrap(), 1);
    assert_eq!(fs::read_dir(&data).unwrap().count(), 2);
    assert_eq!(keys(store, ""), ["data/whole"]);
}

#[test]
fn an_upload_that_was_swept_or_overtaken_cannot_be_committed() {
    let fixture = Backend::Directory.store();
    let store = &*fixture.open();
    let overtaken = store.upload("x").unwrap();
    store.create("x", b"first").unwrap();
    assert_fails(overtaken.commit(), &["already exists"]);
    let swept = store.upload("y").unwrap();
    store.sweep(Duration::ZERO, &|_| true).unwrap();
    assert_fails(swept.commit(), &["cannot write"]);
    assert_eq!(keys(store, ""), ["x"]);
    assert_holds(store, "x", b"first");
}

#[test]
fn a_backup_that_runs_out_of_space_is_not_listed_and_leaves_nothing() {
    let (store, cluster) = (Backend::Directory.store(), large_cluster());
    let earlier = [id_from(create(&store, &cluster))];
    let limited = Command::new("sh").args(["-c", r#"trap '' XFSZ; ulimit -f 2000; exec "$0" "$@""#]);
    // NFS and thin volumes report it only at the sync.
    let late = Command::new(tools::path("strace", "strace"))
        .words("-o /dev/null -e trace=fsync --inject=fsync:error=ENOSPC");

    for (wrapper, cause) in [(limited, "File too large"), (late, "No space left")] {
        let backup = wrapper.arg(product_path()).words(CREATE).args(cluster.access().flags());
        backup.envs(store.variables()).run().exits(1).mentions(cause).mentions(&store.url());
        assert_eq!(listed(&store), earlier);
        assert_eq!(fs::read_dir(Path::new(&store.url()).join("data")).unwrap().count(), 1);
    }
    command(&store, "backup verify --all").run().ok();
}

#[test]
fn only_the_owner_can_read_what_is_stored() {
    let fixture = Backend::Directory.store();
    fixture.open().create("data/x", b"secret").unwrap();
    let mode =
        |path: &str| Path::new(&fixture.url()).join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(""), mode("data"), mode("data/x")], [0o700, 0o700, 0o600]);
}

#[test]
fn a_mistyped_url_is_not_taken_for_a_directory() {
    for location in ["s3:/bucket/etcd", "s3:bucket", "s3//bucket", "gs:/bucket", "AZ:/box"] {
        product().words("backup list --store").arg(location).run().exits(2).mentions("://");
    }
}
