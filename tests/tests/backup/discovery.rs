//! `--discovery-srv`.

use etcdplus_tests::{Cluster, DnsServer, Etcd, Setup};

use crate::cluster_id;
use crate::store::Store;

fn port_of(cluster: &Cluster) -> u16 {
    cluster.members[0].client_url.rsplit(':').next().unwrap().parse().unwrap()
}

#[test]
fn srv_records_choose_the_cluster_and_nothing_else_stands_in_for_them() {
    let (plain, secure) = (Setup::members(1).start(Etcd::V3_6), Setup::members(1).tls().start(Etcd::V3_6));
    let dns = DnsServer::start(&[
        ("_etcd-client._tcp.site.test", port_of(&plain)),
        ("_etcd-client-ssl-second._tcp.site.test", port_of(&secure)),
    ]);
    let store = Store::new();
    // The endpoint that is given is always the TLS cluster's.
    let create =
        |store: &Store| store.create(&secure.access()).flag("--dns-server", dns.address().to_string());
    for (words, variable, expected) in [
        ("-d site.test", "", &plain),
        ("", "site.test", &secure),
        ("--discovery-srv=", "site.test", &secure),
        ("--discovery-srv site.test --discovery-srv-name second", "other.test", &secure),
    ] {
        let backup =
            create(&Store::new()).words(words).env("ETCDCTL_DISCOVERY_SRV", variable).run().ok().json();
        assert_eq!(backup["cluster_id"], cluster_id(expected, 0), "{words} {variable}");
    }
    let of_variable = |words: &str| {
        store
            .command(words)
            .flag("--dns-server", dns.address().to_string())
            .env("ETCDCTL_DISCOVERY_SRV", "site.test")
    };
    let port = format!(":{}", port_of(&plain));
    of_variable("status").run().mentions(&port);
    of_variable("endpoint health --endpoints unix://none").run().ok().mentions(&port).mentions("is ignored");
    for (words, code, cause) in [
        ("-d other.test", 1, "_etcd-client._tcp.other.test has no SRV record"),
        ("-d site.test --insecure-discovery=false", 1, "is ignored"),
        ("-d site.test --insecure-discovery=false --discovery-srv-name second", 1, "is for another name"),
        ("-d https://site.test", 2, "no DNS name"),
    ] {
        create(&store).words(words).run().exits(code).mentions(cause);
    }
    assert!(store.ids().is_empty());
}
