//! What an operator has tagged so that Gardener does not restore it.

use std::fs;

use etcdplus_tests::stores::HttpFault::Refuse;
use etcdplus_tests::stores::{ALWAYS, Backend, Step, TestStore};
use etcdplus_tests::{Command, checkout};

use crate::commands::command;

const TAG: &str = "x-etcd-snapshot-exclude";
const FULL: &str = "v2/Full-00000000-00000017-1798219065.gz";
const NEWER_FULL: &str = "v2/Full-00000000-00000017-1798219099.gz";
const LAST_DELTA: &str = "v2/Incr-00000050-00000064-1798219068.gz";

fn gardeners_store(backend: Backend) -> TestStore {
    let (source, sample) = (backend.store(), checkout("tests/fixtures/gardener/gzip/store"));
    let store = source.open();
    for entry in fs::read_dir(sample.join("v2")).unwrap().map(Result::unwrap) {
        store
            .create(&format!("v2/{}", entry.file_name().display()), &fs::read(entry.path()).unwrap())
            .unwrap();
    }
    store.create(NEWER_FULL, &fs::read(sample.join(FULL)).unwrap()).unwrap();
    source
}

fn import(source: &TestStore, into: &TestStore) -> Command {
    command(source, "backup import -w json").flag("--from", source.url()).flag("--store", into.url())
}

#[test]
fn tagged_fulls_and_deltas_are_skipped_on_every_provider() {
    for backend in [Backend::S3, Backend::Azure, Backend::Gcs] {
        let (source, into) = (gardeners_store(backend), Backend::Directory.store());
        source.tag(NEWER_FULL, TAG, "true");
        source.tag(LAST_DELTA, TAG, "true");
        source.tag(FULL, TAG, "false");
        let imported = import(&source, &into).run().ok().json();
        let skipped = Vec::from_iter(imported["skipped"].as_object().unwrap().keys());
        assert_eq!(skipped, [NEWER_FULL, LAST_DELTA], "{backend:?}");
        assert_eq!(imported["backups"].as_array().unwrap().len(), 1);
        assert_eq!(imported["backups"][0]["added_revisions"], 49 - 17);

        source.tag(FULL, TAG, "true");
        import(&source, &into).run().exits(3).mentions("backup delete");
    }
}

#[test]
fn tags_that_may_not_be_read_stop_the_import_and_a_service_without_tags_does_not() {
    let (source, into) = (gardeners_store(Backend::S3), Backend::Directory.store());
    let (proxy, proxied) = source.proxied();
    proxy.fail_if(|request| request.query("tagging").is_some(), ALWAYS, Refuse(403, "AccessDenied"));
    import(&proxied, &into).run().exits(1).mentions("s3:GetObjectTagging");
    assert!(proxy.requests(Step::Get).iter().all(|request| request.query("tagging").is_some()));
    proxy.heal();
    proxy.fail_if(|request| request.query("tagging").is_some(), ALWAYS, Refuse(501, "NotImplemented"));
    import(&proxied, &into).run().ok();
}
