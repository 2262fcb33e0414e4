//! Renders the chart, and runs its pod without a container engine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdplus_tests::{Command, checkout, product_path, tools};
use serde_json::Value;

use crate::site::{ETCD, Job};

pub(crate) const RELEASE: &str = "etcd-backup";

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// Helm on the chart, with `values` on standard input.
pub(crate) fn helm(words: &str, values: &Value) -> Command {
    let helm = Command::new(tools::path("helm", "helm")).words(words).arg(checkout("deploy/chart"));
    helm.arg("--values=-").stdin(values.to_string())
}

pub(crate) struct Rendered(pub Vec<Value>);

impl Rendered {
    #[track_caller]
    pub(crate) fn of(namespace: &str, values: &Value) -> Self {
        Self::by(helm(&format!("template --namespace {namespace} {RELEASE}"), values))
    }

    #[track_caller]
    pub(crate) fn by(helm: Command) -> Self {
        let stream = helm.run().ok().stdout;
        Self(stream.split("\n---\n").map(|object| yaml_serde::from_str(object).unwrap()).collect())
    }

    #[track_caller]
    pub(crate) fn the(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
    }

    pub(crate) fn template(&self) -> &Value {
        self.0.iter().find_map(|object| object["spec"].get("template")).unwrap()
    }

    /// Lays the pod's volumes out below `node`, which also stands for the `/` of its host paths.
    pub(crate) fn pod(&self, node: &Path) -> Pod {
        let spec = &self.template()["spec"];
        let container = &spec["containers"][0];
        assert!(
            container["command"].is_null() && container["securityContext"]["readOnlyRootFilesystem"] == true
        );
        let mut pod = Pod { spec: spec.clone(), root: node.join("image"), mounts: Vec::new() };
        fs::create_dir_all(pod.root.join("usr/local/bin")).unwrap();
        for (program, name) in [(product_path(), "etcdctl-plus"), (ETCD.etcd_path(), "etcd")] {
            fs::write(pod.root.join("usr/local/bin").join(name), "").unwrap();
            pod.mount(&program, &format!("/usr/local/bin/{name}"), false);
        }
        for shared in ["/lib", "/lib64", "/usr/lib", "/proc", "/dev"] {
            if Path::new(shared).exists() {
                pod.mount(shared.as_ref(), shared, false);
            }
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            let own = || format!("/volumes/{}", text(&volume["name"]));
            let dir = node.join(&volume["hostPath"]["path"].as_str().map_or_else(own, str::to_owned)[1..]);
            fs::create_dir_all(&dir).unwrap();
            for source in items(&volume["projected"]["sources"]) {
                self.project(&source["secret"]["name"], &dir);
            }
            pod.mount(&dir, text(&mount["mountPath"]), mount["readOnly"] == true);
        }
        pod
    }

    /// The kubelet makes each key a link into a hidden folder.
    fn project(&self, name: &Value, dir: &Path) {
        let is_it = |object: &&Value| object["kind"] == "Secret" && object["metadata"]["name"] == *name;
        fs::create_dir_all(dir.join("..data")).unwrap();
        for (key, content) in self.0.iter().find(is_it).unwrap()["data"].as_object().unwrap() {
            let hidden = Path::new("..data").join(key);
            fs::write(dir.join(&hidden), BASE64_STANDARD.decode(text(content)).unwrap()).unwrap();
            symlink(hidden, dir.join(key)).unwrap();
        }
    }
}

/// Its root is read-only, and holds what the image does: the two programs and the C library, and no shell.
pub(crate) struct Pod {
    spec: Value,
    root: PathBuf,
    mounts: Vec<String>,
}

impl Pod {
    pub(crate) fn mount(&mut self, source: &Path, at: &str, is_read_only: bool) {
        let target = self.root.join(&at[1..]);
        if source.is_dir() {
            fs::create_dir_all(&target).unwrap();
        }
        self.mounts.push(format!("mount --rbind '{}' '{}'", source.display(), target.display()));
        self.mounts.extend(is_read_only.then(|| read_only(&target)));
    }

    /// As the pod's user, and with its command line but for a loopback address.
    #[track_caller]
    pub(crate) fn start(&self, variables: &[(&str, &str)]) -> Job {
        let (container, root) = (&self.spec["containers"][0], self.root.display());
        let user = &self.spec["securityContext"]["runAsUser"];
        let script = format!(
            "mount --bind '{root}' '{root}' && {} && {} && exec setpriv --no-new-privs \
             unshare --map-user={user} --map-group={user} --root='{root}' \"$@\"",
            self.mounts.join(" && "),
            read_only(&self.root),
        );
        let listen = format!("--listen=:{}", container["ports"][0]["containerPort"]);
        assert!(items(&container["args"]).any(|arg| *arg == listen));
        let command = Command::new("/usr/local/bin/etcdctl-plus")
            .args(items(&container["args"]).map(text).filter(|arg| *arg != listen))
            .envs(items(&container["env"]).map(|it| (text(&it["name"]), text(&it["value"]))))
            .envs(variables.iter().copied())
            .under("unshare", &["--map-root-user", "--mount", "sh", "-c", &script, "sh"])
            .under("env", &["-u", "TMPDIR", "HOME=/"]);
        let job = Job::start(command);
        for probe in ["livenessProbe", "readinessProbe"] {
            assert_eq!(job.get(text(&container[probe]["httpGet"]["path"])).0, 200);
        }
        job
    }
}

fn read_only(path: &Path) -> String {
    format!("mount -o remount,bind,ro '{}'", path.display())
}
