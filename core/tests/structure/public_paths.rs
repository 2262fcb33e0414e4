//! The public Rust items of release 8e0113f. If one is moved, renamed or gains a field, this file no longer compiles.

#![expect(unused_imports)]

use std::sync::Arc;
use std::time::Duration;

use etcdplus_core::backup::{
    Backup, BackupId, ChainSummary, Changes, Copied, Copying, CreateOptions, Drill, Drills, DumpOf, Dumped,
    Etcd, Exported, Identities, Imported, Job, Label, Listing, Manifest, Moment, Monitor, Ping, Point,
    Policy, Proof, PrunePlan, Pruned, Range, Recipients, Repository, Routine, Saved, Schedule, Source,
    SourceName, Taken, Timeline, Verdict, Verification, create as create_backup, drill, dump, export, import,
    save_snapshot, snapshot_status, verify, verify_checksum,
};
use etcdplus_core::client::kubeadm::MANIFEST;
use etcdplus_core::client::{Agreement, ConnectOptions, Connector, Login, MemberStatus};
use etcdplus_core::cluster_file::ClusterFile;
use etcdplus_core::database::{Alarm, Counts, KvHash, Member, SnapshotStatus};
use etcdplus_core::datadir::{Aside, DataDir, Owner};
#[cfg(feature = "fuzz")]
use etcdplus_core::fuzz::{TARGETS, Target};
use etcdplus_core::host::{KEEPER_COMMAND, keep_sandbox, serve};
use etcdplus_core::keys::{
    Difference, DifferenceKind, History, Key, KeyEvent, KeyInfo, KeysRestored, Restoration, Selection, View,
    diff, diff_with_cluster, history,
};
use etcdplus_core::operation::{
    CheckReport, ClusterRestore, ClusterStatus, Discovered, Discovery, DowngradeMethod, HostsStatus,
    MemberReport, MemberRestore, MovedAside, Outcome, Prepared, Recovery, Restored, Site, Style,
    UpgradeMethod, UpgradeStanding, abandon, add_member, cancel_downgrade, check_endpoints, check_upgrade,
    clean, create, defrag, discover, downgrade, heal, hosts_status, recover, remove_member, replace_member,
    restore_cluster, restore_member, rollback, start, status, stop, upgrade,
};
use etcdplus_core::release::{Minor, Version};
use etcdplus_core::{
    Context, Error, ErrorKind, Finding, Guard, Id, Meter, Plan, Progress, Result, Severity, Stop,
};
use etcdplus_storage::{
    Environment, Error as StoreError, LockMode, Object, ObjectLock, Options, Result as StoreResult, Store,
    Upload, open,
};

struct Unseen;

impl Progress for Unseen {
    fn start(&self, _: &str, _: Option<u64>) -> Box<dyn Meter> {
        Box::new(Self)
    }
}

impl Meter for Unseen {
    fn advance(&self, _: u64) {}
}

#[test]
fn a_program_that_builds_a_site_as_a_literal_plans_an_operation_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cluster.toml");
    let member = "name = 'm0'\nclient-url = 'unix://c:1'\npeer-url = 'unix://p:1'\ndata-dir = 'm0'";
    std::fs::write(&path, format!("version = 1\n[[members]]\n{member}\nsupervisor = 'process'")).unwrap();
    let file = ClusterFile::read(&path).unwrap();
    let site = Site {
        context: Context {
            allowed: Vec::new(),
            temp_dir: dir.path().to_owned(),
            identities: Identities::default(),
            progress: Arc::new(Unseen),
            rate_limit: None,
            stop: Stop::default(),
        },
        connector: Connector::new(file.connect.clone()).unwrap(),
        file,
        repository: None,
        recipients: Recipients::default(),
        patience: Duration::from_secs(60),
    };
    assert_eq!(abandon(&site).unwrap().plan.summary, "No operation is unfinished");
    let Error { kind, message, state: _, next: _, findings: _ } = replace_member(&site, "m9").err().unwrap();
    assert_eq!((kind, message.contains("m9")), (ErrorKind::Usage, true));
}

fn _every_origin_of_a_dump(origin: DumpOf<'_>) {
    let (DumpOf::Source(_) | DumpOf::Live(_)) = origin;
}
