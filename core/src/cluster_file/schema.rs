//! The cluster file as it is written. docs/cluster-file.md explains each key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Spanned;

/// The keys of `[releases]` are checked later, so that an unquoted `3.5.30 = ...` gets a message of its own.
pub(crate) type Releases = BTreeMap<String, Spanned<toml::Value>>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    pub(crate) version: Spanned<u32>,
    pub(crate) store: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) recipients: Vec<String>,
    pub(crate) statefulset: Option<Spanned<StatefulSetTable>>,
    pub(crate) client: Option<ClientTable>,
    #[serde(default)]
    pub(crate) releases: Releases,
    pub(crate) members: Vec<Spanned<MemberTable>>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct ClientTable {
    pub(crate) cacert: Option<String>,
    pub(crate) cert: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) password_file: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SupervisorKind {
    #[default]
    Process,
    Systemd,
    StaticPod,
    Command,
    Statefulset,
    Container,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct StatefulSetTable {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) container: Option<String>,
    pub(crate) tool_image: Option<String>,
    pub(crate) kubeconfig: Option<String>,
    pub(crate) context: Option<String>,
    pub(crate) route: Option<RouteKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RouteKind {
    PortForward,
    Direct,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Engine {
    #[default]
    Docker,
    Podman,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct MemberTable {
    pub(crate) name: String,
    pub(crate) client_url: String,
    pub(crate) peer_url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_client_urls: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_peer_urls: Vec<String>,
    pub(crate) learner: Option<bool>,
    pub(crate) data_dir: String,
    pub(crate) wal_dir: Option<String>,
    pub(crate) supervisor: SupervisorKind,

    pub(crate) flags: Option<Vec<String>>,
    pub(crate) config_file: Option<String>,
    pub(crate) working_dir: Option<String>,
    pub(crate) unit: Option<String>,
    pub(crate) unit_dir: Option<String>,
    pub(crate) manifest: Option<String>,
    pub(crate) kubelet_delay: Option<String>,
    pub(crate) start_command: Option<String>,
    pub(crate) stop_command: Option<String>,
    pub(crate) status_command: Option<String>,

    pub(crate) pod: Option<String>,
    pub(crate) container: Option<String>,
    pub(crate) engine: Option<Engine>,
    pub(crate) ssh: Option<String>,
    pub(crate) ssh_options: Option<Vec<String>>,
    pub(crate) sudo: Option<bool>,
    pub(crate) tool: Option<String>,

    /// Adds to the file's own table, and wins over it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) releases: Releases,
}
