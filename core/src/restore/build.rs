//! Builds the first state of a new cluster.

use std::fs::File;

use crate::database::Database;

/// A database on this machine.
pub(crate) struct DbFile {
    pub file: File,
    pub database: Database,
}
