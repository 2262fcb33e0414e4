//! The way to a StatefulSet's members and certificates from outside the cluster.

use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use tokio::io::DuplexStream;

use super::server::answer;
use super::{Api, ApiServer, Reference};
use crate::{Error, Result, files};

#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub(crate) server: Arc<ApiServer>,
    /// Each host that is reached by a port-forward, and its pod. Any other is dialled.
    pub(crate) pods: Vec<(String, String)>,
}

impl Route {
    /// The text of a file, or of the Secret or ConfigMap that `path` refers to.
    pub(crate) fn read(route: Option<&Self>, path: &Path) -> Result<String> {
        match route.zip(path.to_str().and_then(Reference::parse)) {
            Some((route, reference)) => reference.map_err(Error::usage)?.read(route.server.as_ref()),
            None => files::read_text(path),
        }
    }

    /// Logs in, which cannot be done from inside the runtime.
    pub(crate) fn prepare(&self) -> Result<()> {
        if self.pods.is_empty() { Ok(()) } else { self.server.client().map(drop) }
    }

    /// `None` if `host` is no pod's. The stream ends at once if nothing listens on that port.
    pub(crate) async fn forward(&self, host: &str, port: u16) -> Option<Result<DuplexStream>> {
        let (_, pod) = self.pods.iter().find(|(known, _)| known.eq_ignore_ascii_case(host))?;
        let open = async {
            let pods = kube_client::Api::<Pod>::namespaced(self.server.client()?, self.server.namespace());
            let mut forward =
                answer(&format!("a port-forward to {pod}"), pods.portforward(pod, &[port])).await?;
            forward.take_stream(port).ok_or_else(|| Error::failed("the port-forward has no stream"))
        };
        Some(open.await)
    }
}
