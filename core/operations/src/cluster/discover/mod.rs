//! `cluster discover`: writes a cluster file.

mod containers;
mod found;
mod live;
mod statefulset;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcdplus_base::files::Draft;
use etcdplus_base::{IoContext, Recipients, Result, refused};
use etcdplus_client::{ConnectOptions, Login};
use etcdplus_disk::release::Version;
use etcdplus_hosts::cluster_file::{ClientTable, Document, Engine};
use etcdplus_kube::Kubeconfig;
use etcdplus_repository::{Catalog, History, Repository};
use toml::Spanned;

use self::found::{Found, absolute};

pub struct Discovery {
    pub connect: ConnectOptions,
    pub kubeadm: Option<PathBuf>,
    pub password_file: Option<PathBuf>,
    pub store: Option<String>,
    pub signers: Vec<String>,
    /// Where to write the file. It is never replaced.
    pub out: Option<PathBuf>,
}

pub struct Discovered {
    pub document: Document,
    /// What could not be seen from here, and must be checked.
    pub guesses: Vec<String>,
    /// The certificates, keys and settings files of the members that run on this host.
    pub member_files: Vec<PathBuf>,
}

impl Discovered {
    pub fn text(&self) -> Result<String> {
        let remark = |guess: &String| format!("# Check: {}\n", guess.replace(char::is_control, " "));
        Ok(String::from_iter(self.guesses.iter().map(remark)) + &self.document.text()?)
    }
}

/// What to look at.
pub enum Subject {
    /// The members at the endpoints.
    Live,
    StatefulSet {
        /// `NAMESPACE/NAME`.
        name: String,
        kubeconfig: Kubeconfig,
        tool_image: Option<String>,
    },
    /// The containers on this host that have these names.
    Containers { names: Vec<String>, is_podman: bool },
}

/// If no recipients are given, the file gets those of the backups in `repository`.
pub fn discover(
    request: &Discovery,
    subject: &Subject,
    given: &Recipients,
    repository: Option<&Repository>,
) -> Result<Discovered> {
    if let Some(out) = request.out.as_ref().filter(|out| out.exists()) {
        return Err(refused!("{} already exists", out.display()).next("choose another name"));
    }
    let mut found = match subject {
        Subject::Live => live::find(&request.connect, request.kubeadm.as_deref())?,
        Subject::StatefulSet { name, kubeconfig, tool_image } => {
            statefulset::find(name, kubeconfig, tool_image.as_deref())?
        }
        Subject::Containers { names, is_podman } => {
            containers::find(names, if *is_podman { Engine::Podman } else { Engine::Docker })?
        }
    };
    let release = |(version, location): (Version, String)| {
        (version.to_string(), Spanned::new(0..0, toml::Value::String(location)))
    };
    let document = Document {
        version: Spanned::new(0..0, 1),
        store: request
            .store
            .as_ref()
            .map(|store| if store.contains("://") { store.clone() } else { absolute(Path::new(store)) }),
        recipients: found.recipients(given, repository),
        signers: request.signers.clone(),
        endpoints: Vec::new(),
        backup: BTreeMap::new(),
        client: Some(found.client(request)).filter(|client| *client != ClientTable::default()),
        statefulset: found.statefulset.map(|table| Spanned::new(0..0, table)),
        releases: found.releases.into_iter().map(release).collect(),
        members: found.members.into_iter().map(|table| Spanned::new(0..0, table)).collect(),
    };
    let discovered = Discovered { document, guesses: found.guesses, member_files: found.member_files };
    if let Some(out) = &request.out {
        let draft = Draft::beside(out)?;
        std::io::Write::write_all(&mut draft.file(), discovered.text()?.as_bytes()).cannot("write", out)?;
        draft.publish(false)?;
    }
    Ok(discovered)
}

impl Found {
    fn recipients(&mut self, given: &Recipients, repository: Option<&Repository>) -> Vec<String> {
        let inherited = |catalog: Catalog| {
            let identity = catalog.own().ok().flatten().map(History::identity).unwrap_or_default();
            catalog.recipients_for(&identity).ok()
        };
        let Some(repository) = repository.filter(|_| given.is_empty()) else { return given.given().to_vec() };
        match repository.read_until_settled().map(inherited) {
            Ok(Some(found)) if found.is_empty() => {}
            Ok(Some(found)) => {
                self.guess("`recipients` are those of the backups in the store");
                return found.given().to_vec();
            }
            Ok(None) => self.guess("the store is encrypted: add its public keys as `recipients`"),
            Err(error) => {
                self.guess(format!("add `recipients` if the store is encrypted, which is not known: {error}"))
            }
        }
        Vec::new()
    }

    fn client(&mut self, request: &Discovery) -> ClientTable {
        let (connect, found) = (&request.connect, std::mem::take(&mut self.client));
        let user =
            if let Some(Login::Password { user, .. }) = &connect.login { Some(user.clone()) } else { None };
        let path = |path: &Option<PathBuf>| path.as_deref().map(absolute);
        let is_for_that_user = user.is_none() || user == found.user;
        let client = ClientTable {
            cacert: path(&connect.cacert).or(found.cacert),
            cert: path(&connect.cert).or(found.cert),
            key: path(&connect.key).or(found.key),
            user: user.or(found.user),
            password_file: path(&request.password_file).or(found.password_file.filter(|_| is_for_that_user)),
        };
        if client.user.is_some() && client.password_file.is_none() {
            self.guess(
                "the password is not written here: set password-file under [client], or ETCDCTL_PASSWORD",
            );
        }
        client
    }
}
