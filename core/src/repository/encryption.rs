//! Whether a store is encrypted, and to whom. Its newest backup decides.

use super::layout::{Repository, data_key};
use super::manifest::BackupId;
use crate::Result;

/// The newest backup of an encrypted store.
pub(crate) struct Encryption {
    pub(crate) backup: BackupId,
    /// Empty if its manifest does not name them, or cannot be read.
    pub(crate) recipients: Vec<String>,
}

impl Repository {
    /// A plain import or a plain backup of a stopped member is a one-off, and does not end the encryption.
    pub(crate) fn encryption(&self) -> Result<Option<Encryption>> {
        for (position, entry) in self.entries()?.into_iter().rev().enumerate() {
            if position > 0 && entry.cluster_id.is_none() {
                continue;
            }
            let (is_encrypted, recipients) = match self.manifest(&entry) {
                Ok(manifest)
                    if !manifest.data.encrypted && (manifest.stale || manifest.imported_from.is_some()) =>
                {
                    continue;
                }
                Ok(manifest) => (manifest.data.encrypted, manifest.data.recipients),
                Err(_) => (self.data_sizes()?.contains_key(&data_key(&entry.id, true)), Vec::new()),
            };
            return Ok(is_encrypted.then_some(Encryption { backup: entry.id, recipients }));
        }
        Ok(None)
    }
}

/// The warning for plaintext that goes into an encrypted store.
pub(crate) fn not_encrypted(what: &str) -> String {
    format!(
        "{what} is not encrypted, though the store's last backup is; whoever can read the store can read \
         every secret in it, so give --recipient"
    )
}
