//! Looks at directory trees.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// `root` and everything below it. A missing one has nothing.
pub(crate) fn paths(root: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(root).into_iter().flatten().flat_map(|entry| paths(&entry.unwrap().path()));
    root.exists().then(|| root.to_owned()).into_iter().chain(children).collect()
}

/// The SHA-256 of each file, by its path from `root`.
pub(crate) fn digests(root: &Path) -> BTreeMap<PathBuf, String> {
    let files = paths(root).into_iter().filter(|path| path.is_file());
    files
        .map(|path| (path.strip_prefix(root).unwrap().to_owned(), sha256(&fs::read(path).unwrap())))
        .collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
