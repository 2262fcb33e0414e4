use super::facts::{Answer, Facts, MemberFacts, OperationKind, Unfinished, Unlisted};
use super::rules::problems;
use super::store::{NamedPoint, StoreFacts};
use super::{Check, Urgency};
use crate::cluster::{Condition, Conflict, MemberDisk};
use crate::{Error, Id};

/// A letter for each member: running, stopped, lost, damaged, or with its host unreachable.
fn cluster(members: &str) -> Facts {
    let has_quorum = members.matches('r').count() > members.len() / 2;
    let member = |(number, letter)| MemberFacts {
        disk: MemberDisk {
            name: format!("m {number}"),
            condition: match letter {
                'r' => Condition::Running,
                's' => Condition::Stopped,
                'l' => Condition::Lost,
                'd' => Condition::Damaged("a page is wrong".to_owned()),
                _ => Condition::Unreachable(Error::failed("no route")),
            },
            supervision: Default::default(),
            holds_data: "rsd".contains(letter),
            holds_v2_keys: false,
            log: None,
        },
        answer: if letter == 'r' && has_quorum {
            Answer::Healthy
        } else {
            Answer::Unhealthy("down".to_owned())
        },
        is_member: true,
        is_learner: false,
        stale_peer_url: None,
    };
    let members: Vec<_> = members.chars().enumerate().map(member).collect();
    Facts { voters: members.len(), members, has_quorum, revision: Some(50), ..Facts::default() }
}

fn first(facts: &Facts) -> (Check, String) {
    let all = problems(facts);
    assert!(all.is_sorted_by_key(|problem| problem.severity), "{all:#?}");
    (all[0].check, all[0].command.as_deref().unwrap_or("-").replace("etcdctl-plus ", ""))
}

fn point(reference: &str) -> Option<NamedPoint> {
    Some(NamedPoint { reference: reference.to_owned(), name: String::new() })
}

#[test]
fn a_healthy_cluster_has_no_problem() {
    assert!(problems(&cluster("rrr")).is_empty());
}

#[test]
fn each_state_of_the_disks_gets_the_least_destructive_command() {
    for (members, check, command) in [
        ("rrs", Check::Stopped, "cluster start"),
        ("rrl", Check::DiskLost, "member replace 'm 2'"),
        ("rdr", Check::DiskDamaged, "member replace 'm 1'"),
        ("rru", Check::Unreachable, "-"),
        ("ssd", Check::Stopped, "cluster start"),
        ("rsl", Check::NoQuorum, "cluster start"),
        ("rll", Check::NoQuorum, "recover"),
        ("sld", Check::NoQuorum, "recover --allow salvage"),
        ("d", Check::NoQuorum, "recover --allow salvage"),
        ("suu", Check::NoQuorum, "-"),
        ("lll", Check::NoData, "-"),
        ("lrrrs", Check::Stopped, "cluster start"),
        ("lrrrd", Check::DiskLost, "member remove 'm 0'"),
    ] {
        assert_eq!(first(&cluster(members)), (check, command.to_owned()), "{members}");
    }
}

#[test]
fn the_store_is_advised_only_when_no_disk_is_left_or_the_cluster_is_behind_it() {
    let with = |members, store: &StoreFacts| first(&Facts { store: store.clone(), ..cluster(members) });
    let store = StoreFacts { best: point("b"), ..StoreFacts::default() };
    assert_eq!(with("lll", &store), (Check::OnlyTheStore, "restore b --cluster".to_owned()));
    assert_eq!(with("lls", &store).1, "recover");
    let store = StoreFacts { ahead: point("latest"), ..StoreFacts::default() };
    assert_eq!(with("rrr", &store), (Check::WentBackwards, "restore latest --cluster".to_owned()));
    assert_eq!(with("sss", &store), (Check::WentBackwards, "recover".to_owned()));
    let store = StoreFacts { foreign: Some("b".to_owned()), ..StoreFacts::default() };
    assert_eq!(with("lll", &store), (Check::OtherCluster, "-".to_owned()));
    assert_eq!(with("rrr", &store), (Check::OtherCluster, "-".to_owned()));
}

#[test]
fn an_alarm_waits_for_the_members_to_be_repaired() {
    let mut facts = Facts { corrupt: vec!["m 1".to_owned()], ..cluster("rrr") };
    assert_eq!(first(&facts).1, "cluster disarm");
    facts.members[1].answer = Answer::Outvoted;
    assert!(
        problems(&facts).iter().all(|it| it.command.as_deref() == Some("etcdctl-plus member replace 'm 1'"))
    );
    let full = Facts { has_nospace_alarm: true, ..cluster("rrs") };
    assert_eq!((first(&full).1.as_str(), problems(&full)[0].severity), ("cluster start", Urgency::Critical));
}

#[test]
fn an_unfinished_operation_is_finished_unless_something_else_must_come_first() {
    for (kind, members, command) in [
        (OperationKind::Rebuild, "lls", "again"),
        (OperationKind::RollingUpdate, "rrr", "again"),
        (OperationKind::RollingUpdate, "rrd", "member replace 'm 2'"),
        (OperationKind::RollingUpdate, "sss", "cluster start"),
        (OperationKind::RollingUpdate, "rll", "operation abandon"),
        (OperationKind::Membership, "rrl", "again"),
        (OperationKind::Membership, "rsl", "cluster start"),
        (OperationKind::Defrag, "rrl", "operation abandon"),
    ] {
        let operation = Some(Unfinished { command: "again".to_owned(), summary: String::new(), kind });
        let found = first(&Facts { operation, ..cluster(members) });
        assert_eq!(found, (Check::UnfinishedOperation, command.to_owned()), "{kind:?} {members}");
    }
}

#[test]
fn a_separate_cluster_that_got_further_is_left_to_a_person() {
    let mut facts = cluster("rrr");
    facts.members[2].answer = Answer::Separate(3);
    assert_eq!(first(&facts), (Check::SeparateClusters, "member replace 'm 2'".to_owned()));
    facts.members[2].answer = Answer::Separate(51);
    assert_eq!(first(&facts).1, "-");
}

#[test]
fn members_that_started_empty_are_stopped_before_the_old_disk_is_taken() {
    let conflict = Some(Conflict { message: String::new(), recovery: "recover --from 'm 2'".to_owned() });
    assert_eq!(first(&Facts { conflict: conflict.clone(), ..cluster("rrs") }).1, "cluster stop");
    assert_eq!(first(&Facts { conflict, ..cluster("sss") }).1, "recover --from 'm 2'");
}

#[test]
fn the_member_list_is_put_right_before_a_member_joins() {
    let mut facts = cluster("rrl");
    facts.members[2].is_member = false;
    assert_eq!(first(&facts), (Check::MemberList, "member add 'm 2'".to_owned()));
    facts.unlisted.push(Unlisted { id: Id(0xab), description: String::new(), is_up: false });
    assert_eq!(first(&facts).1, "member remove ab");
    facts.members[0].stale_peer_url = Some("http://old".to_owned());
    assert_eq!(first(&facts).1, "member update 'm 0'");
}
