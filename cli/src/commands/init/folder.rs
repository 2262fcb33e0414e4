//! The files that `init` writes. Only their owner can read them.

use std::io::Write;
use std::path::{Path, PathBuf};

use etcdplus_base::files::{self, Draft};
use etcdplus_base::{IoContext, Result, refused, usage};
use etcdplus_hosts::cluster_file::Document;

/// With the prefix `etcd-backup-`, it fits the name of a Helm release.
const LONGEST_NAME: usize = 40;

/// The first line of the files that a later run may write anew.
const MARK: &str = "# Written by `etcdctl-plus init`.";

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

    pub(super) fn is_own(&self, path: &Path) -> bool {
        files::read_text(path).is_ok_and(|text| text.starts_with(MARK))
    }

    pub(super) fn require_own_or_none(&self, path: &Path) -> Result<()> {
        match path.symlink_metadata().is_err() || self.is_own(path) {
            true => Ok(()),
            false => Err(refused!("{} exists, and `init` has not written it", path.display())
                .next("move it away, or give another --dir")),
        }
    }

    /// `text` goes on from the first line, which is a comment.
    pub(super) fn write_anew(&self, path: &Path, text: &str) -> Result<()> {
        self.require_own_or_none(path)?;
        files::create_dirs(&self.dir)?;
        files::write(path, format!("{MARK}{text}").as_bytes())
    }

    /// Whoever gets a copy of the store must not get the keys with it.
    pub(super) fn require_outside(&self, store: &str) -> Result<()> {
        let real = |path: &Path| {
            let (path, there) = (std::path::absolute(path).ok()?, files::nearest_existing(path));
            Some(there.canonicalize().ok()?.join(path.strip_prefix(std::path::absolute(there).ok()?).ok()?))
        };
        let store = Some(store.trim_start_matches("file://")).filter(|store| !store.contains("://"));
        match store.and_then(|store| real(Path::new(store)).zip(real(&self.dir))) {
            Some((store, dir)) if dir.starts_with(&store) => {
                Err(refused!("the keys would lie inside the store, {}", store.display())
                    .next("give a --dir outside it"))
            }
            _ => Ok(()),
        }
    }

    /// The file's text, which `make` gives if there is none yet.
    pub(super) fn keep_or_write(&self, path: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
        if path.symlink_metadata().is_err() {
            self.write_new(path, &make()?)?;
        }
        files::read_text(path)
    }
}
