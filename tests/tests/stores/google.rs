//! `gs://`, against the harness's fake.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use etcdplus_tests::stores::{Backend, Step};
use etcdplus_tests::{Command, tools};
use serde_json::{Value, json};

use crate::assert_fails;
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

#[test]
fn a_service_accounts_key_signs_its_own_token() {
    let private_key = Command::new(tools::path("openssl", "openssl")).arg("genrsa").run().ok().stdout;
    let account = "backup@project.invalid";
    let key = json!({"type": "service_account", "private_key": private_key, "private_key_id": "1", "client_email": account});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{key:#}")).unwrap();

    let (proxy, store) = Backend::Gcs.store().with("GOOGLE_BEARER_TOKEN", "").proxied();
    for (name, value) in [
        ("GOOGLE_APPLICATION_CREDENTIALS", file.path().display().to_string()),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", format!("{key:#}")),
    ] {
        proxy.heal();
        // The fake knows only its own token.
        assert_fails(store.with(name, &value).open().list(""), &["401"]);
        let request = &proxy.requests(Step::List)[0];
        let claims = request.header("authorization").unwrap().split('.').nth(1).unwrap();
        let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
        assert_eq!(claims["iss"], account, "{name}");
    }
}
