//! What network stores say when they cannot go on.

use etcdplus_storage::{Error, Store};
use etcdplus_tests::Pki;
use etcdplus_tests::stores::HttpFault::{CutRequest, Refuse};
use etcdplus_tests::stores::{ALWAYS, Backend, PART_SIZE, Step, TestStore};

use crate::{assert_fails, assert_holds, noise, read, text, upload};

type Call = fn(&dyn Store) -> Result<(), String>;

/// Each call, with the request that it depends on.
const CALLS: [(Step, Call); 4] = [
    (Step::Put, |store| store.create("x", b"content").map_err(text)),
    (Step::Get, |store| read(store, "x").map(drop)),
    (Step::List, |store| store.list("").map(drop).map_err(text)),
    (Step::Delete, |store| store.delete("x").map_err(text)),
];

/// Checks that every call fails with `words`, and that no message holds `secret`.
#[track_caller]
pub(crate) fn assert_all_fail(fixture: &TestStore, words: &[&str], secret: &str) {
    let store = fixture.open_with(|options| options.retries = 0);
    for (_, call) in CALLS {
        let message = assert_fails(call(&*store), words);
        assert!(message.contains(&fixture.url()) && !message.contains(secret), "{message}");
    }
}

pub(crate) fn secret_variable(backend: Backend) -> &'static str {
    match backend {
        Backend::S3 | Backend::Minio | Backend::Garage => "AWS_SECRET_ACCESS_KEY",
        Backend::Azure => "AZURE_STORAGE_KEY",
        Backend::Gcs => "GOOGLE_BEARER_TOKEN",
        Backend::Directory => panic!("a directory has no credentials"),
    }
}

pub(crate) fn a_refusal_is_not_repeated_and_an_outage_only_as_often_as_asked(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open_with(|options| options.retries = 1);
    let faults: [(_, _, &[&str]); 5] = [
        (Refuse(403, "AccessDenied"), 1, &["403 AccessDenied: Refused in a test", "check the credentials"]),
        (Refuse(400, "InvalidArgument"), 1, &["400 InvalidArgument"]),
        (Refuse(429, "TooManyRequests"), 2, &["429", "gave up at attempt 2"]),
        (Refuse(502, ""), 2, &["502", "gave up at attempt 2"]),
        (CutRequest, 2, &["check the endpoint and the network", "gave up at attempt 2"]),
    ];
    for (step, call) in CALLS {
        for (fault, attempts, words) in faults {
            proxy.heal();
            proxy.fail(step, ALWAYS, fault);
            assert_fails(call(store), words);
            assert_eq!(proxy.strikes(), attempts, "{fault:?} of {step:?}");
        }
    }
    // Only a write can find its name taken, and only a provider's own answer says so.
    proxy.heal();
    proxy.fail(Step::Put, 1, Refuse(409, "BlobImmutableDueToPolicy"));
    assert!(matches!(store.create("y", b""), Err(Error::Failed { .. })));
}

pub(crate) fn a_missing_bucket_is_not_taken_for_an_empty_store(backend: Backend) {
    let mut fixture = backend.store();
    fixture.bucket = "no-such-bucket".to_owned();
    let store = &*fixture.open();
    let words = ["no-such-bucket", "check the bucket's name"];
    assert_fails(store.list(""), &words);
    assert_fails(read(store, "x"), &words);
    // SeaweedFS makes a bucket for an administrator who writes to it.
    if backend != Backend::S3 {
        assert_fails(store.create("x", b""), &words);
        assert_fails(upload(store, "x", &noise(PART_SIZE + 1)), &words[1..]);
    }
}

pub(crate) fn wrong_credentials_are_named_and_not_shown(backend: Backend) {
    let wrong = "hunter22";
    assert_all_fail(
        &backend.store().with(secret_variable(backend), wrong),
        &["check the credentials"],
        wrong,
    );
}

pub(crate) fn a_private_authority_is_trusted_only_when_given(backend: Backend) {
    let (fixture, pki) = (backend.store(), Pki::generate());
    let (proxy, secure) = fixture.proxied_with_tls(&pki.server("store"));
    assert_fails(secure.open().list(""), &["certificate", "--store-cacert"]);
    let stranger = Pki::generate();
    assert_fails(
        secure.open_with(|options| options.ca_file = Some(stranger.ca())).list(""),
        &["certificate"],
    );
    assert!(proxy.requests(Step::List).is_empty());

    let store = &*secure.open_with(|options| options.ca_file = Some(pki.ca()));
    store.create("x", b"content").unwrap();
    assert_holds(store, "x", b"content");

    let (_proxy, misnamed) = fixture.proxied_with_tls(&pki.server_for("store", &["elsewhere.invalid"]));
    let misnamed = misnamed.open_with(|options| options.ca_file = Some(pki.ca()));
    assert_fails(misnamed.list(""), &["certificate", "endpoint's name"]);
}
