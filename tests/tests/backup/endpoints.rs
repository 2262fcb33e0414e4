//! `endpoint`, beside etcdctl's.

use etcdplus_tests::etcd_client::AlarmType;
use etcdplus_tests::{Access, Command, Etcd, Port, Setup, product, wait_until};

use crate::{minors, raise_alarm};

/// The exit code and standard output, without durations, which also decide how wide a table's column is.
fn result_of(tool: Command, access: &Access, words: &str) -> (Option<i32>, String) {
    let outcome = tool.args(access.flags()).words(words).run();
    if !words.contains("health") {
        return (outcome.status.code(), outcome.stdout);
    }
    let is_duration = |word: &str| word.starts_with(char::is_numeric) && word.ends_with('s');
    let words =
        outcome.stdout.split([' ', '"', '-', '\n']).filter(|word| !word.is_empty() && !is_duration(word));
    (outcome.status.code(), Vec::from_iter(words).join(" "))
}

/// Tries again, since etcd's own work can move an index or a size between the two.
#[track_caller]
fn assert_same(access: &Access, words: &str, code: i32) {
    wait_until(&format!("`{words}` gives what etcdctl gives"), || {
        let [theirs, ours] = [Etcd::V3_6.etcdctl(), product()].map(|tool| result_of(tool, access, words));
        if ours == theirs && ours.0 == Some(code) {
            Ok(())
        } else {
            Err(format!("{ours:?}\nfor\n{theirs:?}"))
        }
    });
}

#[test]
fn endpoint_commands_print_what_etcdctl_prints() {
    for etcd in minors(&[Etcd::V3_6]) {
        let cluster = Setup::members(2).tls().start(etcd);
        let (one, revision) = (cluster.access_to(0), cluster.client().put("/a", "1"));
        cluster.client().put("/a", "2");
        for format in ["simple", "json", "table", "fields"] {
            for words in ["health", "status --cluster", &format!("--cluster hashkv --rev {revision}")] {
                assert_same(&one, &format!("endpoint {words} -w {format}"), 0);
            }
        }
        assert_same(&cluster.access(), "endpoint hashkv", 0);
        assert_same(&one, "endpoint hashkv --rev 1000 -w json", 1);

        raise_alarm(&cluster, AlarmType::Nospace);
        assert_same(&one, "endpoint health -w json", 1);
        assert_same(&one, "endpoint status -w json", 0);
        let health = product().args(one.flags()).words("endpoint health").run().exits(1);
        health.mentions("is unhealthy: failed to commit proposal: Active Alarm(s): NOSPACE");
    }
}

#[test]
fn an_endpoint_that_is_down_fails_the_command_and_the_others_are_printed() {
    let (cluster, closed) = (Setup::members(1).start(Etcd::V3_6), Port::reserve());
    let both = cluster.access().at(format!("{},http://{}", cluster.members[0].client_url, closed.address()));
    for words in ["health", "status"] {
        assert_same(&both, &format!("endpoint {words} --command-timeout 1s --dial-timeout 1s"), 1);
    }
    let hashes = product().args(both.flags()).words("endpoint hashkv -w json").run().exits(1);
    assert_eq!(hashes.mentions(&closed.address().to_string()).json().as_array().unwrap().len(), 1);
}

#[test]
fn an_endpoint_that_wants_a_login_is_unhealthy_without_one() {
    let cluster = Setup::members(1).auth().start(Etcd::V3_6);
    assert_same(&cluster.access().without_login(), "endpoint health", 1);
}
