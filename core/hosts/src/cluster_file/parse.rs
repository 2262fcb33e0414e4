//! Reads a cluster file, and checks it as a whole.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcdplus_base::{Error, Result};
use etcdplus_client::ConnectOptions;
use etcdplus_kube::{Kubeconfig, Reference, ordinal_of};

use super::parser::{Parser, flaw_of_path};
use super::route::Route;
use super::{ClusterFile, Document, MemberSpec, StatefulSetSpec, SupervisorSpec};

const FORMAT: u32 = 1;

impl ClusterFile {
    /// What `kubeconfig` gives wins over the file.
    pub fn read(path: &Path, kubeconfig: &Kubeconfig) -> Result<Self> {
        Parser::open(path)?.parse(kubeconfig)
    }
}

impl Document {
    /// Checks only its form.
    pub fn read(path: &Path) -> Result<Self> {
        Parser::open(path)?.document()
    }

    pub fn text(&self) -> Result<String> {
        toml::to_string_pretty(self).map_err(Error::failed)
    }
}

impl Parser {
    fn parse(&self, kubeconfig: &Kubeconfig) -> Result<ClusterFile> {
        let document = self.document()?;
        if *document.version.get_ref() != FORMAT {
            let why = format!("this tool reads version {FORMAT} only");
            return Err(self.error_at(document.version.span().start, "version", why));
        }
        let statefulset =
            document.statefulset.as_ref().map(|table| self.statefulset(table, kubeconfig)).transpose()?;
        let (members, endpoints) = match document.endpoints.is_empty() {
            true => {
                let members = self.members(&document, statefulset.as_ref())?;
                let endpoints = members.iter().map(|member| member.client_url.clone()).collect();
                (members, endpoints)
            }
            false => (Vec::new(), self.endpoints(&document)?),
        };
        let client = document.client.unwrap_or_default();
        let file = |key: &str, path: Option<String>| {
            path.map(|it| self.client_file(key, it, statefulset.is_some())).transpose()
        };
        Ok(ClusterFile {
            path: self.path.clone(),
            store: document.store.map(|store| self.store(store)).transpose()?,
            recipients: document.recipients,
            signers: document.signers,
            connect: ConnectOptions {
                endpoints,
                cacert: file("cacert", client.cacert)?,
                cert: file("cert", client.cert)?,
                key: file("key", client.key)?,
                ..ConnectOptions::default()
            },
            user: client.user,
            password_file: file("password-file", client.password_file)?,
            route: statefulset.map(|statefulset| Arc::new(Route::to(&statefulset, &members))),
            members,
        })
    }

    fn endpoints(&self, document: &Document) -> Result<Vec<String>> {
        let endpoints = Vec::from_iter(document.endpoints.iter().map(|url| url.trim().to_owned()));
        let why = if !document.members.is_empty() || document.statefulset.is_some() {
            "it stands in place of [[members]] and [statefulset]; take it out, or them"
        } else if endpoints.iter().any(|url| url.is_empty() || url.contains([',', ' '])) {
            "give each URL quotes of its own, as in [\"https://a:2379\", \"https://b:2379\"]"
        } else {
            return Ok(endpoints);
        };
        Err(self.error_in(0..0, "endpoints", why))
    }

    fn members(
        &self,
        document: &Document,
        statefulset: Option<&Arc<StatefulSetSpec>>,
    ) -> Result<Vec<MemberSpec>> {
        let mut members: Vec<MemberSpec> = Vec::new();
        for table in &document.members {
            let member = self.member(table, &document.releases, statefulset)?;
            if let Some((other, key)) = members.iter().find_map(|it| Some((&it.name, clash(it, &member)?))) {
                return Err(self.error_in(
                    table.span(),
                    key,
                    format!("it is the same as that of member {other}"),
                ));
            }
            members.push(member);
        }
        let last = document
            .members
            .last()
            .ok_or_else(|| self.error_in(0..0, "members", "there is none, and no `endpoints` either"))?;
        if members.iter().all(MemberSpec::is_standby) {
            return Err(self.error_in(last.span(), "learner", "at least one member must vote"));
        }
        // Under `OrderedReady`, a pod is made only once those before it run.
        members.sort_by_key(|member| ordinal_of(member.pod()?, &statefulset?.name));
        Ok(members)
    }

    fn store(&self, store: String) -> Result<String> {
        match flaw_of_path(&store) {
            Some(flaw) => Err(self.error_in(0..0, "store", flaw)),
            None if store.contains("://") => Ok(store),
            None => Ok(self.directory.join(store).display().to_string()),
        }
    }

    /// For a StatefulSet, `path` may refer to a Secret or a ConfigMap.
    fn client_file(&self, key: &str, path: String, has_statefulset: bool) -> Result<PathBuf> {
        match Reference::parse(&path).filter(|_| has_statefulset) {
            Some(Ok(_)) => Ok(path.into()),
            Some(Err(why)) => Err(self.error_at(self.text.find(&path).unwrap_or(0), key, why)),
            None => Ok(self.directory.join(path)),
        }
    }
}

/// The key in which two members must differ, and do not.
fn clash(a: &MemberSpec, b: &MemberSpec) -> Option<&'static str> {
    use SupervisorSpec::{Container, StatefulSet, StaticPod, Systemd};
    let same_host = a.shares_host_with(b);
    let same_service = match (&a.supervisor, &b.supervisor) {
        (Systemd { unit: a, .. }, Systemd { unit: b, .. }) if a == b => Some("unit"),
        (StaticPod { manifest: a, .. }, StaticPod { manifest: b, .. }) if a == b => Some("manifest"),
        (Container { name: a, .. }, Container { name: b, .. }) if a == b => Some("container"),
        (StatefulSet { .. }, _) if same_host => return Some("pod"),
        _ => None,
    };
    let same = [
        ("name", a.name == b.name),
        ("client-url", a.client_url == b.client_url),
        ("peer-url", a.peer_url == b.peer_url),
        ("other-peer-urls", a.peer_urls().iter().any(|url| b.peer_urls().contains(url))),
        ("data-dir", same_host && a.data_dir == b.data_dir),
        ("wal-dir", same_host && a.wal_dir.is_some() && a.wal_dir == b.wal_dir),
    ];
    same.into_iter().find(|(_, same)| *same).map(|(key, _)| key).or(same_service.filter(|_| same_host))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"version = 1
store = "backups"

[releases]
"3.5.30" = "bin/etcd"

[[members]]
name = "m0"
client-url = "http://127.0.0.1:1"
peer-url = "http://127.0.0.1:2"
data-dir = "m0"
supervisor = "process"

[[members]]
name = "m1"
client-url = "http://127.0.0.1:3"
peer-url = "http://127.0.0.1:4"
data-dir = "/var/lib/etcd"
supervisor = "static-pod"
ssh = "root@cp1"
"#;

    fn parse(text: &str) -> Result<ClusterFile> {
        Parser { path: "c.toml".into(), text: text.to_owned(), directory: "/site".into() }
            .parse(&Kubeconfig::default())
    }

    #[test]
    fn relative_paths_count_from_the_file_but_images_are_left_alone() {
        let file = parse(FILE).unwrap();
        assert_eq!(file.store.as_deref(), Some("/site/backups"));
        assert_eq!(file.members[0].data_dir, Path::new("/site/m0"));
        let locations: Vec<&String> =
            file.members.iter().flat_map(|member| member.releases.values()).collect();
        assert_eq!(locations, ["/site/bin/etcd", "bin/etcd"]);
    }

    #[test]
    fn an_image_is_left_to_the_start_command() {
        let file = FILE.replace("\"process\"", "\"command\"\nstart-command = \"a\"\nstop-command = \"b\"");
        for (given, meant) in [("quay.io/coreos/etcd", ""), ("bitnami/etcd:3.5", ""), ("bin/etcd", "/site/")]
        {
            let parsed = parse(&file.replace("bin/etcd", given)).unwrap();
            assert_eq!(parsed.members[0].releases.values().next(), Some(&format!("{meant}{given}")));
        }
    }

    #[test]
    fn errors_give_the_line_and_the_key() {
        for (from, to, expected) in [
            ("version = 1", "version = 2", "line 1, key `version`"),
            ("\"3.5.30\" =", "3.5.30 =", "line 5, key `releases`"),
            ("data-dir = \"m0\"", "data_dir = \"m0\"", "line 11, key `data_dir`: unknown field"),
            ("data-dir = \"m0\"\n", "", "line 7: missing field `data-dir`"),
            ("\"process\"", "\"docker\"", "line 12, key `supervisor`"),
            ("\"process\"", "\"command\"", "line 7, key `start-command`"),
            ("\"process\"", "\"process\"\nflags = [\"--force-new-cluster\"]", "line 13, key `flags`"),
            ("\"m1\"", "\"m0\"", "line 15, key `name`"),
            ("http://127.0.0.1:4", "127.0.0.1:4", "line 17, key `peer-url`"),
            ("/var/lib/etcd", "etcd", "line 18, key `data-dir`"),
            ("\"backups\"", "\"~/backups\"", "line 2, key `store`"),
            ("/var/lib/etcd", "/var/lib/etcd ", "line 18, key `data-dir`"),
            ("http://127.0.0.1:4", "http://127.0.0.1:4,http://h:4", "list the others in `other-peer-urls`"),
            ("ssh = \"root@cp1\"", "other-peer-urls = [\"h:4\"]", "line 20, key `other-peer-urls`"),
            ("ssh = \"root@cp1\"", "other-peer-urls = [\"http://127.0.0.1:2\"]", "that of member m0"),
            ("\"process\"", "\"process\"\nflags = [\"--a\"]\nconfig-file = \"c\"", "line 13, key `flags`"),
            ("supervisor =", "learner = true\nsupervisor =", "at least one member must vote"),
            ("root@cp1", "-oProxyCommand=x", "line 20, key `ssh`"),
            ("ssh = \"root@cp1\"", "unit = \"etcd\"", "line 20, key `unit`"),
        ] {
            let message = parse(&FILE.replace(from, to)).unwrap_err().message;
            assert!(message.contains(expected), "{to}: {message}");
        }
    }

    #[test]
    fn endpoints_stand_in_place_of_members() {
        let file = parse("version = 1\nendpoints = [' a:1', 'https://b:2']").unwrap();
        assert_eq!(
            (file.connect.endpoints, file.members.len()),
            (vec!["a:1".into(), "https://b:2".into()], 0)
        );
        for text in [
            "version = 1\nendpoints = ['a:1,b:2']".to_owned(),
            "version = 1\nendpoints = 'a:1'".to_owned(),
            FILE.replace("store = \"backups\"", "endpoints = ['a:1']"),
        ] {
            assert!(parse(&text).unwrap_err().message.contains("line 2, key `endpoints`"), "{text}");
        }
        assert!(parse("version = 1\nendpoints = []").is_err());
    }

    #[test]
    fn a_password_in_the_file_is_refused_and_not_repeated() {
        let message = parse(&FILE.replace("[releases]", "[client]\npassword = \"hunter2\"\n[releases]"))
            .unwrap_err()
            .message;
        assert!(message.contains("password-file") && !message.contains("hunter2"), "{message}");
    }
}
