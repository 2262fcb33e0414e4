//! The table `[statefulset]`.

use std::sync::Arc;

use etcdplus_base::Result;
use etcdplus_kube::{ApiServer, Kubeconfig, is_name};
use toml::Spanned;

use super::parser::{Parser, flaw_of_path};
use super::{RouteKind, StatefulSetSpec, StatefulSetTable};

/// The name of the image in the archive from `make dist`.
pub const DEFAULT_TOOL_IMAGE: &str = concat!("localhost/etcdctl-plus:", env!("CARGO_PKG_VERSION"));

impl Parser {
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
            tool_resources: table.tool_resources.as_ref().map(|it| serde_json::json!(it)),
            is_direct: table.route == Some(RouteKind::Direct),
        }))
    }
}
