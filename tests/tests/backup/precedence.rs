//! Which of several flags and variables counts.

use std::fs;

use etcdplus_tests::auth::ROOT;
use etcdplus_tests::{Etcd, Setup};

use crate::store::Store;

#[test]
fn a_second_store_is_refused_in_the_format_that_was_asked_for() {
    let store = Store::new();
    let refusal = store.command("backup list -w json").flag("--store", store.beside("second")).run().exits(2);
    assert_eq!(refusal.mentions("--store takes one value").json()["error"]["kind"], "usage");
}

#[test]
fn a_variable_is_not_even_read_beside_its_flag_or_a_rival_of_that() {
    let store = Store::new();
    fs::create_dir(store.path()).unwrap();
    store.command("backup list --wait 1m").env("ETCDPLUS_WAIT", "nonsense").run().ok();
    let of_disk = store.command("backup create").flag("--data-dir", store.path());
    of_disk.env("ETCDPLUS_KEEP_LAST", "1").run().exits(2).mentions("holds no etcd member");
}

#[test]
fn a_flag_beats_the_variables_of_other_flags() {
    let (cluster, store) = (Setup::members(1).auth().start(Etcd::V3_6), Store::new());
    let (create, file) = (store.create(&cluster.access().without_login()), store.beside("password"));
    fs::write(&file, ROOT.password).unwrap();
    let login = format!("root:{}", ROOT.password);
    create.clone().flag("--password-file", file).env("ETCDCTL_USER", "root:wrong").run().ok();
    create.clone().words("--auth-jwt-token wrong.1").env("ETCDCTL_USER", &login).run().exits(1);
    create.flag("--user", login).env("ETCDPLUS_KUBEADM", store.beside("missing.yaml")).run().ok();
}

#[test]
fn a_variable_does_not_turn_off_the_check_that_a_flag_asks_for() {
    let (cluster, other) = (Setup::members(1).tls().start(Etcd::V3_6), Setup::members(1).tls().layout());
    let (mut access, store) = (cluster.access(), Store::new());
    access.ca = other.access().ca;
    store.create(&access).env("ETCDCTL_INSECURE_SKIP_TLS_VERIFY", "true").run().exits(1);
    store.create(&access).arg("--insecure-skip-tls-verify").run().ok();
}
