//! Takes the wrapping off a file, judging by its content alone, and copies the snapshot inside.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use age::stream::StreamReader;
use age::{DecryptError, Decryptor};
use etcdplus_storage::{Error as StoreError, Store};
use sha2::{Digest, Sha256};

use super::chunk::{CHUNK_LEN, Chunk, Chunks};
use super::digest::{Digester, Digests};
use super::{MAX_WINDOW_LOG, read_failure};
use crate::age_keys::Identities;
use crate::database::dump;
use crate::error::IoContext;
use crate::repository::manifest::StoredData;
use crate::{Error, Meter, Result, bolt, parallel};

pub(crate) const STANDARD_INPUT: &str = "/dev/stdin";
const MAX_LAYERS: usize = 4;
/// etcd recommends 8 GiB at most.
const MAX_SNAPSHOT_LEN: u64 = 1 << 40;
/// bbolt grows its file 16 MiB ahead of its last page.
const MAX_SURPLUS_LEN: u64 = 1 << 30;
/// Enough to tell every format that is told apart here.
const SNIFF_LEN: u64 = 512;
const QUEUE_LEN: usize = 4;
/// How many chunks are written between the syncs that run alongside.
const CHUNKS_PER_SYNC: u64 = 32;

/// Marks the errors of a file or a store, so that they do not pass for damage.
struct Bottom<R> {
    input: R,
    name: String,
}

impl<R: Read> Read for Bottom<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.input.read(buffer) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                Err(error).cannot("read", &self.name).map_err(io::Error::other)
            }
            outcome => outcome,
        }
    }
}

/// A backup's stored bytes, checked against its manifest.
pub(crate) struct StoredReader<'a> {
    input: Bottom<Box<dyn Read + Send>>,
    data: &'a StoredData,
    sha: Sha256,
    size: u64,
}

impl<'a> StoredReader<'a> {
    pub(crate) fn open(store: &dyn Store, data: &'a StoredData) -> Result<Self> {
        let input = store.read(&data.key, 0, None).map_err(|error| match error {
            StoreError::NotFound(_) => Error::damaged(format!("its data is missing: {error}")),
            error => error.into(),
        })?;
        Ok(Self { input: Bottom { input, name: data.key.clone() }, data, sha: Sha256::new(), size: 0 })
    }

    /// Reads what is left, and compares the whole.
    pub(crate) fn finish(mut self) -> Result<()> {
        io::copy(&mut self, &mut io::sink()).map_err(read_failure)?;
        let StoredData { key, size, sha256, .. } = self.data;
        if self.size < *size {
            return Err(Error::damaged(format!(
                "{key} is cut short: {} of {size} bytes are there",
                self.size
            )));
        }
        if hex::encode(self.sha.finalize()) != *sha256 {
            return Err(Error::damaged(format!("{key} does not match the SHA-256 checksum in its manifest")));
        }
        Ok(())
    }
}

impl Read for StoredReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.sha.update(&buffer[..read]);
        self.size += read as u64;
        Ok(read)
    }
}

/// Hands `consume` the file's bytes, or those of the one file inside it if it is a zip archive.
pub(crate) fn read_file<T>(path: &Path, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    // A socket, or another user's pipe, cannot be opened again by name.
    let file = match path == Path::new(STANDARD_INPUT) {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let file = file.cannot("open", path)?;
    let mut magic = [0; 4];
    // A pipe fails here, and is not an archive.
    if file.read_exact_at(&mut magic, 0).is_err() || !matches!(&magic, b"PK\x03\x04" | b"PK\x05\x06") {
        return consume(&mut Bottom { input: file, name: "it".to_owned() });
    }
    let broken = |error: zip::result::ZipError| {
        Error::damaged(format!("it is a zip archive that is cut short or damaged: {error}"))
    };
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    let mut files: Vec<usize> = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(broken)?;
        if entry.is_file() && !entry.name_raw().starts_with(b"__MACOSX/") {
            files.push(index);
        }
    }
    match files.as_slice() {
        &[index] => consume(&mut archive.by_index(index).map_err(broken)?),
        _ => {
            Err(Error::damaged(format!("it is a zip archive of {} files, not of one snapshot", files.len()))
                .next("unpack it, and give the snapshot file"))
        }
    }
}

#[derive(PartialEq)]
pub(crate) enum Content {
    Database,
    Dump,
}

/// Returns a reader of the database or the dump inside any layers of age, zstd and gzip.
pub(crate) fn unwrap_layers<'a>(
    input: &'a mut dyn Read,
    identities: &Identities,
) -> Result<(Content, Box<dyn Read + 'a>)> {
    let mut layer: Box<dyn Read + 'a> = Box::new(input);
    for _ in 0..=MAX_LAYERS {
        let mut head: Vec<u8> = Vec::new();
        layer.by_ref().take(SNIFF_LEN).read_to_end(&mut head).map_err(read_failure)?;
        let whole = Cursor::new(head.clone()).chain(layer);
        layer = match head.as_slice() {
            // The second is a skippable frame, with which pzstd starts.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                Box::new(zstd_decoder(whole).map_err(read_failure)?)
            }
            [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            head if head.starts_with(b"age-encryption.org/") => Box::new(identities.decrypt(whole)?),
            // It comes last, since zstd can leave bbolt's magic number as it is, and just where it was.
            head if bolt::looks_like_bolt(head) => return Ok((Content::Database, Box::new(whole))),
            head if dump::looks_like_dump(head) => return Ok((Content::Dump, Box::new(whole))),
            head => return Err(not_a_snapshot(head)),
        };
    }
    Err(Error::damaged(format!("it is wrapped in more than the limit of {MAX_LAYERS} layers")))
}

fn zstd_decoder<'a>(input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut decoder = zstd::Decoder::with_buffer(BufReader::with_capacity(CHUNK_LEN, input))?;
    decoder.window_log_max(MAX_WINDOW_LOG).map(|()| decoder)
}

fn not_a_snapshot(head: &[u8]) -> Error {
    let unpack = |kind: &str| {
        Error::damaged(format!("it is {kind}, not an etcd snapshot"))
            .next("unpack it, and give the snapshot file")
    };
    match head {
        [] => Error::damaged("it is empty"),
        [b'P', b'K', 3, 4, ..] => unpack("a zip archive in a stream"),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => unpack("an xz file"),
        [b'B', b'Z', b'h', ..] => unpack("a bzip2 file"),
        _ if head.get(257..262) == Some(b"ustar") => unpack("a tar archive"),
        _ if head.starts_with(b"-----BEGIN AGE") => unpack("an armored age file"),
        _ => Error::damaged(format!(
            "it is not an etcd snapshot: it starts with \"{}\"",
            head[..head.len().min(20)].escape_ascii()
        )),
    }
}

/// Copies a snapshot into `output`, while other threads hash and write it.
/// With `keep`, the disk is kept busy all along, so that the caller's final sync has little left to do.
pub(crate) fn copy_snapshot(
    input: &mut dyn Read,
    output: &File,
    keep: bool,
    meter: &dyn Meter,
) -> Result<Digests> {
    thread::scope(|scope| {
        let (to_hasher, to_hash) = sync_channel::<Arc<Chunk>>(QUEUE_LEN);
        let (to_writer, to_write) = sync_channel::<Arc<Chunk>>(QUEUE_LEN);
        let (to_syncer, to_sync) = sync_channel::<()>(1);
        let hasher = scope.spawn(|| {
            let mut digester = Digester::default();
            to_hash.into_iter().for_each(|chunk| digester.update(&chunk));
            digester.finish()
        });
        let syncer = scope.spawn(|| to_sync.into_iter().try_for_each(|()| output.sync_data()));
        let writer = scope.spawn(move || {
            let mut output = output;
            to_write.into_iter().zip(1..).try_for_each(|(chunk, count): (_, u64)| {
                if keep && count.is_multiple_of(CHUNKS_PER_SYNC) {
                    let _ = to_syncer.try_send(());
                }
                output.write_all(&chunk)
            })
        });
        let (mut chunks, mut bound) = (Chunks::of(input), SizeBound::default());
        while let Some(chunk) = chunks.read()?.map(Arc::new) {
            bound.admit(&chunk)?;
            meter.advance(chunk.len() as u64);
            if to_hasher.send(chunk.clone()).is_err() || to_writer.send(chunk).is_err() {
                break;
            }
        }
        drop((to_hasher, to_writer));
        parallel::join(writer).and(parallel::join(syncer)).cannot("write", "the database")?;
        Ok(parallel::join(hasher))
    })
}

/// Ends a stream that cannot be a database's, before it fills the disk.
#[derive(Default)]
struct SizeBound {
    size: u64,
    declared: u64,
}

impl SizeBound {
    fn admit(&mut self, chunk: &[u8]) -> Result<()> {
        if self.size == 0 {
            self.declared = bolt::greatest_declared_len(chunk).unwrap_or(0);
        }
        self.size += chunk.len() as u64;
        if self.declared > MAX_SNAPSHOT_LEN {
            return Err(too_large());
        }
        if self.size > self.declared + MAX_SURPLUS_LEN {
            return Err(Error::damaged(format!(
                "it goes on for more than the limit of {} GiB after the {} bytes of its database",
                MAX_SURPLUS_LEN >> 30,
                self.declared
            )));
        }
        Ok(())
    }
}

fn too_large() -> Error {
    Error::damaged(format!("it unpacks to more than the limit of {} GiB", MAX_SNAPSHOT_LEN >> 30))
}

/// Writes the database that a dump describes into `output`. Its digests are those of a snapshot of that database.
pub(crate) fn load_dump(input: &mut dyn Read, mut output: &File) -> Result<Digests> {
    let mut input = BufReader::with_capacity(CHUNK_LEN, input.take(MAX_SNAPSHOT_LEN));
    let loaded = dump::load(&mut input, read_failure, output);
    if input.get_ref().limit() == 0 { Err(too_large()) } else { loaded }?;
    output.rewind().cannot("read", "the database")?;
    let (mut digester, mut database) =
        (Digester::default(), Bottom { input: output, name: "the database".to_owned() });
    let mut chunks = Chunks::of(&mut database);
    while let Some(chunk) = chunks.read()? {
        digester.update(&chunk);
    }
    Ok(digester.finish_as_snapshot())
}

impl Identities {
    pub(crate) fn decrypt<R: Read>(&self, input: R) -> Result<StreamReader<R>> {
        let identities = self.0.iter().map(|identity| identity.as_ref() as &dyn age::Identity);
        Decryptor::new(input).and_then(|decryptor| decryptor.decrypt(identities)).map_err(|error| match error
        {
            DecryptError::NoMatchingKeys if self.0.is_empty() => {
                Error::usage("it is encrypted").next("give the private key's file with --identity")
            }
            DecryptError::NoMatchingKeys => {
                Error::usage("it is encrypted, and no key in --identity opens it")
                    .next("give the key of one of its recipients")
            }
            DecryptError::Io(error) => read_failure(error),
            error => Error::damaged(format!("its age header is damaged: {error}")),
        })
    }
}
