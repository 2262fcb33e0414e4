//! What a seed chooses: two faults, and a history in which both can happen.

use etcdplus_tests::Etcd;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::faults::{Fault, Field, File, OF_A_DISK, OF_THE_STORE, Origin};

/// Shares no factor with the number of faults, so that seeds in a row take each in turn.
const STRIDE: usize = 13;

#[derive(Clone, Copy, Debug)]
pub(super) struct Blow {
    pub(super) fault: Fault,
    pub(super) member: usize,
    /// Whose files it gets, if the fault needs a peer.
    pub(super) peer: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Auth {
    Never,
    On,
    OnAndOffAgain,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) members: usize,
    pub(super) etcd: Etcd,
    pub(super) snapshots_often: bool,
    pub(super) auth: Auth,
    pub(super) restores: bool,
    pub(super) compacts_early: bool,
    pub(super) backs_up_early: bool,
    pub(super) backs_up_late: bool,
    pub(super) last_leader: usize,
    pub(super) follower_lags: bool,
    pub(super) compacts_late: bool,
    pub(super) backs_up_at_the_end: bool,
    pub(super) removes_store: bool,
    pub(super) ends_gracefully: bool,
    pub(super) blows: Vec<Blow>,
    pub(super) reboots: bool,
}

impl Plan {
    pub(super) fn with_a_pair(seed: u64, random: &mut SmallRng) -> Self {
        let first = OF_A_DISK[seed as usize % OF_A_DISK.len() * STRIDE % OF_A_DISK.len()];
        let sizes = [1, 1, 3, 3, 3, 3, 3, 3, 3, 5];
        let members = *sizes[if first.needs_a_peer() { 2 } else { 0 }..].choose(random).unwrap();
        let goes_with_first = |second: &Fault| match members {
            1 => !second.needs_a_peer() && second.file().is_some_and(|file| Some(file) != first.file()),
            // Two equal wrong fields would be a true majority, and two swaps need four disks.
            _ => *second != first || !matches!(first, Fault::Wrong(_) | Fault::Swapped),
        };
        let hits_the_store = match members {
            1 => first.file().is_none() || random.random_bool(0.3),
            _ => random.random_bool(0.15),
        };
        let seconds = match hits_the_store {
            true => OF_THE_STORE.to_vec(),
            false => OF_A_DISK.into_iter().filter(goes_with_first).collect(),
        };
        Self::around(&[first, *seconds.choose(random).unwrap()], members, random)
    }

    /// One damaged or older file on one of three disks, all of which had every write.
    pub(super) fn with_one_bad_file(random: &mut SmallRng) -> Self {
        let is_bad_file =
            |fault: &Fault| matches!(fault, Fault::Damaged(..) | Fault::FileFrom(_, Origin::Older));
        let faults: Vec<Fault> = OF_A_DISK.into_iter().filter(is_bad_file).collect();
        let fault = *faults.choose(random).unwrap();
        Self { follower_lags: false, reboots: false, ..Self::around(&[fault], 3, random) }
    }

    fn around(faults: &[Fault], members: usize, random: &mut SmallRng) -> Self {
        let mut order = Vec::from_iter(0..members);
        order.shuffle(random);
        let blow = |(nth, &fault): (usize, &Fault)| Blow {
            fault,
            member: order[nth % members],
            peer: order[2 % members],
        };
        let hits_the_store = faults.iter().any(|fault| fault.is_of_the_store());
        let auths = [Auth::Never, Auth::Never, Auth::Never, Auth::On, Auth::On, Auth::OnAndOffAgain];
        let needs_auth = faults.contains(&Fault::Wrong(Field::AuthEnabled));
        Self {
            members,
            etcd: *Etcd::SUPPORTED.choose(random).unwrap(),
            snapshots_often: random.random_bool(0.4) || faults.iter().any(|it| it.file() == Some(File::Snap)),
            auth: *auths[if needs_auth { 3 } else { 0 }..].choose(random).unwrap(),
            restores: random.random_bool(0.3)
                || faults.iter().any(|it| it.origin() == Some(Origin::BeforeRestore)),
            compacts_early: random.random_bool(0.3) || faults.contains(&Fault::Wrong(Field::CompactionMark)),
            backs_up_early: random.random_bool(0.3),
            backs_up_late: random.random_bool(0.3) || hits_the_store,
            follower_lags: random.random_bool(0.25) && members > 1,
            compacts_late: random.random_bool(0.2),
            backs_up_at_the_end: random.random_bool(0.1),
            removes_store: random.random_bool(0.3) && !hits_the_store,
            ends_gracefully: random.random_bool(0.4),
            blows: faults.iter().enumerate().map(blow).collect(),
            reboots: random.random_bool(1.0 / 3.0),
            last_leader: random.random_range(0..members),
        }
    }
}
