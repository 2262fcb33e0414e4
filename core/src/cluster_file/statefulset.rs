//! The table `[statefulset]`.

use std::path::Path;
use std::sync::Arc;

use toml::Spanned;

use super::parse::{Parser, flaw_of_path};
use super::{ClusterFile, MemberSpec, RouteKind, StatefulSetTable};
use crate::Result;
use crate::client::{ConnectOptions, Connector, Login};
use crate::kubernetes::{ApiServer, Kubeconfig, Route, is_name};

/// As the archive from `make dist` names itself.
pub(crate) const DEFAULT_TOOL_IMAGE: &str = concat!("localhost/etcdctl-plus:", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub(crate) struct StatefulSetSpec {
    pub(crate) server: Arc<ApiServer>,
    pub(crate) name: String,
    /// etcd's, among those of a pod.
    pub(crate) container: String,
    /// An image of this program.
    pub(crate) tool_image: String,
    /// Whether the members' URLs are dialled, and not reached by port-forwards.
    pub(crate) is_direct: bool,
}

impl Parser<'_> {
    pub(super) fn statefulset(
        &self,
        spanned: &Spanned<StatefulSetTable>,
        given: &Kubeconfig,
    ) -> Result<Arc<StatefulSetSpec>> {
        let table = spanned.get_ref();
        let name = |key: &str, text: &str| match text.trim() {
            name if is_name(name) => Ok(name.to_owned()),
            _ => {
                Err(self.error_in(spanned.span(), key, "it is one name, of small letters, digits and dashes"))
            }
        };
        if let Some(flaw) = table.kubeconfig.as_deref().and_then(flaw_of_path) {
            return Err(self.error_in(spanned.span(), "kubeconfig", flaw));
        }
        let has_variable = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let own_path =
            table.kubeconfig.as_ref().filter(|_| !has_variable).map(|path| self.directory.join(path));
        let kubeconfig = Kubeconfig {
            path: given.path.clone().or(own_path),
            context: given.context.clone().or(table.context.clone()),
        };
        Ok(Arc::new(StatefulSetSpec {
            server: Arc::new(ApiServer::new(kubeconfig, name("namespace", &table.namespace)?)),
            name: name("name", &table.name)?,
            container: name("container", table.container.as_deref().unwrap_or("etcd"))?,
            tool_image: table.tool_image.as_deref().unwrap_or(DEFAULT_TOOL_IMAGE).trim().to_owned(),
            is_direct: table.route == Some(RouteKind::Direct),
        }))
    }
}

impl StatefulSetSpec {
    /// A host that several members name is a Service's, and no pod's.
    pub(super) fn route(&self, members: &[MemberSpec]) -> Route {
        let hosts = |member: &MemberSpec| {
            let urls = [member.client_urls(), member.peer_urls()].concat();
            let host = |url: &String| {
                Some(url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).to_owned())
            };
            Vec::from_iter(
                urls.iter()
                    .filter_map(host)
                    .zip(std::iter::repeat(member.pod().unwrap_or_default().to_owned())),
            )
        };
        let all: Vec<(String, String)> = members.iter().filter(|_| !self.is_direct).flat_map(hosts).collect();
        let is_its_own =
            |(host, pod): &&(String, String)| all.iter().all(|other| other.0 != *host || other.1 == *pod);
        Route { server: self.server.clone(), pods: all.iter().filter(is_its_own).cloned().collect() }
    }
}

impl ClusterFile {
    /// As `Connector::despite_expiry`. It also reaches this file's pods, and reads the Secrets that it refers to.
    pub fn connector(&self, options: ConnectOptions) -> Result<Connector> {
        Connector::through(self.route.as_ref(), options)
    }

    /// As `Login::from_password_file`, where `path` may refer to a Secret.
    pub fn login(&self, user: String, path: &Path) -> Result<Login> {
        Login::from_password_in(self.route.as_ref(), user, path)
    }
}
