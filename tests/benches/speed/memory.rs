//! Peak memory and time, as databases grow and take odd shapes.

use etcd_client::{Txn, TxnOp};
use etcdplus_tests::Cluster;
use etcdplus_tests::stores::{Backend, TestStore};

use crate::data::{self, GB, MB};
use crate::measure::{Cost, LONG, verdict};

const LIMIT_KIB: u64 = 64 << 10;
const RESTORE: &str = "restore latest --name m0";

/// One database grows from nothing while a job follows it, so a replay writes all of it.
pub(crate) fn sizes() {
    let (cluster, changes) = (data::server(), Backend::Directory.store());
    let (client, job) = (cluster.client().with_deadline(LONG), data::follow(&changes, &cluster));
    let changes_in_s3 = Backend::S3.store();
    let mut highest = 0;
    for size in [100 * MB, GB, 8 * GB] {
        data::grow(&client, size, data::PODS, |revision| data::wait_until_stored(&changes, revision));
        data::warm(&cluster);
        client.compact(client.revision());
        data::assert_one_full_backup(&changes);
        println!(
            "{} MB, {} keys; the job that follows: {} MiB",
            size / MB,
            client.count("/"),
            job.peak_memory() >> 10
        );
        let copy = data::on(&changes_in_s3, "backup copy").flag("--store", changes.url());
        copy.flag("--to", changes_in_s3.url()).run().ok();
        for (backend, changes) in [(Backend::Directory, &changes), (Backend::S3, &changes_in_s3)] {
            let [create, restore, verify] = full_backup(&cluster, &backend.store());
            let replay = data::cost_of_restore(data::on(changes, RESTORE));
            println!("  {backend:?}: create {create}; restore {restore}; verify {verify}; replay {replay}");
            if backend == Backend::Directory {
                highest = highest.max(create.peak).max(restore.peak);
            }
        }
    }
    println!(
        "create and restore in a directory: {} MiB; the goal of 64 is {}",
        highest >> 10,
        verdict(highest <= LIMIT_KIB)
    );
}

pub(crate) fn shapes() {
    let report = |name: &str, cluster: &Cluster| {
        let client = cluster.client();
        client.compact(client.revision());
        let [create, restore, verify] = full_backup(cluster, &Backend::Directory.store());
        let following = data::follow(&Backend::Directory.store(), cluster).peak_memory();
        let status = client.status();
        println!(
            "{name}: {} MB, of which {} MB are in use",
            status.db_size() / MB,
            status.raft_used_db_size() / MB
        );
        println!("  create {create}; restore {restore}; verify {verify}; following {} MiB", following >> 10);
        [verify.peak, following]
    };

    let tiny = data::server();
    let [small, large] = [0..1, 1..2].map(|millions| {
        let client = tiny.client();
        for batch in millions.start * 10_000..millions.end * 10_000 {
            let puts = (0..100).map(|n| TxnOp::put(format!("/k/{batch}/{n}"), "v", None));
            client.txn(Txn::new().and_then(Vec::from_iter(puts)));
        }
        report(&format!("{} million tiny keys", millions.end), &tiny)
    });
    let per_key = |job: usize| large[job].saturating_sub(small[job]) * 1024 / 1_000_000;
    println!("bytes for each further key: verify {}, following {}", per_key(0), per_key(1));
    drop(tiny);

    let mostly_free = data::seeded(GB, data::PODS);
    let client = mostly_free.client();
    for team in 1..50 {
        client.delete_prefix(format!("/bulk/pods/team-{team}/"));
    }
    report("mostly free", &mostly_free);
}

/// The cost of creating, restoring and verifying one.
fn full_backup(cluster: &Cluster, store: &TestStore) -> [Cost; 3] {
    data::warm(cluster);
    [
        Cost::of(data::create(store, cluster)),
        data::cost_of_restore(data::on(store, RESTORE)),
        Cost::of(data::on(store, "backup verify latest")),
    ]
}
