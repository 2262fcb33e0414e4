//! `s3://`, against SeaweedFS.

use std::io::Write;
use std::time::{Duration, SystemTime};
use std::{fs, mem};

use etcdplus_storage::{Error, LockMode, ObjectLock};
use etcdplus_tests::stores::HttpFault::{Acknowledge, Answer, LoseReply, Refuse};
use etcdplus_tests::stores::{ALWAYS, Backend, PART_SIZE, PREFIX, Request, Seaweed, Step, TestStore};
use etcdplus_tests::{Etcd, Pki, Setup, wait_until};

use crate::commands::{command, create, id_from, large_cluster, listed};
use crate::{NOTHING, assert_fails, assert_holds, keys, noise};

crate::conformance_suite!(S3);
crate::network_suite!(S3);

/// Leaves what a killed writer would: an upload with one part.
fn abandon(fixture: &TestStore, key: &str) {
    let mut upload = fixture.open().upload(key).unwrap();
    upload.write_all(&vec![0; PART_SIZE + 1]).unwrap();
    mem::forget(upload);
    let (server, name) = (Seaweed::shared(), format!("{}/{key}", fixture.prefix));
    let uploads = server.call(|s3| s3.list_multipart_uploads().bucket(&fixture.bucket).send());
    let upload = uploads.uploads().iter().find(|upload| upload.key() == Some(&name)).unwrap();
    wait_until("the part has arrived", || {
        let id = upload.upload_id().unwrap();
        !server
            .call(|s3| s3.list_parts().bucket(&fixture.bucket).key(&name).upload_id(id).send())
            .parts()
            .is_empty()
    });
}

#[test]
fn sweep_aborts_only_old_uploads_of_its_own() {
    let fixture = Backend::S3.store();
    let store = &*fixture.open();
    store.create("data/whole", b"content").unwrap();
    abandon(&fixture, "data/killed");
    abandon(&fixture, "of-another-program");
    abandon(&fixture.at(&format!("{PREFIX}2")), "data/killed");
    let is_ours = |key: &str| key.starts_with("data/");

    assert_eq!(store.sweep(Duration::from_secs(3600), &is_ours).unwrap(), 0);
    assert_eq!(fixture.at("").open().sweep(Duration::ZERO, &is_ours).unwrap(), 0);
    assert_eq!(fixture.unfinished_uploads().unwrap().len(), 3);
    assert_eq!(store.sweep(Duration::ZERO, &is_ours).unwrap(), 1);
    let neighbours = format!("{PREFIX}2/data/killed");
    assert_eq!(
        fixture.unfinished_uploads().unwrap(),
        [&*format!("{PREFIX}/of-another-program"), &neighbours]
    );

    assert_eq!(store.sweep(Duration::ZERO, &|_| true).unwrap(), 1);
    assert_eq!(fixture.unfinished_uploads().unwrap(), [neighbours]);
    assert_holds(store, "data/whole", b"content");
}

#[test]
fn sweep_follows_pages_and_does_not_trust_the_server_to_filter_them() {
    let fixture = Backend::S3.store();
    let (proxy, proxied) = fixture.proxied();
    let first_page = "<ListMultipartUploadsResult>
        <IsTruncated>true</IsTruncated><NextKeyMarker>site/etcd/a</NextKeyMarker>
        <Upload><Key>other/x</Key><UploadId>1</UploadId><Initiated>2020-01-01T00:00:00Z</Initiated></Upload>
        </ListMultipartUploadsResult>";
    let last_page = "<ListMultipartUploadsResult><IsTruncated>false</IsTruncated>
        <Upload><Key>site/etcd/killed</Key><UploadId>2</UploadId><Initiated>2020-01-01T00:00:00Z</Initiated></Upload>
        </ListMultipartUploadsResult>";
    proxy.fail(Step::ListUploads, 1, Answer(first_page));
    proxy.fail(Step::ListUploads, 1, Answer(last_page));

    assert_eq!(proxied.open().sweep(Duration::ZERO, &|_| true).unwrap(), 1);
    assert_eq!(proxy.requests(Step::ListUploads)[1].query("key-marker").unwrap(), "site/etcd/a");
    let aborted = Vec::from_iter(proxy.requests(Step::Abort).iter().map(Request::path));
    assert_eq!(aborted, [format!("/{}/{PREFIX}/killed", fixture.bucket)]);
}

#[test]
fn an_upload_that_was_aborted_meanwhile_cannot_be_committed() {
    let fixture = Backend::S3.store();
    let store = &*fixture.open_with(|options| options.retries = 1);
    let mut upload = store.upload("x").unwrap();
    upload.write_all(&noise(PART_SIZE + 1)).unwrap();
    wait_until("the upload is swept", || store.sweep(Duration::ZERO, &|_| true).unwrap() == 1);
    assert_fails(upload.commit(), &["cannot write"]);
    assert_eq!(keys(store, ""), NOTHING);
}

#[test]
fn every_object_gets_the_kms_key_and_only_data_the_storage_class() {
    let (store, cluster) = (Backend::S3.store(), large_cluster());
    let (proxy, proxied) = store.proxied();
    // SeaweedFS has no KMS here, so it is never asked for one.
    proxy.fail_if(
        |request| matches!(request.step(), Step::Begin | Step::Put),
        ALWAYS,
        Refuse(400, "KMS.NotFoundException"),
    );
    create(&proxied, &cluster)
        .arg("--s3-kms-key=alias/etcd")
        .run()
        .exits(1)
        .mentions("KMS.NotFoundException");
    let with_key = proxied.open_with(|options| options.s3_kms_key = Some("alias/etcd".to_owned()));
    assert_fails(with_key.create("x", b""), &["KMS"]);
    assert_fails(crate::upload(&*with_key, "y", b"one part"), &["KMS"]);
    let writes = [proxy.requests(Step::Begin), proxy.requests(Step::Put)].concat();
    assert_eq!(writes.len(), 3);
    for request in writes {
        assert_eq!(request.header("x-amz-server-side-encryption"), Some("aws:kms"));
        assert_eq!(request.header("x-amz-server-side-encryption-aws-kms-key-id"), Some("alias/etcd"));
    }

    proxy.heal();
    let unconfirmed = "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>";
    proxy.fail(Step::Begin, 1, Answer(unconfirmed));
    proxy.fail(Step::Part, ALWAYS, Acknowledge);
    assert_fails(crate::upload(&*with_key, "y", &noise(PART_SIZE + 1)), &["did not confirm encryption"]);
    assert_eq!((proxy.requests(Step::Abort).len(), proxy.requests(Step::Complete).len()), (1, 0));

    proxy.heal();
    id_from(create(&proxied, &cluster).env("ETCDPLUS_S3_STORAGE_CLASS", "standard_ia"));
    assert_eq!(proxy.requests(Step::Begin)[0].header("x-amz-storage-class"), Some("STANDARD_IA"));
    assert_eq!(proxy.requests(Step::Put)[0].header("x-amz-storage-class"), None);
    for request in [proxy.requests(Step::Part), proxy.requests(Step::Put)].concat() {
        assert!(request.header("content-md5").is_some(), "{request:?}");
        assert_eq!(request.header("x-amz-sdk-checksum-algorithm"), None);
    }
}

#[test]
fn locked_backups_outlast_their_deletion_and_pins_still_come_off() {
    let (server, cluster) = (Seaweed::shared(), large_cluster());
    let store = server.clone().store(true).with("ETCDPLUS_S3_OBJECT_LOCK", "compliance:1d");
    let earliest_end = SystemTime::now() + Duration::from_secs(24 * 3600);
    let id = id_from(create(&store, &cluster).arg("--pin"));
    let pinned = || command(&store, "backup show latest -w json").run().ok().json()["pinned"] == true;
    for (words, expected) in [("backup unpin", false), ("backup pin", true), ("backup unpin", false)] {
        command(&store, words).arg(&id).run().ok();
        assert_eq!(pinned(), expected, "{words}");
    }
    command(&store, "backup verify latest").run().ok();
    command(&store, "backup delete --yes").arg(&id).run().ok();
    assert_eq!(listed(&store), NOTHING);

    let bucket = &store.bucket;
    let history = server.call(|s3| s3.list_object_versions().bucket(bucket).send());
    assert_eq!(history.versions().len(), 4, "the data, the manifest and two pins");
    for version in history.versions() {
        let (key, version) = (version.key().unwrap(), version.version_id().unwrap());
        let head = server.call(|s3| s3.head_object().bucket(bucket).key(key).version_id(version).send());
        assert_eq!(head.object_lock_mode().map(|mode| mode.as_str()), Some("COMPLIANCE"), "{key}");
        assert!(SystemTime::try_from(head.object_lock_retain_until_date.unwrap()).unwrap() >= earliest_end);
        let destroy =
            server.try_call(|s3| s3.delete_object().bucket(bucket).key(key).version_id(version).send());
        assert_fails(destroy, &["AccessDenied"]);
    }
    // The way back that the manual gives.
    for marker in history.delete_markers().iter().filter(|marker| !marker.key().unwrap().contains("/pins/")) {
        let (key, version) = (marker.key().unwrap(), marker.version_id().unwrap());
        server.call(|s3| s3.delete_object().bucket(bucket).key(key).version_id(version).send());
    }
    command(&store, "backup verify").arg(&id).run().ok();
}

#[test]
fn a_lock_on_a_bucket_without_object_lock_fails_the_backup() {
    let (store, cluster) = (Backend::S3.store(), large_cluster());
    create(&store, &cluster).arg("--s3-object-lock=governance:1h").run().exits(1).mentions("InvalidRequest");
    assert_eq!(listed(&store), NOTHING);
    command(&store, "backup list --s3-object-lock=1h").run().exits(2).mentions("governance:30d");
}

#[test]
fn a_lock_that_cannot_be_read_back_fails_the_write_and_leaves_no_object() {
    let fixture = Seaweed::shared().store(true);
    let (proxy, proxied) = fixture.proxied();
    let lock = ObjectLock { mode: LockMode::Governance, period: Duration::from_secs(3600) };
    let store = &*proxied.open_with(|options| options.s3_object_lock = Some(lock));
    store.create("locked", b"").unwrap();
    proxy.fail(Step::Head, ALWAYS, Acknowledge);
    let words = ["no Object Lock", "s3:GetObjectRetention"];
    assert_fails(store.create("record", b""), &words);
    assert_fails(crate::upload(store, "small", b"x"), &words);
    // A lost reply is no way around the check.
    proxy.fail(Step::Complete, 1, LoseReply);
    assert_fails(crate::upload(store, "large", &noise(PART_SIZE + 1)), &words);
    assert_eq!(keys(store, ""), ["locked"]);
}

#[test]
fn a_service_that_ignores_conditions_is_noticed_and_then_asked_before_each_write() {
    let fixture = Backend::S3.store();
    let (proxy, proxied) = fixture.proxied();
    let honest = &*proxied.open();
    honest.create("x", b"first").unwrap();
    assert!(honest.creates_atomically());

    proxy.fail(Step::Put, ALWAYS, Acknowledge);
    let store = &*proxied.open();
    for _ in ["before it is known", "after"] {
        assert!(matches!(store.create("x", b"second"), Err(Error::AlreadyExists(_))));
        store.create("y", b"").unwrap();
        assert!(!store.creates_atomically());
    }
}

#[test]
fn a_job_picks_up_a_rotated_key_from_its_profile() {
    let (fixture, cluster) = (Backend::S3.store(), Setup::members(1).start(Etcd::V3_6));
    let profile = cluster.dir().join("credentials");
    let rotate = |secret: &str| {
        let keys = format!("aws_access_key_id = {}\naws_secret_access_key = {secret}", Seaweed::APPEND_ONLY);
        fs::write(&profile, format!("[default]\n{keys}\n")).unwrap();
    };
    rotate("withdrawn");
    let variables = fixture.variables().into_iter().filter(|(name, _)| !name.contains("ACCESS_KEY"));
    let run = etcdplus_tests::product().envs(variables).env("AWS_SHARED_CREDENTIALS_FILE", &profile);
    let mut job = run.words("backup run --schedule @yearly").args(cluster.access().flags()).spawn();
    job.wait_for_line("check the credentials");
    rotate(Seaweed::SECRET);
    job.wait_for_line("the next backup is due");
    assert_eq!(listed(&fixture).len(), 1);
}

#[test]
fn credentials_that_cannot_delete_still_back_up() {
    let (store, cluster) =
        (Backend::S3.store().with("AWS_ACCESS_KEY_ID", Seaweed::APPEND_ONLY), large_cluster());
    let id = id_from(create(&store, &cluster));
    let deletion = command(&store, "backup delete latest --yes").run();
    deletion.exits(1).mentions("AccessDenied").never_mentions(Seaweed::SECRET);
    assert_eq!(listed(&store), [id]);
    command(&store, "backup verify latest").run().ok();
}

#[test]
fn a_service_without_conditional_writes_needs_the_setting_and_then_refuses_a_taken_name() {
    let fixture = Backend::S3.store();
    let (proxy, proxied) = fixture.proxied();
    let is_conditional = |request: &Request| request.header("if-none-match").is_some();
    proxy.fail_if(is_conditional, ALWAYS, Refuse(501, "NotImplemented"));
    assert_fails(proxied.open().create("x", b"first"), &["--s3-conditional-writes=false"]);

    let store = &*proxied.open_with(|options| options.s3_conditional_writes = false);
    store.create("x", b"first").unwrap();
    assert!(matches!(store.create("x", b"second"), Err(Error::AlreadyExists(_))));
    assert_holds(store, "x", b"first");
}

#[test]
fn the_standard_sources_give_credentials_region_and_authority() {
    let (fixture, pki, home) = (Backend::S3.store(), Pki::generate(), tempfile::tempdir().unwrap());
    let (proxy, secure) = fixture.proxied_with_tls(&pki.server("store"));
    let (config, secret) = (home.path().join("config"), Seaweed::SECRET);
    let keys = format!("aws_access_key_id = {}\naws_secret_access_key = {secret}", Seaweed::APPEND_ONLY);
    fs::write(&config, format!("[profile etcd]\n{keys}\nregion = eu-west-3\n")).unwrap();
    let list = etcdplus_tests::product().words("backup list --store-retries=0").flag("--store", secure.url());
    let from_profile = list.clone().env("AWS_CONFIG_FILE", &config).env("AWS_PROFILE", "etcd");
    let from_profile = from_profile.flag("--store-endpoint", proxy.origin());
    let signed_for = |text: &str| {
        proxy.requests(Step::List).pop().unwrap().header("authorization").unwrap().contains(text)
    };

    from_profile.clone().env("AWS_CA_BUNDLE", pki.ca()).run().ok();
    assert!(signed_for("/eu-west-3/") && signed_for(Seaweed::APPEND_ONLY));
    from_profile.flag("--store-cacert", pki.ca()).arg("--s3-region=ap-south-1").run().ok();
    assert!(signed_for("/ap-south-1/"));
}
