//! bbolt files: a bounds-checked reader and a bottom-up writer. Knows nothing of etcd.

#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod page;
mod reader;
mod remains;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

pub(crate) use page::{HEAD_LEN, declared_len, greatest_declared_len, looks_like_bolt};
pub(crate) use reader::{ReadAt, Reader, UsedPages};
pub(crate) use remains::{Entry, Part, Remains, Root};
pub(crate) use writer::{Writer, store_freelist};
