//! Data to back up.

use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::Client;

/// In seconds: no test lasts that long.
pub const LONG_TTL: i64 = 36_000;

/// Writes a little of everything that a rebuild could get wrong. Returns the last revision.
///
/// The keys are under `/seed/`, but for binary ones at both ends of the key space.
#[track_caller]
pub fn seed(client: &Client) -> i64 {
    early_history(client);
    late_history(client)
}

/// [`seed`] with a compaction half-way, so that there is history on both sides of it.
#[track_caller]
pub fn seed_with_compaction(client: &Client) -> i64 {
    client.compact(early_history(client));
    late_history(client)
}

#[track_caller]
fn early_history(client: &Client) -> i64 {
    for version in 1..=4 {
        client.put("/seed/overwritten", format!("early {version}"));
    }
    for prefix in ["plain", "range"] {
        let puts = (0..100).map(|n| TxnOp::put(format!("/seed/{prefix}/{n:03}"), format!("value {n}"), None));
        client.txn(Txn::new().and_then(Vec::from_iter(puts)));
    }
    client.put("/seed/recreated", "first life");
    client.delete("/seed/recreated");
    client.delete_prefix("/seed/range/00");
    client.put("/seed/empty", "");
    client.put("/seed/ключ 鍵", "line one\nline two\n");
    client.put([0], "the lowest key");
    client.put([0xff, 0xff, 0, 0x80], Vec::from_iter(0..=255));

    let shared = client.grant_lease(LONG_TTL);
    client.put_leased("/seed/leased/a", "a", shared);
    client.put_leased("/seed/leased/b", "b", shared);
    client.put_leased("/seed/leased/detached", "leased at first", shared);
    client.put_leased("/seed/leased/moved", "on the first lease", shared)
}

#[track_caller]
fn late_history(client: &Client) -> i64 {
    client.put("/seed/overwritten", "late");
    client.put("/seed/recreated", "second life");
    client.delete("/seed/plain/050");
    client.delete_prefix("/seed/range/05");
    let mut large = vec![0u8; 600_000];
    SmallRng::seed_from_u64(1).fill(&mut large[..]);
    client.put("/seed/large", large);
    let swap = [TxnOp::put("/seed/plain/001", "swapped", None), TxnOp::delete("/seed/plain/002", None)];
    client.txn(Txn::new().when([Compare::version("/seed/plain/001", CompareOp::Greater, 0)]).and_then(swap));

    let revoked = client.grant_lease(LONG_TTL);
    client.put_leased("/seed/leased/revoked", "gone with its lease", revoked);
    client.revoke_lease(revoked);
    let _without_keys = client.grant_lease(LONG_TTL + 1);
    client.put_leased("/seed/leased/moved", "on the second lease", client.grant_lease(LONG_TTL + 2));
    client.put("/seed/leased/detached", "no longer leased");

    // The newest record is a tombstone, so the revision cannot be told from the live keys.
    client.put("/seed/deleted", "briefly");
    client.delete("/seed/deleted")
}

/// Adds `megabytes` of new values like a Kubernetes cluster's, under `/bulk/`: about 3 KB each,
/// which compress well. Returns how many.
#[track_caller]
pub fn load(client: &Client, megabytes: usize) -> usize {
    load_with(client, megabytes, pod)
}

/// As [`load`], with values that `make` makes from a namespace and a name.
#[track_caller]
pub fn load_with(client: &Client, megabytes: usize, make: fn(&str, &str, &mut SmallRng) -> String) -> usize {
    // etcd allows 128 operations in a transaction.
    const BATCH: usize = 100;
    let run = client.revision();
    let mut random = SmallRng::seed_from_u64(run as u64);
    let (mut count, mut bytes) = (0, 0);
    while bytes < megabytes * 1_000_000 {
        let puts = (count..count + BATCH).map(|n| {
            let (namespace, name) = (format!("team-{}", n % 50), format!("web-{run}-{n}"));
            let value = make(&namespace, &name, &mut random);
            bytes += value.len();
            TxnOp::put(format!("/bulk/pods/{namespace}/{name}"), value, None)
        });
        client.txn(Txn::new().and_then(Vec::from_iter(puts)));
        count += BATCH;
    }
    count
}

/// One such value.
pub fn pod(namespace: &str, name: &str, random: &mut SmallRng) -> String {
    let mut id = || format!("{:032x}", random.random::<u128>());
    let mut pod = format!(
        r#"{{"kind":"Pod","apiVersion":"v1","metadata":{{"name":"{name}","namespace":"{namespace}","uid":"{}"}},"containers":["#,
        id()
    );
    for container in ["app", "proxy", "logs", "metrics", "init"] {
        pod += &format!(
            r#"{{"name":"{container}","imageID":"registry.example/{container}@sha256:{}{}","containerID":"containerd://{}{}","#,
            id(),
            id(),
            id(),
            id()
        );
        pod += concat!(
            r#""resources":{"limits":{"cpu":"500m","memory":"512Mi"},"requests":{"cpu":"100m","memory":"128Mi"}},"#,
            r#""volumeMounts":[{"name":"kube-api-access","readOnly":true,"mountPath":"/var/run/secrets/kubernetes.io"}],"#,
            r#""terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File","#,
            r#""imagePullPolicy":"IfNotPresent","ready":true,"restartCount":0},"#,
        );
    }
    pod.pop();
    pod + "]}"
}

/// A value of 1.5 to 4.5 KB whose fields come in any order, and a third of which hold a random ID. It compresses less well.
pub fn scattered(_: &str, _: &str, random: &mut SmallRng) -> String {
    const WORDS: [&str; 12] = [
        "metadata",
        "labels",
        "annotations",
        "containers",
        "resources",
        "volumeMounts",
        "status",
        "conditions",
        "lastTransitionTime",
        "imagePullPolicy",
        "ownerReferences",
        "managedFields",
    ];
    let (len, mut value) = (random.random_range(1500..4500), String::new());
    while value.len() < len {
        let [outer, inner, word] = [(); 3].map(|()| WORDS[random.random_range(0..WORDS.len())]);
        let content = if random.random_bool(0.35) {
            format!("{:016x}", random.random::<u64>())
        } else {
            word.to_owned()
        };
        value += &format!(r#""f:{outer}":{{"k:{inner}":"{content}"}},"#);
    }
    value.truncate(len);
    value
}
