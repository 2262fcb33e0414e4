//! The product itself, between a real etcd and each store.

use std::time::Duration;

use etcdplus_tests::stores::HttpFault::{CutReply, CutRequest, LoseReply, Refuse, StallReply, StallRequest};
use etcdplus_tests::stores::{ALWAYS, Backend, PART_SIZE, Request, Step, TestStore};
use etcdplus_tests::{Cluster, Command, Etcd, Setup, State, product, workload};

use crate::errors::secret_variable;
use crate::faults::BUSY;
use crate::{NOTHING, noise};

const ETCD: Etcd = Etcd::V3_6;
/// The default deadlines are too short for a crowded machine.
pub(crate) const CREATE: &str = "backup create -w json --dial-timeout 60s --command-timeout 60s";

pub(crate) fn command(store: &TestStore, words: &str) -> Command {
    product().envs(store.variables()).words(words)
}

pub(crate) fn create(store: &TestStore, cluster: &Cluster) -> Command {
    command(store, CREATE).args(cluster.access().flags())
}

#[track_caller]
pub(crate) fn id_from(create: Command) -> String {
    create.run().ok().json()["id"].as_str().unwrap().to_owned()
}

#[track_caller]
pub(crate) fn listed(store: &TestStore) -> Vec<String> {
    let list = command(store, "backup list -w json").run().ok().json();
    list.as_array().unwrap().iter().map(|backup| backup["id"].as_str().unwrap().to_owned()).collect()
}

/// Its backups are two parts long.
pub(crate) fn large_cluster() -> Cluster {
    let cluster = Setup::members(1).start(ETCD);
    let client = cluster.client();
    workload::seed(&client);
    for (index, value) in noise(PART_SIZE).chunks(1 << 20).enumerate() {
        client.put(format!("/noise/{index}"), value);
    }
    cluster
}

/// Destroys the cluster, and lets etcd judge what `restore` brings back.
#[track_caller]
fn assert_restores(restore: Command, cluster: &mut Cluster) {
    let before = State::of(&cluster.client());
    cluster.destroy_all();
    restore.args(cluster.restore_flags(0)).run().ok();
    cluster.start_all(ETCD);
    State::of(&cluster.client()).assert_equals(&before);
}

pub(crate) fn a_backup_is_listed_verified_and_restored_straight_from_the_store(backend: Backend) {
    let (store, mut cluster) = (backend.store(), large_cluster());
    let first = id_from(create(&store, &cluster).arg("--pin"));
    cluster.client().put("/later", "value");
    let second = id_from(create(&store, &cluster));
    assert_eq!(listed(&store), [first.as_str(), &second]);
    command(&store, "backup verify --all").run().ok();

    command(&store, "backup delete --yes").arg(&first).run().exits(3);
    command(&store, "backup unpin").arg(&first).run().ok();
    command(&store, "backup delete --yes").arg(&first).run().ok();
    assert_eq!(listed(&store), [second]);
    assert!(crate::keys(&*store.open(), "").iter().all(|key| !key.contains(&first)));
    assert_restores(command(&store, "restore latest"), &mut cluster);
}

pub(crate) fn a_backup_and_its_restore_ride_out_faults_in_both_directions(backend: Backend) {
    let (store, mut cluster) = (backend.store(), large_cluster());
    let (proxy, proxied) = store.proxied();
    let upward = [
        (Step::List, BUSY),
        (Step::Part, CutRequest),
        (Step::Part, BUSY),
        (Step::Complete, LoseReply),
        (Step::Get, CutReply(10)),
        (Step::Put, StallRequest),
        (Step::Put, LoseReply),
    ];
    upward.iter().for_each(|&(step, fault)| proxy.fail(step, 1, fault));
    let id = id_from(create(&proxied, &cluster).arg("--store-timeout=2s"));
    assert_eq!(proxy.strikes(), upward.len());
    assert_eq!(listed(&store), [id]);

    proxy.heal();
    let downward = [BUSY, CutReply(1 << 20), StallReply(1 << 20), CutRequest, CutReply(1 << 20)];
    downward.iter().for_each(|&fault| proxy.fail_if(reads_data, 1, fault));
    assert_restores(command(&proxied, "restore latest --store-timeout=2s"), &mut cluster);
    assert_eq!(proxy.strikes(), downward.len());

    // A network that stays broken is no damage to the backup, and leaves nothing that could boot.
    proxy.fail_if(reads_data, 1, CutReply(1 << 20));
    proxy.fail_if(reads_data, ALWAYS, BUSY);
    cluster.destroy_all();
    let restore = command(&proxied, "restore latest --store-retries=1").args(cluster.restore_flags(0));
    restore.run().exits(1).mentions("503");
    assert!(!cluster.members[0].db_path().exists());
    proxy.heal();
    proxy.fail_if(reads_data, ALWAYS, CutReply(1 << 20));
    command(&proxied, "backup verify latest --store-retries=0").run().exits(1);
}

pub(crate) fn a_failed_or_killed_backup_is_not_listed_and_harms_no_other(backend: Backend) {
    let (store, mut cluster) = (backend.store(), large_cluster());
    let (proxy, proxied) = store.proxied();
    let earlier = [id_from(create(&store, &cluster))];

    for (step, fault) in [
        (Step::Part, CutRequest),
        (Step::Complete, BUSY),
        (Step::Get, CutReply(10)),
        (Step::Put, Refuse(507, "InsufficientStorage")),
    ] {
        proxy.heal();
        proxy.fail(step, ALWAYS, fault);
        create(&proxied, &cluster).arg("--store-retries=0").run().exits(1).mentions(&store.url());
        assert_eq!(listed(&store), earlier, "{fault:?} of {step:?}");
    }
    assert_eq!(store.unfinished_uploads().unwrap_or_default(), NOTHING);

    for step in [Step::Part, Step::Complete, Step::Put] {
        proxy.heal();
        proxy.fail(step, 1, StallRequest);
        let mut backup = create(&proxied, &cluster).spawn();
        proxy.wait_for_fault();
        backup.kill();
        assert_eq!(listed(&store), earlier, "killed in {step:?}");
    }
    assert!(store.unfinished_uploads().is_none_or(|uploads| uploads.len() == 2));
    if backend == Backend::S3 {
        // The first may have no part yet, and then SeaweedFS gives it no age.
        assert_ne!(store.open().sweep(Duration::ZERO, &|_| true).unwrap(), 0);
    }

    // With only the manifest's reply lost, the job cannot know, and the backup is whole.
    proxy.heal();
    proxy.fail(Step::Put, ALWAYS, LoseReply);
    create(&proxied, &cluster).arg("--store-retries=0").run().exits(1);
    assert_eq!(listed(&store).len(), 2);
    command(&store, "backup verify --all").run().ok();
    assert_restores(command(&store, "restore").arg(&earlier[0]), &mut cluster);
}

/// A secret that came from a file often ends with a newline.
pub(crate) fn stray_characters_in_credentials_cause_no_crash(backend: Backend) {
    let store = backend.store();
    let names = match backend {
        Backend::S3 | Backend::Minio | Backend::Garage => vec!["AWS_ACCESS_KEY_ID", secret_variable(backend)],
        Backend::Azure => vec!["AZURE_STORAGE_ACCOUNT", secret_variable(backend)],
        _ => vec![secret_variable(backend)],
    };
    for name in names {
        let value = &store.variables()[name];
        assert_eq!(listed(&store.with(name, &format!("{value}\n"))), NOTHING);
        let broken = store.with(name, &format!("{value}\nhunter2"));
        command(&broken, "backup list --store-retries=0")
            .run()
            .exits(2)
            .mentions(name)
            .never_mentions("hunter2");
    }
}

fn reads_data(request: &Request) -> bool {
    request.step() == Step::Get && request.path().contains("/data/")
}
