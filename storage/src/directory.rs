//! A store in a local or mounted directory. Files are 0600, directories 0700, and every change is synced.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::time::SystemTime;

use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;

use crate::{Error, Object, Result, Store, Upload};

/// Starts the name of a file that is still being written. Listings hide all dot files.
const PARTIAL_PREFIX: &str = ".etcdplus-partial-";
const WRITEBACK_LEN: u64 = 4 << 20;

pub(crate) struct Directory {
    root: PathBuf,
    location: String,
}

impl Directory {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { location: root.display().to_string(), root }
    }

    fn begin(&self, key: &str) -> Result<PartialFile> {
        let target = self.root.join(key);
        let parent = parent_of(&target);
        let file = create_synced_dirs(parent)
            .and_then(|()| tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(parent))
            .map_err(|error| failure("write", &target, &error))?;
        Ok(PartialFile { file, target, has_gap: false, len: 0 })
    }
}

impl Store for Directory {
    fn location(&self) -> &str {
        &self.location
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(self.begin(key)?))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        let mut partial = self.begin(key)?;
        partial.write_all(content).map_err(|error| failure("write", &partial.target, &error))?;
        Box::new(partial).commit()
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        let path = self.root.join(key);
        let mut file = File::open(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NotFound(path.display().to_string()),
            _ => failure("read", &path, &error),
        })?;
        // File systems refuse to seek far past the end.
        (file.metadata())
            .and_then(|metadata| file.seek(SeekFrom::Start(offset.min(metadata.len()))))
            .map_err(|error| failure("read", &path, &error))?;
        Ok(Box::new(file.take(length.unwrap_or(u64::MAX))))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let mut objects: Vec<Object> = Vec::new();
        let start = self.root.join(folder);
        visit_files(&start, &mut |path, metadata| {
            let key = path.strip_prefix(&self.root).ok().and_then(Path::to_str);
            if let Some(key) = key.filter(|_| !name_starts_with(path, ".")) {
                objects.push(Object { key: key.to_owned(), size: metadata.len() });
            }
            Ok(())
        })
        .map_err(|error| failure("list", &start, &error))?;
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    fn modified(&self, key: &str) -> Result<Option<SystemTime>> {
        let path = self.root.join(key);
        fs::metadata(&path)
            .map(|metadata| metadata.modified().ok())
            .map_err(|error| failure("examine", &path, &error))
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        match fs::remove_file(&path).and_then(|()| sync_dir(parent_of(&path))) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failure("delete", &path, &error)),
            _ => Ok(()),
        }
    }

    fn sweep(&self, age: Duration, _is_ours: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize> {
        let mut removed: usize = 0;
        visit_files(&self.root, &mut |path, metadata| {
            if name_starts_with(path, PARTIAL_PREFIX)
                && metadata.modified()?.elapsed().unwrap_or_default() >= age
            {
                fs::remove_file(path)?;
                removed += 1;
            }
            Ok(())
        })
        .map_err(|error| failure("clean", &self.root, &error))?;
        Ok(removed)
    }
}

struct PartialFile {
    file: NamedTempFile,
    target: PathBuf,
    /// A write has failed, so the file must never get its name.
    has_gap: bool,
    len: u64,
}

impl Write for PartialFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self
            .file
            .as_file_mut()
            .write(bytes)
            .inspect_err(|error| self.has_gap |= error.kind() != ErrorKind::Interrupted)?;
        let stretch = self.len / WRITEBACK_LEN;
        self.len += written as u64;
        if self.len / WRITEBACK_LEN > stretch {
            // On Linux this starts the writeback without waiting. One large sync at the end would be slower, and
            // would hold up the syncs of an etcd on the same disk.
            let _ = fadvise(self.file.as_file(), 0, None, Advice::DontNeed);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for PartialFile {
    fn commit(self: Box<Self>) -> Result<()> {
        let Self { file, target, has_gap, .. } = *self;
        if has_gap {
            return Err(failure("write", &target, &io::Error::other("a part of it was not written")));
        }
        file.as_file()
            .sync_all()
            .and_then(|()| file.persist_noclobber(&target).map_err(|failure| failure.error))
            .and_then(|_| sync_dir(parent_of(&target)))
            .map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => Error::AlreadyExists(target.display().to_string()),
                _ => failure("write", &target, &error),
            })
    }
}

/// Calls `visit` for each file below `dir`. What vanishes meanwhile is skipped.
fn visit_files(dir: &Path, visit: &mut dyn FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        let visited = match entry.file_type()?.is_dir() {
            // Only root can read it, and a store is often a volume of its own.
            true if entry.file_name() == "lost+found" => Ok(()),
            true => visit_files(&path, visit),
            false => fs::metadata(&path).and_then(|metadata| visit(&path, &metadata)),
        };
        match visited {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn create_synced_dirs(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let parent = parent_of(dir);
    create_synced_dirs(parent)?;
    DirBuilder::new().mode(0o700).recursive(true).create(dir)?;
    sync_dir(parent)
}

fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn name_starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn failure(action: &'static str, path: &Path, error: &io::Error) -> Error {
    Error::Failed { action, location: path.display().to_string(), reason: error.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_with_a_failed_write_cannot_be_committed() {
        let root = tempfile::tempdir().unwrap();
        let mut upload = Box::new(Directory::new(root.path().into()).begin("x").unwrap());
        upload.write_all(b"half").unwrap();
        *upload.file.as_file_mut() = File::open(upload.file.path()).unwrap();
        upload.write_all(b"not writable").unwrap_err();
        upload.commit().unwrap_err();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
