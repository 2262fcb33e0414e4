//! Every fault that a disk or the store can have.

use Damage::{Cut, Empty, FlippedBit, Missing, ZeroedBlock};
use Fault::{Damaged, DiskFrom, FileFrom, NewestBackup, StoreFrom, Wrong};
use File::{Db, Snap, Wal};
use Origin::{BeforeRestore, Older, OtherCluster, OtherMember};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Damaged(File, Damage),
    FileFrom(File, Origin),
    /// The database stays well-formed.
    Wrong(Field),
    Wiped,
    /// As a failed start leaves a wiped disk.
    Blank,
    DiskFrom(Origin),
    Swapped,
    FoundedEmpty,
    FoundedByForce,
    StoreGone,
    StoreFrom(Origin),
    NewestBackup(Object, Damage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum File {
    Db,
    Wal,
    Snap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Object {
    Data,
    Manifest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Damage {
    Missing,
    Empty,
    Cut,
    ZeroedBlock,
    FlippedBit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Older,
    BeforeRestore,
    OtherMember,
    OtherCluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    KeyValue,
    KeyName,
    LeaseTtl,
    RoleRange,
    UserRole,
    PasswordHash,
    AuthEnabled,
    IndexUp,
    IndexDown,
    CompactionMark,
    ClusterVersion,
    PeerUrl,
}

pub(super) const OF_A_DISK: [Fault; 48] = [
    Damaged(Db, Missing),
    Damaged(Db, Empty),
    Damaged(Db, Cut),
    Damaged(Db, ZeroedBlock),
    Damaged(Db, FlippedBit),
    FileFrom(Db, Older),
    FileFrom(Db, BeforeRestore),
    FileFrom(Db, OtherMember),
    FileFrom(Db, OtherCluster),
    Damaged(Wal, Missing),
    Damaged(Wal, Empty),
    Damaged(Wal, Cut),
    Damaged(Wal, ZeroedBlock),
    Damaged(Wal, FlippedBit),
    FileFrom(Wal, Older),
    FileFrom(Wal, BeforeRestore),
    FileFrom(Wal, OtherMember),
    FileFrom(Wal, OtherCluster),
    Damaged(Snap, Missing),
    Damaged(Snap, Empty),
    Damaged(Snap, Cut),
    Damaged(Snap, ZeroedBlock),
    Damaged(Snap, FlippedBit),
    FileFrom(Snap, Older),
    FileFrom(Snap, BeforeRestore),
    FileFrom(Snap, OtherMember),
    FileFrom(Snap, OtherCluster),
    Wrong(Field::KeyValue),
    Wrong(Field::KeyName),
    Wrong(Field::LeaseTtl),
    Wrong(Field::RoleRange),
    Wrong(Field::UserRole),
    Wrong(Field::PasswordHash),
    Wrong(Field::AuthEnabled),
    Wrong(Field::IndexUp),
    Wrong(Field::IndexDown),
    Wrong(Field::CompactionMark),
    Wrong(Field::ClusterVersion),
    Wrong(Field::PeerUrl),
    Fault::Wiped,
    Fault::Blank,
    DiskFrom(Older),
    DiskFrom(BeforeRestore),
    DiskFrom(OtherMember),
    DiskFrom(OtherCluster),
    Fault::Swapped,
    Fault::FoundedEmpty,
    Fault::FoundedByForce,
];

pub(super) const OF_THE_STORE: [Fault; 9] = [
    Fault::StoreGone,
    StoreFrom(Older),
    StoreFrom(OtherCluster),
    NewestBackup(Object::Data, Missing),
    NewestBackup(Object::Data, Cut),
    NewestBackup(Object::Data, FlippedBit),
    NewestBackup(Object::Manifest, Missing),
    NewestBackup(Object::Manifest, Cut),
    NewestBackup(Object::Manifest, FlippedBit),
];

impl Fault {
    /// The one file of a disk that it concerns.
    pub(super) fn file(self) -> Option<File> {
        match self {
            Damaged(file, _) | FileFrom(file, _) => Some(file),
            Wrong(_) => Some(Db),
            _ => None,
        }
    }

    pub(super) fn origin(self) -> Option<Origin> {
        match self {
            FileFrom(_, origin) | DiskFrom(origin) | StoreFrom(origin) => Some(origin),
            _ => None,
        }
    }

    pub(super) fn needs_a_peer(self) -> bool {
        self == Self::Swapped || self.origin() == Some(OtherMember)
    }

    pub(super) fn is_of_the_store(self) -> bool {
        OF_THE_STORE.contains(&self)
    }
}
