//! `gs://`, against the harness's fake.

use etcdplus_tests::stores::Backend;

use crate::commands::command;

crate::conformance_suite!(Gcs);
crate::network_suite!(Gcs);

#[test]
fn a_key_that_is_misplaced_or_malformed_is_refused_and_not_shown() {
    let store = Backend::Gcs.store();
    for (name, value) in [
        ("GOOGLE_APPLICATION_CREDENTIALS", r#"{"private_key": "hunter2"}"#),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", r#"{"private_key": "hunter2"}"#),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", r#""{\"private_key\": \"hunter2\"}""#),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", "hunter2"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "hunter2"),
    ] {
        command(&store.with(name, value), "backup list").run().exits(2).never_mentions("hunter2");
    }
}
