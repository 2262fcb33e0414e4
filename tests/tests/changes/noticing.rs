//! What no watch tells the job, and what it and `status` then say can be restored.

use std::net::TcpStream;

use etcdplus_tests::stores::{ALWAYS, Backend, HttpFault, Step};
use etcdplus_tests::{Access, Cluster, Command, Etcd, Port, Setup, State, auth, wait_until};

use crate::archive::{Archive, PATIENT, following};

#[test]
fn a_hole_in_its_own_chain_fails_the_health_check_until_a_full_backup_mends_it() {
    let (proxy, store) = Backend::S3.store().proxied();
    let (cluster, archive, port) = (Setup::members(1).start(Etcd::V3_6), Archive::on(store), Port::reserve());
    let (client, job) = (cluster.client(), Access::default().at(format!("http://{}", port.address())));
    let _job = following(archive.job(&cluster.access()).flag("--listen", port.address().to_string()));
    (0..3).for_each(|n| archive.wait_until_stored(client.put(format!("/{n}"), "value")));
    wait_until("the job is healthy", || job.http_get("/healthz"));

    let is_a_full_backup = |step: Step, path: &str| step != Step::Get && path.contains("/data/");
    let refusal = HttpFault::Refuse(403, "AccessDenied");
    proxy.fail_if(move |request| is_a_full_backup(request.step(), &request.path()), ALWAYS, refusal);
    let store = archive.store.open();
    store.delete(&store.list("changes").unwrap()[1].key).unwrap();
    wait_until("/healthz names the hole", || match job.http_get("/healthz").map_err(|it| it.to_string()) {
        Err(reply) if reply.contains(" 503 ") && reply.contains("missing") => Ok(()),
        other => Err(format!("{other:?}")),
    });
    archive.try_restore("latest").run().exits(4);

    proxy.heal();
    wait_until("the job is healthy again", || job.http_get("/healthz"));
    client.put("/after", "the hole");
    archive.wait_until_stored(client.revision());
    State::of(&archive.restore("latest", Etcd::V3_6).client()).assert_equals(&State::of(&client));
}

/// Turns auth on and then adds a role, under a job that logs in as `access` says.
fn assert_auth_changes_are_stored(cluster: &Cluster, access: &Access, etcd: Etcd) {
    let archive = Archive::new();
    let _job = following(archive.job(access));
    let wait_for_a_good_point = || {
        let revision = cluster.client().put("/secret", "value");
        wait_until("`latest` is good, and has the write", || {
            let status = archive.online("status -w json", cluster).run().json();
            let point = &status["restorable"];
            if point["reference"] == "latest" && point["revision"] == revision { Ok(()) } else { Err(status) }
        });
    };
    auth::enable_auth(cluster);
    wait_for_a_good_point();
    cluster.client().call("role add", async |mut etcd| etcd.role_add("auditor").await);
    wait_for_a_good_point();

    let mut restored = Cluster::on(Setup::members(1).auth().layout());
    archive.command("restore latest").args(restored.restore_flags(0)).run().ok();
    restored.start(0, etcd);
    auth::assert_auth_is_enforced(&restored);
    State::of(&restored.client()).assert_equals(&State::of(&cluster.client()));
}

#[test]
fn a_job_that_logs_in_by_certificate_notices_auth_changes() {
    for etcd in crate::minors(Etcd::V3_5) {
        let cluster = Setup::members(1).tls().start(etcd);
        let access = cluster.access().with_identity(cluster.pki().client(auth::ROOT.user));
        assert_auth_changes_are_stored(&cluster, &access, etcd);
    }
}

#[test]
fn a_job_with_a_password_notices_auth_changes_where_no_metrics_are_served() {
    // On 3.5 the job must first ask the others for their versions. Each auth change makes a JWT invalid.
    for (etcd, members, has_jwt) in [(Etcd::V3_5, 3, false), (Etcd::V3_7, 1, true)] {
        let mut cluster = Cluster::on(Setup::members(members).layout());
        let (ports, key) = ([(); 3].map(|()| Port::reserve()), cluster.dir().join("jwt.key"));
        std::fs::write(&key, "a key for signing the tokens of this test").unwrap();
        let jwt = has_jwt.then(|| format!("--auth-token=jwt,priv-key={},sign-method=HS256", key.display()));
        for (member, port) in cluster.members.iter_mut().zip(&ports) {
            member.extra_flags.push(format!("--listen-client-http-urls=http://{}", port.address()));
            member.extra_flags.extend(jwt.clone());
        }
        cluster.start_all(etcd);
        assert!(cluster.access().http_get("/metrics").is_err());
        assert_auth_changes_are_stored(&cluster, &cluster.access().with_login(auth::ROOT), etcd);
    }
}

#[test]
fn a_member_with_auth_that_has_neither_the_metric_nor_auth_status_is_not_followed_and_survives() {
    let (mut cluster, archive) = (Setup::members(1).auth().start(Etcd::V3_3), Archive::new());
    archive.job(&cluster.access()).spawn().wait_for_line("does not tell when users and roles change");
    cluster.client().put("/key", "value");
    cluster.process(0).assert_running();
}

#[test]
fn a_proxy_that_puts_a_prefix_on_keys_is_neither_followed_nor_written_through() {
    let (cluster, archive, port) = (Setup::members(1).start(Etcd::V3_6), Archive::new(), Port::reserve());
    let (client, address) = (cluster.client(), port.address().to_string());
    client.put("/team/key", "value");
    archive.back_up(&cluster);
    client.delete("/team/key");
    let proxy = Command::new(Etcd::V3_6.etcd_path()).words("grpc-proxy start --namespace /team");
    let proxy = proxy.flag("--endpoints", &cluster.members[0].client_url).flag("--listen-addr", &address);
    let _proxy = proxy.flag("--advertise-client-url", &address).spawn();
    wait_until("the proxy listens", || TcpStream::connect(port.address()).is_ok());

    let access = cluster.access().at(address);
    let restore = archive.command("keys restore latest --prefix /team/ --yes").words(PATIENT);
    restore.args(access.flags()).run().exits(3).mentions("puts a prefix");
    archive.job(&access).spawn().wait_for_line("puts a prefix");
    assert_eq!((client.count("/"), archive.segments().len()), (0, 0));
}

#[test]
fn the_job_follows_a_cluster_whose_members_have_all_moved() {
    let (mut cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let _job = archive.follow(&cluster);
    let (old, new) = (cluster.member_id(0), cluster.add_member(Etcd::V3_6));
    let client = cluster.client_of(new);
    wait_until("the old member is removed", || {
        drop(client.try_call(async |mut etcd| etcd.member_remove(old).await));
        !cluster.members[0].is_running()
    });
    cluster.wait_healthy_among(&[new]);
    client.put("/after", "the move");
    wait_until("a full backup names the new member alone", || {
        let members = archive.backups().pop().unwrap()["members"].take();
        members[0]["name"] == "m1" && members[1].is_null()
    });
    client.put("/after", "that backup");
    archive.assert_latest_equals(&client, Etcd::V3_6);
}

#[test]
fn status_counts_stored_changes_in_what_a_restore_would_lose() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_7), Archive::new());
    let (client, mut job) = (cluster.client(), archive.follow(&cluster));
    let stored = client.put("/key", "stored");
    job.terminate().ok();
    archive.online("status", &cluster).run().ok().mentions("as latest; a restore would lose nothing");

    (0..3).for_each(|_| _ = client.put("/key", "not stored"));
    let point = &archive.online("status -w json", &cluster).run().ok().json()["restorable"];
    assert_eq!((&point["revision"], &point["lost_revisions"]), (&stored.into(), &3.into()));
    assert_eq!(point["backup_id"], archive.ids()[0]);
}
