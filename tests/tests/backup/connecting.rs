//! Endpoints, TLS and deadlines.

use std::fs;

use etcdplus_tests::{Access, CertForm, Cluster, Etcd, Fault, Identity, Pki, Port, Setup, workload};

use crate::minors;
use crate::store::Store;

#[test]
fn variables_connect_and_a_flag_beats_its_variable() {
    let (cluster, store) = (Setup::members(1).tls().auth().start(Etcd::V3_6), Store::new());
    let (access, closed) = (cluster.access(), Port::reserve());
    store.command("backup create").envs(access.variables()).run().ok();
    let wrong = [
        ("ETCDCTL_ENDPOINTS", closed.address().to_string()),
        ("ETCDCTL_CACERT", "/nonexistent".to_owned()),
        ("ETCDCTL_USER", "root:wrong".to_owned()),
    ];
    store.create(&access).envs(wrong).run().ok();
    let list = format!("{},{}", closed.address(), access.endpoints[0]);
    store.create(&access.at(list)).run().ok().mentions("cannot connect");
}

#[test]
fn a_tls_mismatch_is_named() {
    for etcd in minors(&[Etcd::V3_4, Etcd::V3_7]) {
        let (cluster, store, stranger) = (Setup::members(1).tls().start(etcd), Store::new(), Pki::generate());
        let good = cluster.access();
        let address = good.endpoints[0].trim_start_matches("https://").to_owned();
        store.create(&good.clone().at(&address)).run().ok();
        for (access, cause) in [
            (Access::default().at(&address), "speaks TLS"),
            (good.clone().at(format!("http://{address}")), "speaks TLS"),
            (Access { identity: None, ..good.clone() }, "wants a client certificate"),
            (Access { ca: Some(stranger.ca()), ..good.clone() }, "is not signed by"),
            (good.clone().with_identity(stranger.client("client")), "rejected the client certificate"),
        ] {
            store.create(&access).run().exits(1).mentions(cause);
        }
        store.create(&Access { ca: None, ..good }).arg("--insecure-skip-tls-verify").run().ok();
    }
}

#[test]
fn tls_against_a_plain_server_and_the_peer_port_are_named() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (cluster, store, pki) = (Setup::members(1).start(etcd), Store::new(), Pki::generate());
        let member = &cluster.members[0];
        let over_tls = Access { ca: Some(pki.ca()), ..Access::default() };
        let access = over_tls.at(member.client_url.replace("http://", "https://"));
        store.create(&access).run().exits(1).mentions("does not speak TLS");
        // Older minors serve clients there, too.
        if etcd >= Etcd::V3_6 {
            store.create(&Access::default().at(&member.peer_url)).run().exits(1).mentions("client port");
        }
    }
}

#[test]
fn a_server_certificate_is_judged_by_its_names_and_its_signer_even_if_marked_as_a_ca() {
    let kinds: [fn(&Pki) -> Identity; 2] =
        [|pki| pki.server_for("m0", &["127.0.0.1"]), |pki| pki.server_marked_as_ca("m0")];
    for issue in kinds {
        let (mut cluster, store) = (Cluster::on(Setup::members(1).tls().layout()), Store::new());
        let (new, own) = (issue(cluster.pki()), cluster.members[0].identity.clone().unwrap());
        fs::copy(new.cert, own.cert).unwrap();
        fs::copy(new.key, own.key).unwrap();
        // The harness's own client would refuse the second kind.
        cluster.members[0].extra_flags.push("--initial-cluster-state=new".to_owned());
        cluster.launch(0, Etcd::V3_6).wait_for_line("serving client traffic");
        store.back_up(&cluster);

        let by_name = cluster.access().at(cluster.members[0].client_url.replace("127.0.0.1", "localhost"));
        store.create(&by_name).run().exits(1).mentions("another name");
        // It has the name of the true authority, and another key.
        let stranger = Pki::generate();
        store
            .create(&Access { ca: Some(stranger.ca()), ..cluster.access() })
            .run()
            .exits(1)
            .mentions("--cacert");
    }
}

#[test]
fn keys_and_certificates_work_in_every_form_and_a_bad_one_is_named() {
    let (cluster, store) = (Setup::members(1).tls().start(Etcd::V3_5), Store::new());
    let (pki, with) =
        (cluster.pki(), |identity| store.create(&cluster.access().with_identity(identity)).run());
    for form in [CertForm::Pkcs1Key, CertForm::Sec1Key, CertForm::X509V1] {
        with(pki.client_in(form, "client")).ok();
    }
    let (expired, ours, other) = (pki.expired_client("client"), pki.client("client"), pki.client("other"));
    with(expired.clone()).exits(2).mentions(expired.cert.to_str().unwrap()).mentions("expired");
    with(Identity { key: other.key, ..ours.clone() }).exits(2).mentions("is not the key of");
    with(Identity { cert: ours.key, key: ours.cert }).exits(2).mentions("no PEM certificate");
}

#[test]
fn silence_ends_at_a_deadline() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    let (proxy, endpoint) = cluster.members[0].client_proxy();
    let create = store.create(&cluster.access().at(endpoint));
    proxy.fail(Fault::BlackHole);
    create.clone().words("--dial-timeout 1s --command-timeout 1s").run().exits(1).mentions("within 1s");
    proxy.fail_after(300_000, Fault::Stall);
    create.words("--command-timeout 5s").run().exits(1).mentions("stalled");
    assert!(store.ids().is_empty());
}

#[test]
fn a_backup_needs_only_the_endpoint_that_it_was_given() {
    let mut cluster = Cluster::on(Setup::members(1).layout());
    let (unreachable, store) = (Port::reserve(), Store::new());
    let advertised = format!("http://{}", unreachable.address());
    cluster.members[0].extra_flags.push(format!("--advertise-client-urls={advertised}"));
    cluster.start_all(Etcd::V3_6);
    let backup = store.back_up(&cluster);
    assert_eq!(backup["members"][0]["client_urls"][0], advertised);
    assert_eq!(backup["warnings"], serde_json::json!([]));
}

#[test]
fn a_unix_socket_is_an_endpoint() {
    let (cluster, store) = (Setup::members(1).unix_sockets().start(Etcd::V3_6), Store::new());
    store.back_up(&cluster);
    let relative = store.command("status --endpoints unix://etcd.sock:0");
    relative.cwd(cluster.members[0].host_dir()).run().ok();
}

#[test]
fn kubeadms_manifest_gives_the_endpoint_and_the_certificates() {
    let (cluster, store) = (Setup::members(1).tls().start(Etcd::V3_6), Store::new());
    let (certs, manifest, closed) = (store.beside("pki"), store.beside("etcd.yaml"), Port::reserve());
    let server = cluster.members[0].identity.clone().unwrap();
    fs::create_dir(&certs).unwrap();
    for (from, name) in
        [(cluster.pki().ca(), "ca.crt"), (server.cert, "server.crt"), (server.key, "server.key")]
    {
        fs::copy(from, certs.join(name)).unwrap();
    }
    let pod = format!(
        "apiVersion: v1
kind: Pod
spec:
  containers:
  - name: etcd
    command:
    - etcd
    - --cert-file=/in/the/container/server.crt
    - --key-file=/in/the/container/server.key
    - --listen-client-urls={},https://{}
    - --trusted-ca-file=/in/the/container/ca.crt
    volumeMounts:
    - {{ name: certs, mountPath: /in/the/container }}
  volumes:
  - name: certs
    hostPath:
      path: {}
",
        cluster.members[0].client_url,
        closed.address(),
        certs.display()
    );
    fs::write(&manifest, pod).unwrap();
    let create = store.command("backup create").flag("--kubeadm", &manifest);
    create.clone().env("ETCDCTL_ENDPOINTS", closed.address().to_string()).run().ok();
    create.clone().flag("--endpoints", closed.address().to_string()).run().exits(1);

    let client = cluster.pki().client("kube-etcd-healthcheck-client");
    fs::copy(client.cert, certs.join("healthcheck-client.crt")).unwrap();
    fs::copy(client.key, certs.join("healthcheck-client.key")).unwrap();
    fs::remove_file(certs.join("server.key")).unwrap();
    create.run().ok();

    fs::write(&manifest, "kind: ConfigMap").unwrap();
    create.run().exits(2).mentions("not etcd's static pod manifest");
}
