//! Judges what the members hold in the end, by the truth, the evidence and the doubts that were named.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use etcdplus_tests::etcd_client::Error;
use etcdplus_tests::{Client, Layout, State, auth, wait_until};
use serde_json::Value;

use super::evidence::Evidence;
use super::history::{FOREIGN, make_leader};
use super::truth::{Subject, Truth, differing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// The evidence held every write, and so does each member.
    Exact,
    /// The evidence did not prove every write, and each member has them all.
    InDoubtYetExact,
    /// Each difference lies in a doubt that was named.
    InDoubt,
    /// Some difference lies in no doubt, and nothing that was left could have shown it.
    Unknowable,
    /// A lone member was started by its supervisor on a wrong database, and served on. Only a stopped one is examined.
    ServedOn,
    NothingLeft,
    Wrong,
    Stuck,
    /// The test could not set the scene.
    NotRun,
}

#[derive(Debug)]
pub(super) enum Doubt {
    Keys(RangeInclusive<i64>),
    Leases,
    Auth,
}

impl Doubt {
    pub(super) fn all_in(result: &Value) -> Vec<Self> {
        let parse = |doubt: &Value| match (doubt["part"].as_str(), doubt["first"].as_i64()) {
            (Some("keys"), Some(first)) => Self::Keys(first..=doubt["last"].as_i64().unwrap_or(i64::MAX)),
            (Some("leases"), _) => Self::Leases,
            (Some("auth"), _) => Self::Auth,
            _ => panic!("{doubt} is no doubt"),
        };
        result["in_doubt"].as_array().into_iter().flatten().map(parse).collect()
    }

    fn covers(&self, subject: &Subject, held: &Held, truth: &Truth) -> bool {
        match (self, subject) {
            (Self::Leases, Subject::Leases) | (Self::Auth, Subject::Auth) => true,
            (Self::Keys(revisions), Subject::Key(key)) if !key.0.starts_with(FOREIGN.as_bytes()) => {
                let mut writes = truth.moments.iter().filter(|it| it.changed.contains(subject)).peekable();
                match writes.peek() {
                    Some(_) => writes.any(|write| revisions.contains(&write.revision)),
                    // A damaged name was never written, but its record was.
                    None => revisions.contains(&held.state.keys[key].mod_revision),
                }
            }
            _ => false,
        }
    }
}

/// What one member holds.
struct Held {
    revision: i64,
    state: State,
    passwords: BTreeMap<(String, String), bool>,
}

impl Held {
    fn differences(&self, truth: &Truth) -> BTreeSet<Subject> {
        let (State { keys, leases, users, roles, auth_enabled }, expected) = (&self.state, &truth.state);
        let auth = (users, roles, auth_enabled, &self.passwords);
        let true_auth = (&expected.users, &expected.roles, &expected.auth_enabled, &truth.passwords);
        let keys = differing(keys, &expected.keys).into_iter().cloned().map(Subject::Key);
        keys.chain((*leases != expected.leases).then_some(Subject::Leases))
            .chain((auth != true_auth).then_some(Subject::Auth))
            .collect()
    }
}

/// The cluster is said to be healthy. Reading it changes its leader, and enables auth.
pub(super) fn judge(
    layout: &Layout,
    truth: &Truth,
    evidence: &Evidence,
    doubts: &[Doubt],
    story: &mut Vec<String>,
) -> Ending {
    if !evidence.is_anything_left {
        return Ending::NothingLeft;
    }
    if let Err(why) = all_are_voters(layout) {
        story.push(why);
        return Ending::Stuck;
    }
    let mut worst = if evidence.proof.is_some() { Ending::Exact } else { Ending::InDoubtYetExact };
    for (member, held) in read_members(layout, truth).iter().enumerate() {
        let mut wrong = Vec::new();
        for subject in held.differences(truth) {
            if evidence.proof.is_none() && doubts.iter().any(|doubt| doubt.covers(&subject, held, truth)) {
                worst = worst.max(Ending::InDoubt);
            } else if evidence.unknowable.contains(&subject) {
                worst = worst.max(Ending::Unknowable);
            } else {
                wrong.push(subject);
            }
        }
        if !wrong.is_empty() {
            worst = Ending::Wrong;
            story.push(format!("m{member} is wrong in {wrong:?}"));
            let lines = held.state.differences(&truth.state).into_iter().take(3);
            story.extend(lines.map(|line| format!("    {line}")));
            let passwords = differing(&held.passwords, &truth.passwords);
            story.extend(passwords.iter().map(|it| format!("    {it:?} works: {}", held.passwords[it])));
        }
        if held.revision < evidence.revision {
            worst = Ending::Wrong;
            story.push(format!("m{member} went back to revision {}", held.revision));
        }
    }
    worst
}

fn all_are_voters(layout: &Layout) -> Result<(), String> {
    let expected = BTreeSet::from_iter(layout.members.iter().map(|it| (vec![it.peer_url.clone()], false)));
    for member in 0..layout.members.len() {
        if !layout.members[member].is_running() {
            return Err(format!("m{member} does not run"));
        }
        let client = layout.client_of(member);
        client.revision();
        let listed = client.members().iter().map(|it| (it.peer_urls().to_vec(), it.is_learner())).collect();
        if expected != listed {
            return Err(format!("m{member} lists these peer URLs, and whether they learn: {listed:?}"));
        }
    }
    Ok(())
}

fn read_members(layout: &Layout, truth: &Truth) -> Vec<Held> {
    let read = |member: usize| {
        // Only a leader answers with its own leases.
        make_leader(layout, member);
        let client = layout.client_of(member);
        Held { revision: client.revision(), state: State::of(&client), passwords: BTreeMap::new() }
    };
    let mut all: Vec<Held> = (0..layout.members.len()).map(read).collect();
    if let Some(member) = all.iter().position(|held| !held.state.auth_enabled) {
        enable_auth(&layout.client_of(member), &all[member].state);
    }
    for (member, held) in all.iter_mut().enumerate() {
        let client = layout.access_to(member).without_login().client();
        held.passwords = truth.passwords.keys().map(|login| (login.clone(), works(&client, login))).collect();
    }
    all
}

/// etcd checks no password while auth is off.
fn enable_auth(client: &Client, state: &State) {
    let root = auth::ROOT;
    if !state.roles.contains_key("root") {
        client.call("role add", async |mut etcd| etcd.role_add("root").await);
    }
    if !state.users.contains_key(root.user) {
        client.call("user add", async |mut etcd| etcd.user_add(root.user, root.password, None).await);
    }
    client.call("user grant", async |mut etcd| etcd.user_grant_role(root.user, "root").await);
    client.call("auth enable", async |mut etcd| etcd.auth_enable().await);
}

fn works(client: &Client, (user, password): &(String, String)) -> bool {
    wait_until("the member checks a password", || {
        let login = async |etcd: etcdplus_tests::etcd_client::Client| {
            etcd.auth_client().authenticate(user.clone(), password.clone()).await
        };
        match client.try_call(login) {
            Err(Error::GRpcStatus(status)) if status.message().contains("authentication failed") => Ok(false),
            answer => answer.map(|_| true),
        }
    })
}

#[test]
fn a_doubt_covers_only_its_part_and_the_keys_written_in_its_range() {
    let key = |name: &str| Subject::Key(etcdplus_tests::Bytes(name.into()));
    let write = |(revision, name): (i64, &str)| super::truth::Moment {
        index: 0,
        revision,
        changed: vec![key(name)],
        keys: BTreeMap::new(),
    };
    let moments =
        [(2, "before"), (3, "inside"), (4, "between"), (5, "inside"), (9, "late")].map(write).into();
    let truth = Truth { moments, ..Truth::default() };
    let held = Held { revision: 9, state: State::default(), passwords: BTreeMap::new() };
    let doubts = Doubt::all_in(&serde_json::json!({"in_doubt": [
        {"part": "keys", "first": 3, "last": 3},
        {"part": "keys", "first": 6, "last": null},
        {"part": "leases", "first": 1, "last": null},
    ]}));
    let is_covered = |subject: &Subject| doubts.iter().any(|doubt| doubt.covers(subject, &held, &truth));
    assert!([key("inside"), key("late"), Subject::Leases].iter().all(is_covered));
    assert!(![key("before"), key("between"), key(FOREIGN), Subject::Auth].iter().any(is_covered));
}
