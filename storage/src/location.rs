//! Turns what the user wrote after `--store` into a store.

use std::path::PathBuf;
use std::sync::Arc;

use crate::directory::Directory;
use crate::{Error, Result, Store};

/// Settings of the stores that need some. They are the same for reading and writing.
#[derive(Debug, Clone, Default)]
pub struct Options {}

/// Opens a directory or a URL. Nothing is contacted or created yet.
/// Network stores do their I/O on `runtime`, which must be multi-threaded.
pub fn open(location: &str, _options: &Options, _runtime: &tokio::runtime::Handle) -> Result<Arc<dyn Store>> {
    let invalid = |reason: String| Error::Configuration { location: location.to_owned(), reason };
    let root: PathBuf = match location.split_once("://") {
        None if location.is_empty() => return Err(invalid("the location is empty".to_owned())),
        None => location.into(),
        Some(("file", _)) => {
            url::Url::parse(location).ok().and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
                invalid("a file URL needs an absolute path, as in file:///var/backups".to_owned())
            })?
        }
        Some((scheme, _)) => return Err(invalid(format!("{scheme}:// is not a known kind of store"))),
    };
    Ok(Arc::new(Directory::new(root)))
}
