//! The runbook for an accidental delete, with a real kube-apiserver.

use etcdplus_tests::{ApiServer, Etcd, Runbook, Setup, wait_until};

use crate::archive::Archive;
use crate::minors;

const KINDS: &str = "configmaps,secrets,services,deployments,roles,widgets";

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

#[test]
fn the_runbook_brings_a_deleted_namespace_back_and_its_objects_can_be_listed_and_patched() {
    for etcd in minors(Etcd::V3_6) {
        let (cluster, archive) = (Setup::members(1).start(etcd), Archive::new());
        let server = ApiServer::start(&cluster.access());
        let kubectl = |words: &str| server.kubectl().words(words).run().ok().stdout;
        let _job = archive.follow(&cluster);
        server.kubectl().words("create -f -").stdin(WIDGETS).run().ok();
        kubectl("create namespace shop");
        for object in [
            "configmap settings --from-literal=colour=blue",
            "secret generic token --from-literal=token=abc",
            "service clusterip web --tcp=80",
            "deployment web --image=web",
            "role reader --verb=get --resource=pods",
        ] {
            kubectl(&format!("-n shop create {object}"));
        }
        let widget = server
            .kubectl()
            .words("-n shop create -f -")
            .stdin("apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}");
        wait_until("widgets are served", || widget.run().status.success());
        kubectl("create configmap shop --from-literal=deleted=on-purpose");
        let objects = format!(
            "-n shop get {KINDS} -o custom-columns=KIND:.kind,NAME:.metadata.name,UID:.metadata.uid,DATA:.data"
        );
        let before = kubectl(&objects);
        assert_eq!(before.lines().count(), 7, "{before}");

        // What the namespace controller would do.
        kubectl("delete namespace shop --wait=false");
        let marked = cluster.client().get("/registry/namespaces/shop").unwrap().mod_revision();
        kubectl(&format!("-n shop delete {KINDS} --all"));
        let emptied =
            r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"},"spec":{"finalizers":[]}}"#;
        let restore = |revision: i64| {
            archive.online(
                &format!("keys restore latest --namespace shop --yes --to-revision {revision}"),
                &cluster,
            )
        };
        archive.wait_until_stored(marked);
        restore(marked - 1)
            .run()
            .exits(3)
            .mentions("terminating-namespace")
            .mentions("wait until it is gone");
        server
            .kubectl()
            .words("replace --raw /api/v1/namespaces/shop/finalize -f -")
            .stdin(emptied)
            .run()
            .ok();
        wait_until("the namespace is gone", || cluster.client().get("/registry/namespaces/shop").is_none());
        kubectl("delete configmap shop");
        archive.wait_until_stored(cluster.client().revision());
        restore(marked).run().exits(3).mentions("terminating-namespace").mentions("keys history");

        let mut runbook = Runbook::open("runbooks/undo-a-delete.md")
            .envs(archive.store.variables())
            .envs(cluster.access().variables());
        runbook.set("ETCDCTL_COMMAND_TIMEOUT", "60s");
        runbook.run("Find").ok().mentions(&format!("\n{marked} ")).mentions("deleted");
        runbook.set("REVISION", (marked - 1).to_string());
        runbook.run("Look").ok().mentions("deleted  /registry/example.com/widgets/shop/w");
        runbook.run("Put").ok().mentions("7 created");
        // kube-apiserver may add an event, as it takes the service's address back.
        runbook.run("Check").ok().never_mentions("deleted").never_mentions("changed");
        runbook.finish();

        wait_until("the objects are listed again", || kubectl(&objects) == before);
        kubectl(r#"-n shop patch configmap settings -p {"data":{"colour":"red"}}"#);
        kubectl("-n shop scale deployment web --replicas=3");
        kubectl("-n shop label widget w restored=yes");
        assert_eq!(kubectl("-n shop get configmap settings -o jsonpath={.data.colour}"), "red");
        assert_eq!(kubectl("get namespace shop -o jsonpath={.status.phase}"), "Active");
        server.kubectl().words("get configmap shop").run().exits(1);
    }
}
