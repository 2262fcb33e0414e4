//! `-` as standard input and output.

use std::fs;

use etcdplus_tests::{Command, Etcd, Setup, product_path, workload};

use crate::store::Store;

#[test]
fn a_dash_is_standard_output_or_input_and_carries_nothing_else() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    store.back_up(&cluster);
    let command = |words: &str| store.command(words).args(cluster.access().flags()).cwd(cluster.dir());
    for words in ["backup export latest", "dump latest --out"] {
        command(&format!("{words} ./- --overwrite")).run().ok();
        let expected = fs::read(cluster.dir().join("-")).unwrap();
        for format in ["simple", "json"] {
            let piped = command(&format!("{words} - -w {format}")).run().ok();
            assert!(piped.stdout_bytes == expected && piped.stderr.contains("revision"), "{}", piped.stderr);
        }
    }
    fs::remove_file(cluster.dir().join("-")).unwrap();

    let (saved, file) = (command("snapshot save -").run().ok().stdout_bytes, store.beside("saved.db"));
    fs::write(&file, &saved).unwrap();
    Etcd::V3_6.etcdutl().words("snapshot restore").arg(&file).run().ok();
    assert!(!cluster.dir().join("-").exists());

    let second = Store::new();
    let line = r#""$0" snapshot save - "$@" | gzip | "$0" backup import -"#;
    let pipeline = Command::new("bash").args(["-o", "pipefail", "-c", line]).arg(product_path());
    pipeline.args(cluster.access().flags()).env("ETCDPLUS_STORE", second.path()).run().ok();
    second.command("backup verify latest").run().ok();
    second.command("backup import -").stdin(&saved[..saved.len() / 2]).run().exits(4);
    second.command("backup import -").run().exits(4).mentions("empty");
    second.command("backup import - -").stdin(saved).run().exits(2);
    assert_eq!(second.ids().len(), 1);
}

#[test]
fn a_failure_puts_nothing_on_standard_output_and_a_reader_that_leaves_is_one() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    cluster.client().put("/more-than-a-pipe-holds", vec![7; 1 << 20]);
    let backup = store.back_up(&cluster);
    for line in [r#""$0" backup export latest - | head -c 1"#, r#""$0" dump latest --out - > /dev/full"#] {
        let shell = Command::new("bash").args(["-o", "pipefail", "-c", line]).arg(product_path());
        shell.env("ETCDPLUS_STORE", store.path()).run().exits(1).mentions("incomplete");
    }

    let data = fs::read(store.data_of(&backup)).unwrap();
    fs::write(store.data_of(&backup), &data[..data.len() - 1]).unwrap();
    cluster.kill_all();
    for (words, code) in [("backup export latest -", 4), ("dump latest --out -", 4), ("snapshot save -", 1)] {
        let failed = store.command(words).words("-w json").args(cluster.access().flags()).run().exits(code);
        assert_eq!(failed.stdout, "", "{words}");
    }
}
