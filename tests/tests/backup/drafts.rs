//! A command that is killed just before its file is whole leaves nothing of it.

use std::fs;
use std::path::Path;

use etcdplus_tests::{Command, checkout, product, tools, wait_until};

fn of_fixture(words: &str) -> Command {
    let fixture = checkout("tests/fixtures/format-1");
    product()
        .flag("--store", fixture.join("store"))
        .flag("--identity", fixture.join("identity.txt"))
        .words(words)
}

fn traced(command: Command, options: &[&str]) -> Command {
    command.under(tools::path("strace", "strace"), &[&["-o", "/dev/null"], options].concat())
}

fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).unwrap().next().is_none()
}

#[test]
fn a_killed_export_or_dump_leaves_nothing() {
    for words in ["backup export latest", "dump latest --out"] {
        let dir = tempfile::tempdir().unwrap();
        let command = of_fixture(words).arg(dir.path().join("result"));
        let outcome = traced(command, &["--inject=fsync:signal=KILL"]).run();
        assert!(outcome.status.code().is_none() && is_empty(dir.path()), "{outcome}");
    }
}

#[test]
fn a_killed_restore_leaves_no_part_of_its_database() {
    let dir = tempfile::tempdir().unwrap();
    let restore = of_fixture("restore latest").flag("--data-dir", dir.path());
    let snap = dir.path().join("etcdctl-plus/staging/member/snap");
    let database = snap.join("db").display().to_string();
    let outcome = traced(restore, &["-P", &database, "--inject=linkat:error=EIO:signal=KILL"]).run();
    assert!(outcome.status.code().is_none() && is_empty(&snap), "{outcome}");
}

#[test]
fn so_it_is_on_a_file_system_without_unnamed_files() {
    let dir = tempfile::tempdir().unwrap();
    let [folder, result] = [dir.path(), &dir.path().join("result")].map(|path| path.display().to_string());
    let export = || of_fixture("backup export latest").arg(&result);
    // The directory is first opened to look for old drafts, and then for the unnamed file.
    let without = ["-P", &folder, "-P", &result, "--inject=openat:error=EOPNOTSUPP:when=1..2"];
    let killed =
        traced(export(), &[&without[..], &["--inject=renameat2:error=EIO:signal=KILL"]].concat()).run();
    assert!(killed.status.code().is_none(), "{killed}");
    wait_until("the keeper removes the draft", || is_empty(dir.path()));

    fs::write(dir.path().join(".etcdctl-plus-aB3dEf"), "left by a power cut").unwrap();
    traced(export(), &without).run().ok();
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}
