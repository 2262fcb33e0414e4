//! What `init` ends with: what to keep elsewhere, and the command that starts the job.

use std::path::PathBuf;

use etcdplus_base::{Result, shell};
use etcdplus_repository::Backup;
use serde::Serialize;

use super::first_backup::{FirstBackup, Verified};
use super::folder::Folder;
use crate::commands::backup::headline;
use crate::table;

#[derive(Serialize)]
pub(super) struct Outcome {
    cluster_file: PathBuf,
    backup: Backup,
    verified: Verified,
    /// The unit, or the chart's values.
    job_file: PathBuf,
    keep: Vec<Kept>,
    /// The members whose certificates and keys no backup holds.
    members_without_files: Vec<String>,
    /// The commands that bring the cluster back, in a folder that holds what was kept.
    restore: Vec<String>,
    start: String,
}

#[derive(Serialize)]
struct Kept {
    path: PathBuf,
    why: &'static str,
}

impl Outcome {
    pub(super) fn of(folder: &Folder, first: FirstBackup, job_file: PathBuf, start: String) -> Result<Self> {
        let document = folder.document()?;
        let setting = |key: &str| document.backup.get(key).map(toml::Spanned::get_ref);
        let path = |key: &str| Some(folder.resolve(setting(key)?.as_str()?));
        let keep = [
            (
                Some(folder.backup_key()),
                "opens every backup, and nothing can replace it; the job does not need it",
            ),
            (Some(folder.cluster_file()), "says where the backups are, and who has signed them"),
            (path("signing-key"), "signs the backups of the restored cluster"),
            (
                path("store-env-file").or(Some(folder.store_env()).filter(|it| it.exists())),
                "leads into the store",
            ),
            (path("store-cacert"), "vouches for the store's server"),
        ];
        let keep = Vec::from_iter(keep.into_iter().filter_map(|(path, why)| Some(Kept { path: path?, why })));
        let is_unseen = |member: &&toml::Spanned<_>| lacks_files(member.get_ref());
        let unseen = document.members.iter().filter(is_unseen).filter(|_| document.statefulset.is_none());
        let [file, key] =
            [folder.cluster_file(), folder.backup_key()].map(|path| shell::quote(path.display()));
        let has_files = first.backup.manifest.files.is_some();
        let steps = has_files.then_some("backup files latest --to /").into_iter().chain(["restore latest"]);
        Ok(Self {
            cluster_file: folder.cluster_file(),
            members_without_files: unseen.map(|member| member.get_ref().name.clone()).collect(),
            restore: steps
                .map(|step| format!("etcdctl-plus {step} --cluster {file} --identity {key}"))
                .collect(),
            backup: first.backup,
            verified: first.verified,
            job_file,
            keep,
            start,
        })
    }

    pub(super) fn text(&self) -> String {
        let verified = match self.verified {
            Verified::Checksum => {
                "Its checksum holds. Its content was not examined, since backup.key is not here."
            }
            Verified::Content => "It opens with backup.key, and every page and record is sound.",
            Verified::Drill => "A real etcd has started on it, and agrees with it.",
        };
        let keep = table::align(
            self.keep.iter().map(|it| vec![format!("  {}", it.path.display()), it.why.to_owned()]),
        );
        let unseen = match self.members_without_files.join(", ") {
            names if names.is_empty() => names,
            names => format!(
                "\n  and the certificates and keys of {names}, or their CA's key: they are not on this host"
            ),
        };
        format!(
            "Created {}\n{verified}\n\n\
             Keep these where the loss of this cluster and this host does not reach:\n{keep}{unseen}\n\n\
             With them back in place, this restores the cluster:\n  {}\n\n\
             Start the job:\n  {}",
            headline(&self.backup),
            self.restore.join("\n  "),
            self.start
        )
    }
}

/// Only the files of a process on this host, or of this node under kubeadm, are included.
fn lacks_files(member: &etcdplus_hosts::cluster_file::MemberTable) -> bool {
    let uses_tls = [&member.client_url, &member.peer_url].iter().any(|url| url.starts_with("https:"));
    uses_tls
        && member.manifest.is_none()
        && member.unit.is_none()
        && member.flags.is_none()
        && member.config_file.is_none()
}
