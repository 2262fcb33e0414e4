//! Between a snapshot file and its stored form: checksums, zstd and age, in one pass and bounded memory.

mod decode;
mod digest;
mod encode;
mod keys;
mod read_back;

use std::io::{self, Read};

pub(super) use decode::{Content, StoredReader, copy_snapshot, load_dump, read_file, unwrap_layers};
pub(super) use digest::{DIGEST_LEN, Digests};
pub(super) use encode::{Encoded, encode};
pub use keys::{Identities, Recipients};

use crate::Error;

/// The unit of work between threads, and the plain length of a stored zstd frame.
const CHUNK_LEN: usize = 1 << 20;

/// Reads until the chunk is full or the input ends. An empty chunk is the end.
pub(super) fn read_chunk(input: &mut dyn Read) -> crate::Result<Vec<u8>> {
    let mut chunk: Vec<u8> = Vec::with_capacity(CHUNK_LEN);
    input.take(CHUNK_LEN as u64).read_to_end(&mut chunk).map_err(read_failure)?;
    Ok(chunk)
}

/// The readers at the bottom put our own error inside theirs. Any other comes from a decoder, and means damage.
pub(super) fn read_failure(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::damaged(format!("it is cut short ({error})")),
        _ => Error::damaged(format!("it cannot be decoded: {error}")),
    })
}
