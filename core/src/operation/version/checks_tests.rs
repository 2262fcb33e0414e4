//! The faults that the test servers cannot be made to have. The others are tested on real clusters.

use super::checks::{self, Way};
use super::facts::{Facts, MemberFacts};
use crate::client::Agreement;
use crate::database::{KvHash, Member};
use crate::release::Version;
use crate::{Guard, Id, Severity};

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

fn cluster(versions: &[&str]) -> Facts {
    let member = |(number, text): (usize, &&str)| MemberFacts {
        name: format!("m{number}"),
        member: Member {
            id: Id(number as u64),
            name: String::new(),
            peer_urls: vec![],
            client_urls: vec![],
            is_learner: false,
        },
        version: Some(version(text)),
        trouble: None,
        db_size: 0,
        host: None,
    };
    Facts {
        members: versions.iter().enumerate().map(member).collect(),
        cluster_minor: versions.iter().map(|text| version(text).minor).min().unwrap(),
        alarms: Ok(vec![]),
        agreement: Agreement::Agree(KvHash { hash: 1, revision: 1, compact_revision: 0 }),
        auth_enabled: false,
        serves_v2_keys: false,
        downgrading_to: None,
    }
}

fn verdicts(facts: &Facts, stops: &[&str], way: Way) -> Vec<(Guard, Severity)> {
    let stops: Vec<Version> = stops.iter().map(|text| version(text)).collect();
    checks::run(facts, &stops, way).iter().map(|finding| (finding.check, finding.severity)).collect()
}

#[test]
fn a_sound_cluster_on_good_releases_has_no_finding() {
    assert_eq!(verdicts(&cluster(&["3.4.45"; 3]), &["3.5.33", "3.6.14", "3.7.4"], Way::Rolling), []);
}

#[test]
fn one_member_below_the_floor_blocks_and_below_the_advice_warns() {
    let from = |oldest| verdicts(&cluster(&["3.5.33", oldest, "3.5.33"]), &["3.6.14"], Way::Rolling);
    assert_eq!(from("3.5.24"), [(Guard::PatchFloor, Severity::Blocker)]);
    assert_eq!(from("3.5.26"), [(Guard::PatchFloor, Severity::Warning)]);
    assert_eq!(from("3.5.32"), []);
}

#[test]
fn the_floor_also_holds_for_a_stop_on_the_way() {
    let found = verdicts(&cluster(&["3.5.33"; 3]), &["3.6.10", "3.7.4"], Way::Rolling);
    assert!(found.contains(&(Guard::PatchFloor, Severity::Blocker)), "{found:?}");
}

#[test]
fn a_release_that_loses_writes_is_no_target_by_either_way() {
    for way in [Way::Rolling, Way::Dump] {
        assert!(
            verdicts(&cluster(&["3.4.45"; 3]), &["3.5.2"], way)
                .contains(&(Guard::KnownBadRelease, Severity::Blocker))
        );
    }
}

#[test]
fn early_3_7_is_refused_right_after_3_5_whose_entries_it_cannot_replay() {
    assert_eq!(
        verdicts(&cluster(&["3.5.33"; 3]), &["3.6.14", "3.7.1"], Way::Rolling),
        [(Guard::V2Data, Severity::Blocker)]
    );
    assert_eq!(verdicts(&cluster(&["3.6.14"; 3]), &["3.7.1"], Way::Rolling), []);
}

#[test]
fn a_patch_release_needs_no_floor_in_either_direction() {
    let mut facts = cluster(&["3.5.24"; 3]);
    facts.auth_enabled = true;
    assert_eq!(verdicts(&facts, &["3.5.33"], Way::Rolling), []);
    assert_eq!(verdicts(&facts, &["3.5.23"], Way::Rolling), []);
}
