//! Symbolic links inside `member/`. The usual one gives the WAL a disk of its own, and a restore keeps it there.

use std::fmt::{self, Display};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::DataDir;
use crate::error::IoContext;
use crate::{Error, Result, files};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    path: PathBuf,
    /// As it is written, since it may have to work inside a container too.
    text: PathBuf,
    pub(super) target: PathBuf,
}

impl Link {
    /// `None` also for a link that leads nowhere.
    fn at(path: PathBuf) -> Option<Self> {
        Some(Self { text: fs::read_link(&path).ok()?, target: path.canonicalize().ok()?, path })
    }

    fn is_of_the_wal(&self) -> bool {
        self.path.ends_with("member/wal")
    }

    pub(crate) fn after_a_restore(&self) -> String {
        match self.is_of_the_wal() {
            true => format!("{self}, and the new WAL goes there too"),
            false => format!(
                "{self}, which only the old data keeps; to keep that disk, make the data directory the link"
            ),
        }
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is a symbolic link to {}", self.path.display(), self.target.display())
    }
}

impl DataDir {
    /// The outermost first.
    pub(crate) fn links(&self) -> Vec<Link> {
        let paths = [self.member(), self.member().join("snap"), self.database(), self.member().join("wal")];
        paths.into_iter().filter_map(Link::at).collect()
    }

    /// The link itself moves aside with `member/`, so this file remembers it.
    fn wal_link_record(&self) -> PathBuf {
        self.work_dir().join("wal-link.json")
    }

    pub(super) fn recorded_wal_link(&self) -> Option<Link> {
        serde_json::from_slice(&fs::read(self.wal_link_record()).ok()?).ok()
    }

    /// Comes before `member/` moves. A relative link would lead nowhere from the new place.
    pub(super) fn prepare_links_for_a_move(&self) -> Result<()> {
        let (of_wal, others): (Vec<Link>, Vec<Link>) =
            self.links().into_iter().partition(Link::is_of_the_wal);
        match of_wal.first() {
            Some(link) => {
                self.create_dirs(&self.work_dir())?;
                // Its text counts from the real place of `member/`, which the new one will not have if that is a link.
                let text = if self.member().is_symlink() { &link.target } else { &link.text };
                let record = serde_json::to_vec(&Link { text: text.clone(), ..link.clone() })
                    .map_err(Error::failed)?;
                files::write(&self.wal_link_record(), &record)?;
            }
            None => files::remove(&self.wal_link_record())?,
        }
        others
            .iter()
            .filter(|link| link.text.is_relative())
            .try_for_each(|link| relink(&link.path, &link.target))
    }

    /// Makes `member/wal` of `from`, whose segments have moved out, the link that this directory had.
    pub(super) fn restore_wal_link(&self, from: &Self) -> Result<()> {
        let Some(link) =
            self.recorded_wal_link().filter(|link| Some(&link.target) == self.separate_wal().as_ref())
        else {
            return Ok(());
        };
        files::remove(&from.wal())?;
        relink(&from.wal(), &link.text)
    }
}

/// Atomically.
fn relink(path: &Path, target: &Path) -> Result<()> {
    let draft = path.with_added_extension("etcdctl-plus");
    files::remove(&draft)?;
    symlink(target, &draft).cannot("create the link", &draft)?;
    files::rename(&draft, path)
}
