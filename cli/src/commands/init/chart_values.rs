//! The values for the Helm chart: the cluster file as a pod needs it, and the files that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use etcdplus_base::{Error, Result, files, shell};
use etcdplus_hosts::cluster_file::Document;
use etcdplus_kube::{Kind, Reference};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::given::spanned;

const HEADER: &str =
    " It holds keys, and is written anew from cluster.toml: put values of your own in a second file.\n";
const ETCD_IN_THE_IMAGE: &str = "/usr/local/bin/etcd";
/// Of this host. The first backup has those files, and is kept for them.
const OF_THIS_HOST: [&str; 4] = ["include", "listen", "metrics-file", "temp-dir"];
const FILES: [(&str, &str); 5] = [
    ("signing-key", "signing.key"),
    ("identity", "drill.key"),
    ("store-cacert", "store-ca.crt"),
    ("store-env-file", "store.env"),
    ("copy-to-env-file", "copy-to.env"),
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Values {
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    kubeadm: bool,
    clusters: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    statefulsets: BTreeMap<String, StatefulSet>,
    files: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatefulSet {
    namespace: String,
    name: String,
    secrets: BTreeSet<String>,
    config_maps: BTreeSet<String>,
}

/// Returns the file, and the command that installs the chart with it.
pub(super) fn write(
    folder: &Folder,
    image: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<(PathBuf, String)> {
    let (path, mut document) = (folder.values(), folder.document()?);
    let earlier = || yaml_serde::from_str::<Values>(&files::read_text(&path).ok()?).ok()?.image;
    let image = image.map(str::to_owned).or_else(earlier);
    let mut values = Values { image, kubeadm: document.backup.contains_key("kubeadm"), ..Values::default() };
    values.take_files(folder, &mut document)?;
    if let Some(table) = document.statefulset.as_mut().map(toml::Spanned::get_mut) {
        // A pod has its service account.
        (table.kubeconfig, table.context) = (None, None);
        let set = values.statefulsets.entry(folder.name.clone()).or_default();
        (set.namespace, set.name) = (table.namespace.clone(), table.name.clone());
    }
    document.backup.retain(|key, _| !OF_THIS_HOST.contains(&key.as_str()));
    document.backup.entry("boot".to_owned()).and_modify(|etcd| *etcd = spanned(ETCD_IN_THE_IMAGE.into()));
    values.clusters.insert(folder.name.clone(), document.text()?);
    // In YAML's JSON form, since Helm takes a plain `no` or `on` for a boolean.
    let text = serde_json::to_string_pretty(&values).map_err(Error::failed)?;
    folder.write_anew(&path, &format!("{HEADER}{text}\n"))?;

    if values.image.is_none() {
        notes.push(
            "no image is published: build deploy/Containerfile, push it, and run this again with --image"
                .to_owned(),
        );
    }
    let is_mounted = document.store.as_deref().is_some_and(|store| store.starts_with("file://"));
    if !is_mounted && !document.backup.contains_key("store-env-file") {
        notes.push("the values hold no credentials for the store: give the chart's service account an identity that has access".to_owned());
    }
    let own = values.statefulsets.values().next().map(|set| set.namespace.as_str());
    let namespace = own.unwrap_or(if values.kubeadm { "kube-system" } else { "etcd-backup" });
    let [chart, namespace, file] =
        [&chart().display().to_string(), namespace, &path.display().to_string()].map(shell::quote);
    let release = format!("etcd-backup-{}", folder.name);
    Ok((
        path,
        format!(
            "helm upgrade --install {release} {chart} --namespace {namespace} --create-namespace --values {file}"
        ),
    ))
}

impl Values {
    /// The chart puts them beside the cluster file.
    fn take_files(&mut self, folder: &Folder, document: &mut Document) -> Result<()> {
        let mut take = |path: &str, ending: &str| {
            let name = format!("{}.{ending}", folder.name);
            files::read_text(&folder.resolve(path))
                .map(|text| self.files.insert(name.clone(), text))
                .map(|_| name)
        };
        for (key, ending) in FILES {
            if let Some(path) = document.backup.get(key).and_then(|path| path.get_ref().as_str()) {
                document.backup.insert(key.to_owned(), spanned(take(path, ending)?.into()));
            }
        }
        let Some(client) = &mut document.client else { return Ok(()) };
        let certificates = [
            (&mut client.cacert, "ca.crt"),
            (&mut client.cert, "client.crt"),
            (&mut client.key, "client.key"),
        ];
        // On a kubeadm node the pod reads the node's own, which are renewed there.
        let all = certificates
            .into_iter()
            .filter(|_| !self.kubeadm)
            .chain([(&mut client.password_file, "password.txt")]);
        for (path, ending) in all.filter_map(|(path, ending)| Some((path.as_mut()?, ending))) {
            match Reference::parse(path).filter(|_| document.statefulset.is_some()) {
                Some(reference) => {
                    let (reference, set) = (
                        reference.map_err(Error::usage)?,
                        self.statefulsets.entry(folder.name.clone()).or_default(),
                    );
                    if reference.kind == Kind::Secret { &mut set.secrets } else { &mut set.config_maps }
                        .insert(reference.name);
                }
                None => *path = take(path, ending)?,
            }
        }
        Ok(())
    }
}

/// Where a package has put it, or else where a checkout has it.
fn chart() -> PathBuf {
    let program = std::env::current_exe().unwrap_or_default();
    let places = ["share/doc/etcdctl-plus/deploy/chart", "deploy/chart"];
    let near = program
        .ancestors()
        .skip(1)
        .take(3)
        .chain([Path::new(".")])
        .flat_map(|dir| places.map(|it| dir.join(it)));
    near.into_iter().find(|dir| dir.join("Chart.yaml").is_file()).unwrap_or("./deploy/chart".into())
}
