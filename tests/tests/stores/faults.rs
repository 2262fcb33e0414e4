//! Network stores behind a proxy that spoils requests.

use std::io::{Read, Write};
use std::time::Duration;

use etcdplus_storage::Error;
use etcdplus_tests::stores::HttpFault::{
    Answer, CutReply, CutRequest, LoseReply, Refuse, StallReply, StallRequest,
};
use etcdplus_tests::stores::{ALWAYS, Backend, HttpFault, PART_SIZE, Request, Step, TestStore};

use crate::{NOTHING, THREE_PARTS, assert_fails, assert_holds, keys, noise, read, read_range, upload};

pub(crate) const BUSY: HttpFault = Refuse(503, "SlowDown");

pub(crate) fn every_request_is_repeated_after_a_cut_an_error_or_a_lost_reply(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let (store, content) = (&*proxied.open(), noise(THREE_PARTS));
    let mut steps = vec![Step::Put, Step::Part, Step::Complete, Step::Get, Step::List, Step::Delete];
    steps.extend((backend != Backend::Azure).then_some(Step::Begin));

    for (index, fault) in [CutRequest, Refuse(500, "InternalError"), LoseReply].into_iter().enumerate() {
        proxy.heal();
        steps.iter().for_each(|&step| proxy.fail(step, 1, fault));
        let [large, small] = ["large", "small"].map(|name| format!("{index}/{name}"));
        upload(store, &large, &content).unwrap();
        store.create(&small, b"manifest").unwrap();
        assert_holds(store, &large, &content);
        assert_holds(store, &small, b"manifest");
        store.delete(&small).unwrap();
        assert_eq!(keys(store, &index.to_string()), [large]);
        assert_eq!(proxy.strikes(), steps.len(), "{fault:?}");
    }
}

pub(crate) fn stalled_requests_and_replies_are_given_up_and_repeated(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open_with(|options| options.timeout = Duration::from_secs(1));
    let content = noise(100_000);
    proxy.fail(Step::Put, 1, StallRequest);
    proxy.fail(Step::Get, 1, StallReply(40_000));
    proxy.fail(Step::List, 1, StallReply(20));
    upload(store, "x", &content).unwrap();
    assert_holds(store, "x", &content);
    assert_eq!(keys(store, ""), ["x"]);
    assert_eq!(proxy.strikes(), 3);

    proxy.fail(Step::Part, ALWAYS, StallRequest);
    let impatient = proxied.open_with(|options| {
        (options.timeout, options.retries) = (Duration::from_millis(500), 0);
    });
    assert_fails(upload(&*impatient, "y", &noise(PART_SIZE + 1)), &["stalled", "--store-timeout"]);
    assert_eq!(keys(store, ""), ["x"]);
}

pub(crate) fn a_download_resumes_more_often_than_a_request_is_repeated(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let (store, content) = (&*proxied.open_with(|options| options.retries = 2), noise(500_000));
    store.create("x", &content).unwrap();
    proxy.fail(Step::Get, ALWAYS, CutReply(100_000));
    assert_holds(store, "x", &content);
    assert!(proxy.requests(Step::Get).len() >= 5);
    assert!(read_range(store, "x", 7, Some(250_000)).unwrap() == content[7..250_007]);
}

pub(crate) fn a_download_that_cannot_resume_fails_and_does_not_end_early(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open_with(|options| options.retries = 1);
    store.create("x", &noise(100_000)).unwrap();
    for fault in [CutReply(0), BUSY, Refuse(404, "NoSuchKey"), Answer("a sign-in page")] {
        proxy.heal();
        proxy.fail(Step::Get, 1, CutReply(50_000));
        proxy.fail(Step::Get, ALWAYS, fault);
        assert_fails(read(store, "x"), &[&format!("{}/x", fixture.url())]);
    }
}

pub(crate) fn a_download_never_joins_two_versions_of_an_object(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let (store, direct) = (proxied.open(), fixture.open());
    direct.create("x", &[1; 1000]).unwrap();
    proxy.fail(Step::Get, 1, CutReply(500));
    let mut download = store.read("x", 0, None).unwrap();
    direct.delete("x").unwrap();
    direct.create("x", &[2; 1000]).unwrap();
    assert_fails(download.read_to_end(&mut Vec::new()), &["replaced during the download"]);
}

pub(crate) fn an_upload_that_lost_a_part_cannot_be_committed(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open_with(|options| options.retries = 0);
    proxy.fail(Step::Part, 1, BUSY);
    let (mut careless, part) = (store.upload("x").unwrap(), noise(PART_SIZE));
    let failure = (0..10).find_map(|_| careless.write_all(&part).err());
    assert_fails(failure.map_or(Ok(()), Err), &["503 SlowDown"]);
    assert_fails(careless.write_all(b"more"), &["503 SlowDown"]);
    assert_fails(careless.commit(), &["503 SlowDown"]);

    // A short upload learns of it only in the commit.
    proxy.fail_if(|request| request.step() == Step::Part && request.path().ends_with("/y"), 1, BUSY);
    assert_fails(upload(store, "y", &noise(PART_SIZE + 1)), &["503 SlowDown"]);
    assert_eq!(keys(store, ""), NOTHING);
    assert_eq!(fixture.unfinished_uploads().unwrap_or_default(), NOTHING);
}

pub(crate) fn a_failed_completion_is_no_success(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let (store, content) = (&*proxied.open_with(|options| options.retries = 1), noise(PART_SIZE + 1));
    // S3 sends its status before it joins the parts, and so may fail with a 200.
    for fault in [BUSY, Answer("<Error><Code>InternalError</Code></Error>"), Answer("")] {
        proxy.heal();
        proxy.fail(Step::Complete, ALWAYS, fault);
        assert_fails(upload(store, "x", &content), &["cannot write"]);
        assert_eq!(keys(store, ""), NOTHING);
        assert_eq!(fixture.unfinished_uploads().unwrap_or_default(), NOTHING);
    }
    proxy.fail(Step::Put, ALWAYS, Answer("<html>Please sign in</html>"));
    assert_fails(store.create("x", b"manifest"), &["cannot write"]);
}

pub(crate) fn a_repeated_create_does_not_claim_another_writers_object(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open();
    store.create("x", b"theirs").unwrap();
    for ours in ["ours!!", "their", "theirs and more", ""] {
        proxy.fail(if store.creates_atomically() { Step::Put } else { Step::Head }, 1, LoseReply);
        assert!(matches!(store.create("x", ours.as_bytes()), Err(Error::AlreadyExists(_))), "{ours}");
    }
    assert_holds(store, "x", b"theirs");

    proxy.fail(Step::Put, 1, LoseReply);
    store.create("pin", b"").unwrap();
    assert_eq!(proxy.strikes(), 5);
}

pub(crate) fn a_listing_that_is_cut_or_is_no_listing_is_an_error(backend: Backend) {
    let fixture = backend.store();
    let (proxy, proxied) = fixture.proxied();
    let store = &*proxied.open_with(|options| options.retries = 0);
    store.create("x", b"").unwrap();
    for fault in [
        CutReply(100),
        Refuse(404, ""),
        Answer(""),
        Answer("<html><body>Please sign in</body></html>"),
        Answer("<Error><Code>InternalError</Code></Error>"),
        Answer("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
        Answer("<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>site/etcd/x</Key>"),
    ] {
        proxy.fail(Step::List, 1, fault);
        assert!(store.list("").is_err(), "{fault:?} passed for a listing");
    }
}

/// `folder` must hold more objects than fit on a page.
pub(crate) fn assert_a_lost_page_fails_the_listing(fixture: &TestStore, folder: &str) {
    let (proxy, proxied) = fixture.proxied();
    let is_later_page =
        |request: &Request| request.query("continuation-token").or(request.query("marker")).is_some();
    proxy.fail_if(is_later_page, ALWAYS, BUSY);
    assert_fails(proxied.open_with(|options| options.retries = 0).list(folder), &["cannot list", "503"]);
}
