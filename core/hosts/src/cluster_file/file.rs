//! A cluster file, once it is checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcdplus_base::{Result, usage};
use etcdplus_client::{ConnectOptions, Connector, Dialer, Direct, Login};
use etcdplus_disk::release::Minor;
use itertools::Itertools;

use super::MemberSpec;
use super::route::Route;

#[derive(Debug, Clone)]
pub struct ClusterFile {
    pub path: PathBuf,
    pub store: Option<String>,
    pub recipients: Vec<String>,
    pub signers: Vec<String>,
    /// Every member's client URL, and the certificates.
    pub connect: ConnectOptions,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    /// Empty if the file has only `endpoints`.
    pub members: Vec<MemberSpec>,
    /// If the members are the pods of a StatefulSet.
    pub route: Option<Arc<Route>>,
}

impl ClusterFile {
    /// The newest etcd of `minor` that a member lists, and that is a file on this machine.
    pub fn local_binary(&self, minor: Minor) -> Option<String> {
        let releases = self.members.iter().flat_map(|member| &member.releases);
        let present = releases.filter(|(version, path)| version.minor == minor && Path::new(path).is_file());
        present.max().map(|(_, path)| path.clone())
    }

    /// The `wal-dir` of the member that has this data directory on this host.
    pub fn local_wal_dir(&self, data_dir: &Path) -> Option<PathBuf> {
        let real = data_dir.canonicalize().ok()?;
        let is_its = |member: &&MemberSpec| member.data_dir.canonicalize().is_ok_and(|path| path == real);
        self.members.iter().filter(is_its).min_by_key(|member| member.ssh.is_some())?.wal_dir.clone()
    }

    /// Counts the members that the file does not mark as learners.
    pub fn count_voters(&self) -> usize {
        self.members.iter().filter(|member| !member.is_standby()).count()
    }

    pub fn member(&self, name: &str) -> Result<&MemberSpec> {
        self.members.iter().find(|member| member.name == name).ok_or_else(|| {
            let names = self.members.iter().map(|member| member.name.as_str()).join(", ");
            usage!("{} has no member {name:?}, only {}", self.path.display(), names)
        })
    }

    fn dialer(&self) -> Arc<dyn Dialer> {
        self.route.clone().map_or(Arc::new(Direct), |route| route)
    }

    /// Reaches this file's pods, and reads the Secrets that it refers to. It accepts an expired client certificate.
    pub fn connector(&self, options: ConnectOptions) -> Result<Connector> {
        self.route.as_deref().map_or(Ok(()), Route::prepare)?;
        Connector::through(self.dialer(), options)
    }

    /// `path` may refer to a Secret.
    pub fn login(&self, user: String, path: &Path) -> Result<Login> {
        Login::from_password_file(self.dialer().as_ref(), user, path)
    }
}
