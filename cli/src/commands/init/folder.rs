//! The files that `init` writes. Only their owner can read them.

use std::io::Write;
use std::path::{Path, PathBuf};

use etcdplus_base::files::{self, Draft};
use etcdplus_base::{IoContext, Result, usage};
use etcdplus_hosts::cluster_file::Document;

/// With the prefix `etcd-backup-`, it fits the name of a Helm release.
const LONGEST_NAME: usize = 40;

pub(super) struct Folder {
    dir: PathBuf,
    /// Fit for a unit, a Helm release and the key of a Secret.
    pub name: String,
}

impl Folder {
    pub(super) fn at(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir)).cannot("find", dir)?;
        if dir.to_str().is_none_or(|text| text.contains(char::is_control) || text.contains("/~/"))
            || dir.is_file()
        {
            return Err(usage!("{} cannot be the folder for the settings", dir.display())
                .next("give --dir the whole path of a folder, such as /etc/etcdctl-plus/prod"));
        }
        let last = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let words =
            Vec::from_iter(last.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()));
        let name = format!("{:.LONGEST_NAME$}", words.join("-")).trim_end_matches('-').to_owned();
        Ok(Self { dir, name: if name.is_empty() { "etcd".to_owned() } else { name } })
    }

    pub(super) fn cluster_file(&self) -> PathBuf {
        self.dir.join("cluster.toml")
    }

    pub(super) fn backup_key(&self) -> PathBuf {
        self.dir.join("backup.key")
    }

    pub(super) fn drill_key(&self) -> PathBuf {
        self.dir.join("drill.key")
    }

    pub(super) fn signing_key(&self) -> PathBuf {
        self.dir.join("signing.key")
    }

    pub(super) fn password(&self) -> PathBuf {
        self.dir.join("etcd-password.txt")
    }

    pub(super) fn store_env(&self) -> PathBuf {
        self.dir.join("store.env")
    }

    pub(super) fn unit(&self) -> PathBuf {
        self.dir.join(format!("etcd-backup-{}.service", self.name))
    }

    pub(super) fn values(&self) -> PathBuf {
        self.dir.join("values.yaml")
    }

    /// A path in the cluster file.
    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        self.dir.join(path)
    }

    pub(super) fn document(&self) -> Result<Document> {
        Document::read(&self.cluster_file())
    }

    /// Fails if the file exists, so that of two runs at once only one gets through.
    pub(super) fn write_new(&self, path: &Path, text: &str) -> Result<()> {
        files::create_dirs(&self.dir)?;
        let draft = Draft::beside(path)?;
        draft.file().write_all(text.as_bytes()).cannot("write", path)?;
        draft.publish(false)
    }

    /// The file's text, which `make` gives if there is none yet.
    pub(super) fn keep_or_write(&self, path: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
        if path.symlink_metadata().is_err() {
            self.write_new(path, &make()?)?;
        }
        files::read_text(path)
    }
}
