//! Whether a store is encrypted, and to whom. Its newest backup decides.

use super::repository::data_key;
use super::{BackupId, Repository};
use crate::Result;

/// The newest backup of an encrypted store.
pub(crate) struct Encryption {
    pub(crate) backup: BackupId,
    /// Empty if its manifest does not name them, or cannot be read.
    pub(crate) recipients: Vec<String>,
}

impl Repository {
    pub(crate) fn encryption(&self) -> Result<Option<Encryption>> {
        let Some(newest) = self.entries()?.pop() else { return Ok(None) };
        let (is_encrypted, recipients) = match self.manifest(&newest) {
            Ok(manifest) => (manifest.data.encrypted, manifest.data.recipients),
            Err(_) => (self.data_sizes()?.contains_key(&data_key(&newest.id, true)), Vec::new()),
        };
        Ok(is_encrypted.then_some(Encryption { backup: newest.id, recipients }))
    }
}

/// The warning for plaintext that goes into an encrypted store.
pub(super) fn not_encrypted(what: &str) -> String {
    format!(
        "{what} is not encrypted, though the store's last backup is; whoever can read the store can read \
         every secret in it, so give --recipient"
    )
}
