//! Dumps: what they hold, and that any minor can be restored from one.

use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Etcd, Setup, State, auth, full_matrix, product, tools, workload};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::sample::{Sample, restore_file};
use crate::store::Store;

fn dump_of(sample: &Sample, dir: &Path) -> PathBuf {
    let dump = dir.join("dump.jsonl");
    product().arg("dump").arg(sample.write_in(dir)).flag("--out", &dump).run().ok();
    dump
}

#[test]
fn a_dump_of_a_live_cluster_restores_exactly_on_other_minors() {
    let mut pairs = vec![(Etcd::V3_7, vec![Etcd::V3_4]), (Etcd::V3_4, vec![Etcd::V3_7])];
    if full_matrix() {
        pairs = Etcd::SUPPORTED.iter().map(|&from| (from, Etcd::SUPPORTED.to_vec())).collect();
    }
    for (from, targets) in pairs {
        let mut cluster = Setup::members(1).auth().start(from);
        workload::seed_with_compaction(&cluster.client());
        let (expected, revision) = (State::of(&cluster.client()), cluster.client().revision());
        let hash = cluster.client().hash_kv(revision);
        let dump = cluster.dir().join("dump.jsonl");
        let result = product()
            .words("dump -w json")
            .args(cluster.access().flags())
            .flag("--out", &dump)
            .run()
            .ok()
            .json();
        assert_eq!((&result["revision"], &result["users"]), (&revision.into(), &expected.users.len().into()));

        for to in targets {
            cluster.destroy_all();
            restore_file(&dump, &cluster, 0)
                .words("--bump-revision 0")
                .flag("--etcd-version", to.minor())
                .run()
                .ok();
            cluster.start_all(to);
            let client = cluster.client();
            State::of(&client).assert_equals(&expected);
            let restored = client.hash_kv(revision);
            assert_eq!(
                (client.revision(), restored.hash(), restored.compact_version()),
                (revision, hash.hash(), hash.compact_version()),
                "{from} to {to}"
            );
            auth::assert_auth_is_enforced(&cluster);
        }
    }
}

#[test]
fn a_backup_its_live_cluster_and_its_own_dump_all_give_the_same_lines() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    store.back_up(&cluster);
    let path = |name: &str| cluster.dir().join(name);
    product().arg("dump").args(cluster.access().flags()).flag("--out", path("live")).run().ok();
    store.command("dump latest").flag("--out", path("stored")).run().ok();
    product().arg("dump").arg(path("stored")).flag("--out", path("again")).run().ok();
    let text = |name: &str| fs::read_to_string(path(name)).unwrap();
    assert!(text("again") == text("stored"));
    // The header holds the raft index, which moves without a write.
    let body =
        |name: &str| text(name).lines().skip(1).filter(|line| !line.contains("trailer")).collect::<String>();
    assert!(body("live") == body("stored"));

    store.command("dump latest").flag("--out", path("stored")).run().exits(3).mentions("--overwrite");
    store.command("dump").arg("").flag("--out", path("other")).run().exits(2).mentions("empty");
}

#[test]
fn the_trailer_holds_the_counts_and_the_checksum_of_the_lines_before_it() {
    let dir = tempfile::tempdir().unwrap();
    let sample = Sample::of(Etcd::V3_5);
    let text = fs::read_to_string(dump_of(sample, dir.path())).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |kind: &str| lines.iter().filter(|line| line["type"] == kind).count();
    let (header, trailer) = (&lines[0], lines.last().unwrap());
    assert_eq!((&header["revision"], &header["etcd_version"]), (&sample.revision.into(), &"3.5".into()));
    assert_eq!(trailer["leases"], sample.state.leases.len());
    assert_eq!(trailer["records"], count("put") + count("delete"));
    let body = &text[..=text.trim_end().rfind('\n').unwrap()];
    let checksum: String = Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(trailer["sha256"], checksum);
}

#[test]
fn a_dump_that_an_editor_saved_again_still_restores() {
    let (layout, sample) = (Setup::members(1).layout(), Sample::of(Etcd::V3_5));
    let dump = dump_of(sample, layout.dir());
    let text = fs::read_to_string(&dump).unwrap();
    fs::write(&dump, format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n\r\n"))).unwrap();
    restore_file(&dump, &layout, 0).run().ok();
    let _: Cluster = sample.assert_served_by(layout, Etcd::V3_5);
}

#[test]
fn a_damaged_dump_is_diagnosed_and_leaves_nothing_to_boot_from() {
    let layout = Setup::members(1).layout();
    let dump = dump_of(Sample::of(Etcd::V3_5), layout.dir());
    let text = fs::read_to_string(&dump).unwrap();
    let lines: Vec<&str> = text.lines().collect();
    let last = lines.len() - 1;
    let swapped = [&lines[..last - 2], &[lines[last - 1], lines[last - 2], lines[last]]].concat();
    for (damaged, code, cause) in [
        (lines[..last].join("\n"), 4, "no trailer"),
        (text[..text.len() - 20].to_owned(), 4, "cut short"),
        ([&lines[..last - 1], &lines[last..]].concat().join("\n"), 4, "lines are missing"),
        (text.replacen("\"version\":1", "\"version\":7", 1), 4, "checksum"),
        (swapped.join("\n"), 4, "out of order"),
        (text.replacen("\"key\":\"", "\"key\":\"*", 1), 4, "malformed"),
        (text.repeat(2), 4, "after the trailer"),
        (text.replacen("\"format\":1", "\"format\":2", 1), 1, "newer etcdctl-plus"),
    ] {
        fs::write(&dump, damaged).unwrap();
        restore_file(&dump, &layout, 0).run().exits(code).mentions(cause);
        assert!(!layout.members[0].data_dir.join("member").exists(), "{cause}");
    }
}

#[test]
fn a_long_line_takes_a_small_multiple_of_its_size_and_a_limit_is_named() {
    const LEN: usize = 8 << 20;
    let file = tempfile::NamedTempFile::new().unwrap();
    let header = r#"{"type":"header","kind":"etcdctl-plus-dump","format":1,"etcd_version":"3.5","revision":1,"compact_revision":0,"raft_index":5,"auth_enabled":false}"#;
    let peak_with = |line: String, cause: &str| {
        fs::write(&file, format!("{header}\n{line}\n")).unwrap();
        let verify = product().words("backup verify").arg(file.path());
        let outcome =
            verify.under(tools::path("time", "time"), &["--format=%M"]).run().exits(4).mentions(cause);
        outcome.stderr.lines().last().unwrap().parse::<usize>().unwrap() << 10
    };
    let idle = peak_with(String::new(), "no trailer");
    for (before, item, after, cause) in [
        (r#"{"x":["#, "0,", r#"0],"type":"put"}"#, "malformed"),
        (r#"{"type":"put","x":"#, "[", "", "cut short"),
        (r#"{"type":"user","roles":["#, r#""a","#, r#""a"]}"#, "limit of 100000"),
        (r#"{"type":"role","permissions":["#, r#"["read","",""],"#, "[]]}", "limit of 100000"),
        (r#"{"type":"delete","revision":2,"sub":0,"key":""#, "AAAA", r#""}"#, "no trailer"),
    ] {
        let peak = peak_with(format!("{before}{}{after}", item.repeat(LEN / item.len())), cause);
        assert!(peak < idle + 6 * LEN, "{before}: {peak} bytes, and {idle} without the line");
    }
}

#[test]
fn users_and_roles_have_a_limit_together() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let frozen = fs::read_to_string(etcdplus_tests::checkout("tests/fixtures/format-1/dump.jsonl")).unwrap();
    let roles = r#""","#.repeat(99_999);
    let user =
        |n: u32| format!(r#"{{"type":"user","name":"{n}","password_hash":"","roles":[{roles}""]}}"#) + "\n";
    fs::write(&file, format!("{}\n{}", frozen.lines().next().unwrap(), String::from_iter((0..11).map(user))))
        .unwrap();
    product()
        .words("backup verify")
        .arg(file.path())
        .run()
        .exits(4)
        .mentions("limit of 64 MiB of users and roles");
}
