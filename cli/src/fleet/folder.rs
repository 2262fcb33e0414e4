//! Which files of the folder are clusters.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcdplus_base::{Error, ErrorKind, FleetCluster, Result, failed, files};

/// By name. Editors and Kubernetes keep files of their own under names that start with a dot.
pub(crate) fn clusters_in(dir: &Path) -> Result<Vec<Arc<FleetCluster>>> {
    let wrong =
        |error: Error| error.with_kind(ErrorKind::Usage).next("give --fleet a folder of cluster files");
    let unreadable = |error: std::io::Error| wrong(failed!("cannot read {}: {error}", dir.display()));
    dir.read_dir().map_err(unreadable)?;
    let cluster = |file: PathBuf| {
        let name = file.file_name()?.to_string_lossy().strip_suffix(".toml")?.to_owned();
        (!name.is_empty() && !name.starts_with('.')).then(|| Arc::new(FleetCluster { name, file }))
    };
    let mut clusters = Vec::from_iter(files::list(dir).map_err(wrong)?.into_iter().filter_map(cluster));
    clusters.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(clusters)
}

/// For a report, in which no cluster at all must not pass for no trouble.
pub(crate) fn require_clusters_in(dir: &Path) -> Result<Vec<Arc<FleetCluster>>> {
    Some(clusters_in(dir)?).filter(|clusters| !clusters.is_empty()).ok_or_else(|| {
        failed!("{} holds no cluster file", dir.display())
            .next("put a file there for each cluster, such as prod.toml")
    })
}
