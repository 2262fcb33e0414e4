//! `s3://`, against Garage, which accepts the headers of features that it lacks.

use etcdplus_tests::stores::Backend;

use crate::commands::{command, create, large_cluster, listed};
use crate::{NOTHING, keys};

crate::conformance_suite!(Garage, ignore = "`make test-full` runs it");
crate::network_suite!(Garage, ignore = "`make test-full` runs it");

#[test]
#[ignore = "`make test-full` runs it"]
fn a_lock_or_a_kms_key_that_is_ignored_fails_the_backup_and_leaves_nothing() {
    let (store, cluster) = (Backend::Garage.store(), large_cluster());
    for (flag, words) in
        [("--s3-object-lock=compliance:1d", "no Object Lock"), ("--s3-kms-key=etcd", "encryption")]
    {
        for part_size in ["5MiB", "50MiB"] {
            create(&store, &cluster)
                .arg(flag)
                .flag("--store-part-size", part_size)
                .run()
                .exits(1)
                .mentions(words);
            assert_eq!(keys(&*store.open(), ""), NOTHING, "{flag} with parts of {part_size}");
            assert_eq!(store.unfinished_uploads().unwrap(), NOTHING);
        }
    }
}

#[test]
#[ignore = "`make test-full` runs it"]
fn one_of_several_copies_of_a_job_takes_the_backup() {
    let (store, cluster) = (Backend::Garage.store(), large_cluster());
    let run = command(&store, "backup run --schedule @yearly").args(cluster.access().flags());
    let mut jobs = [(); 3].map(|()| run.spawn());
    jobs.iter_mut().for_each(|job| drop(job.wait_for_line("the next backup is due")));
    assert_eq!(listed(&store).len(), 1);
    assert!(jobs.iter().any(|job| job.stderr().contains("ignores If-None-Match")));
    let told = create(&store, &cluster).arg("--s3-conditional-writes=false");
    told.run().ok().never_mentions("If-None-Match");
}
