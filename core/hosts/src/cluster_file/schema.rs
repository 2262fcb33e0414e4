//! The cluster file as it is written. docs/reference/cluster-file.md explains each key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Spanned;

/// The keys of `[releases]` are checked later, so that an unquoted `3.5.30 = ...` gets a message of its own.
pub(crate) type Releases = BTreeMap<String, Spanned<toml::Value>>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Document {
    pub version: Spanned<u32>,
    pub store: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<String>,
    /// In place of `members`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub backup: BTreeMap<String, Spanned<toml::Value>>,
    pub statefulset: Option<Spanned<StatefulSetTable>>,
    pub client: Option<ClientTable>,
    #[serde(default)]
    pub releases: Releases,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Spanned<MemberTable>>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ClientTable {
    pub cacert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub user: Option<String>,
    pub password_file: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SupervisorKind {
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
pub struct StatefulSetTable {
    pub namespace: String,
    pub name: String,
    pub container: Option<String>,
    pub tool_image: Option<String>,
    pub tool_resources: Option<Resources>,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
    pub route: Option<RouteKind>,
}

/// As a container's `resources`. Kubernetes checks the amounts.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    requests: Option<toml::Table>,
    limits: Option<toml::Table>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RouteKind {
    PortForward,
    Direct,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    #[default]
    Docker,
    Podman,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct MemberTable {
    pub name: String,
    pub client_url: String,
    pub peer_url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_client_urls: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_peer_urls: Vec<String>,
    pub learner: Option<bool>,
    pub data_dir: String,
    pub wal_dir: Option<String>,
    pub supervisor: SupervisorKind,

    pub flags: Option<Vec<String>>,
    pub config_file: Option<String>,
    pub working_dir: Option<String>,
    pub unit: Option<String>,
    pub unit_dir: Option<String>,
    pub manifest: Option<String>,
    pub kubelet_delay: Option<String>,
    pub start_command: Option<String>,
    pub stop_command: Option<String>,
    pub status_command: Option<String>,

    pub pod: Option<String>,
    pub container: Option<String>,
    pub engine: Option<Engine>,
    pub ssh: Option<String>,
    pub ssh_options: Option<Vec<String>>,
    pub sudo: Option<bool>,
    pub tool: Option<String>,

    /// Adds to the file's own table, and wins over it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: Releases,
}
