//! Every kind of store, against a server.

use etcdplus_tests::stores::Backend;

#[test]
fn each_fixture_stores_an_object() {
    for backend in Backend::ALL {
        let fixture = backend.store();
        let store = fixture.open();
        store.create("a/b", b"content").unwrap();
        assert_eq!(store.list("a").unwrap().len(), 1);
    }
}
