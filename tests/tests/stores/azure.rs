//! `az://`, against Azurite.

use etcdplus_tests::stores::HttpFault::CutRequest;
use etcdplus_tests::stores::{ALWAYS, Azurite, Backend, PART_SIZE, TestStore};

use crate::errors::assert_all_fail;
use crate::{NOTHING, assert_fails, assert_holds, keys, noise, upload};

crate::conformance_suite!(Azure);
crate::network_suite!(Azure);

fn with_token(fixture: &TestStore, token: &str) -> TestStore {
    fixture.with("AZURE_STORAGE_KEY", "").with("AZURE_STORAGE_SAS_TOKEN", token)
}

#[test]
fn a_shared_access_signature_grants_just_its_permissions() {
    let fixture = Backend::Azure.store();
    let (store, content) = (&*with_token(&fixture, &Azurite::sas_token("rwlc")).open(), noise(PART_SIZE + 1));
    upload(store, "x", &content).unwrap();
    assert_holds(store, "x", &content);
    assert_fails(store.delete("x"), &["403", "check the credentials"]);
    assert_eq!(keys(store, ""), ["x"]);

    with_token(&fixture, &format!("?{}", Azurite::sas_token("rwdlc"))).open().delete("x").unwrap();
    assert_eq!(keys(store, ""), NOTHING);
}

#[test]
fn no_error_shows_the_signature_that_is_in_every_url() {
    let fixture =
        with_token(&Backend::Azure.store(), "sv=2019-12-12&ss=b&srt=sco&sp=rwdl&se=2999-01-01&sig=hunter2");
    assert_all_fail(&fixture, &["check the credentials"], "hunter2");
    let (proxy, proxied) = fixture.proxied();
    proxy.fail_if(|_| true, ALWAYS, CutRequest);
    assert_all_fail(&proxied, &["network"], "hunter2");
}

#[test]
fn a_connection_string_is_enough() {
    let fixture = Backend::Azure.store();
    fixture.open().create("x", b"").unwrap();
    let endpoint = &fixture.variables()["AZURE_STORAGE_ENDPOINT"];
    let bare = fixture
        .with("AZURE_STORAGE_ACCOUNT", "")
        .with("AZURE_STORAGE_KEY", "")
        .with("AZURE_STORAGE_ENDPOINT", "");
    for connection in [
        format!("AccountName={};AccountKey={};BlobEndpoint={endpoint};", Azurite::ACCOUNT, Azurite::KEY),
        // As the portal gives it for a signature: with no account name.
        format!("BlobEndpoint={endpoint}/;SharedAccessSignature={}", Azurite::sas_token("rl")),
    ] {
        assert_eq!(keys(&*bare.with("AZURE_STORAGE_CONNECTION_STRING", &connection).open(), ""), ["x"]);
    }
}
