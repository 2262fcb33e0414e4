//! `s3://`, against MinIO.

use etcdplus_tests::stores::OtherS3;

use crate::commands::{command, create, id_from, large_cluster};
use crate::keys;

crate::conformance_suite!(Minio, ignore = "`make test-full` runs it");
crate::network_suite!(Minio, ignore = "`make test-full` runs it");

#[test]
#[ignore = "`make test-full` runs it"]
fn a_backup_of_several_parts_is_encrypted_with_the_kms_key_and_locked() {
    let (server, cluster) = (OtherS3::minio(), large_cluster());
    let store = server.clone().store(true);
    let protected = create(&store, &cluster).flag("--s3-kms-key", OtherS3::KMS_KEY);
    id_from(protected.arg("--s3-object-lock=governance:1h"));
    command(&store, "backup verify latest").run().ok();
    let objects = keys(&*store.open(), "");
    assert_eq!(objects.len(), 2);
    for key in objects {
        let head = server.head(&store, &key);
        assert_eq!(head.server_side_encryption().map(|kind| kind.as_str()), Some("aws:kms"), "{key}");
        assert_eq!(head.object_lock_mode().map(|mode| mode.as_str()), Some("GOVERNANCE"), "{key}");
    }
}
