//! Between a snapshot file and its stored form: checksums, zstd and age, in one pass and bounded memory.

mod chunk;
mod decode;
mod digest;
mod encode;
mod keys;
mod read_back;

use std::io;

use chunk::CHUNK_LEN;
pub(super) use chunk::Chunks;
pub(super) use decode::{Content, StoredReader, copy_snapshot, load_dump, read_file, unwrap_layers};
pub(super) use digest::{DIGEST_LEN, Digests};
pub(super) use encode::{Encoded, encode};
pub use keys::{Identities, Recipients};

use crate::Error;

/// The readers at the bottom put our own error inside theirs. Any other comes from a decoder, and means damage.
pub(super) fn read_failure(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::damaged(format!("it is cut short ({error})")),
        _ => Error::damaged(format!("it cannot be decoded: {error}")),
    })
}
