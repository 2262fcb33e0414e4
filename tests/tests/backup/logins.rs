//! Clusters with auth, and keeping secrets.

use std::fs;

use etcdplus_tests::auth::{LIMITED, ROOT};
use etcdplus_tests::{Etcd, Fault, Login, Setup, wait_until, workload};

use crate::store::Store;
use crate::{minors, tree};

const WRONG: Login = Login { user: "root", password: "wrong-secret-1xy8" };

#[test]
fn a_missing_login_or_right_is_named() {
    for etcd in minors(&[Etcd::V3_4, Etcd::V3_7]) {
        let (cluster, store) = (Setup::members(1).auth().start(etcd), Store::new());
        let root = cluster.access();
        for (access, cause) in [
            (root.clone().without_login(), "--user"),
            (root.clone().with_login(LIMITED), "root role"),
            (root.clone().with_login(WRONG), "check the user name and the password"),
        ] {
            store.create(&access).run().exits(1).mentions(cause).never_mentions("stale");
            let status = store.command("status").args(access.flags()).run();
            status.exits(1).mentions(cause).never_mentions("NO QUORUM").never_mentions("no quorum");
        }
        assert!(store.ids().is_empty());
    }
}

#[test]
fn a_certificate_logs_in_by_its_name_and_a_password_beats_it() {
    for etcd in minors(&[Etcd::V3_5]) {
        let (cluster, store) = (Setup::members(1).tls().auth().start(etcd), Store::new());
        let named = |user| cluster.access().without_login().with_identity(cluster.pki().client(user));
        store.create(&named(ROOT.user)).run().ok();
        for user in [LIMITED.user, "nobody"] {
            store.create(&named(user)).run().exits(1).mentions("root role");
            assert!(store.create(&named(user).with_login(ROOT)).run().ok().json()["hash_kv"].is_object());
        }
    }
}

#[test]
fn a_login_does_no_harm_while_auth_is_off() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    store.create(&cluster.access().with_login(ROOT)).run().ok();
}

#[test]
fn a_password_comes_from_a_flag_a_file_a_variable_or_a_pipe() {
    let (cluster, store) = (Setup::members(1).auth().start(Etcd::V3_6), Store::new());
    let (create, file) =
        (store.create(&cluster.access().without_login()).words("--user root"), store.beside("pw"));
    fs::write(&file, format!("\u{feff}{}\r\n", ROOT.password)).unwrap();
    create.clone().flag("--password", ROOT.password).run().ok();
    create.clone().flag("--password-file", file).run().ok();
    create.clone().env("ETCDCTL_PASSWORD", ROOT.password).run().ok();
    create.clone().stdin(format!("{}\n", ROOT.password)).run().ok();
    create.run().exits(2).mentions("no password");
}

#[test]
fn a_token_that_dies_during_a_backup_is_replaced() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (cluster, store) = (Setup::members(1).auth().start(etcd), Store::new());
        workload::seed(&cluster.client());
        let (proxy, endpoint) = cluster.members[0].client_proxy();
        proxy.fail_after(300_000, Fault::Stall);
        let mut backup = store.create(&cluster.access().at(endpoint)).spawn();
        proxy.wait_for_fault();
        // This voids the user's tokens, as their expiry would.
        let client = cluster.client();
        client.call("passwd", async |mut etcd| etcd.user_change_password(ROOT.user, ROOT.password).await);
        proxy.heal();
        assert!(backup.wait().ok().json()["hash_kv"].is_object());
    }
}

#[test]
fn without_a_quorum_a_certificate_gets_a_stale_backup_and_a_password_is_told_so() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (cluster, store) = (Setup::members(2).tls().auth().start(etcd), Store::new());
        let by_certificate = cluster.access().without_login().with_identity(cluster.pki().client(ROOT.user));
        let survivor = by_certificate.clone().at(&cluster.members[1].client_url).client();
        cluster.members[0].kill();
        wait_until("the survivor has no leader", || survivor.status().leader() == 0);

        store.create(&by_certificate).run().exits(3);
        assert_eq!(store.create(&by_certificate).arg("--allow-stale").run().ok().json()["stale"], true);
        let by_password = store.create(&cluster.access()).words("--allow-stale --command-timeout 3s");
        by_password.run().exits(1).mentions("a password login needs a quorum");
    }
}

#[test]
fn no_password_or_key_reaches_any_output_or_the_store() {
    let (cluster, store) = (Setup::members(1).tls().auth().start(Etcd::V3_6), Store::new());
    let access = cluster.access();
    let key_file = access.identity.clone().unwrap().key;
    let key = fs::read_to_string(&key_file).unwrap();
    let secrets = [ROOT.password, WRONG.password, key.lines().nth(1).unwrap()];
    let address = access.endpoints[0].trim_start_matches("https://");
    let in_url = |scheme: &str| access.clone().at(format!("{scheme}://root:{}@{address}", ROOT.password));
    for (command, code) in [
        (store.create(&access), 0),
        (store.command("status -w json --debug").args(access.flags()), 0),
        (store.command("backup show latest"), 0),
        (
            store
                .command("backup create --help")
                .envs(access.variables())
                .env("ETCDCTL_PASSWORD", ROOT.password),
            0,
        ),
        (store.create(&access.clone().with_login(WRONG)), 1),
        (store.create(&access).flag("--cacert", &key_file), 2),
        (store.create(&in_url("https")), 2),
        (store.create(&in_url("htps")), 2),
    ] {
        let outcome = command.env("RUST_LOG", "trace").run().exits(code);
        secrets.iter().fold(outcome, |outcome, secret| outcome.never_mentions(secret));
    }
    for path in tree::paths(&store.path()).into_iter().filter(|path| path.is_file()) {
        let content = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        assert!(!secrets.iter().any(|secret| content.contains(secret)));
    }
}
