//! Kubernetes objects as kube-apiserver stores them in etcd: their keys, their encodings and their encryption.

mod cbor;
mod decode;
mod definition;
mod descriptors;
mod encryption;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod json;
mod limits;
mod needed_keys;
mod path;
mod protobuf;
#[cfg(test)]
mod tests;
mod yaml;

pub use decode::Decoded;
pub(crate) use decode::{Undecodable, decode};
pub use encryption::EncryptionConfig;
pub(crate) use encryption::KeyName;
pub(crate) use needed_keys::KeyCensus;
pub use needed_keys::{KeyStanding, NeededKey, require_none_missing};
pub(crate) use path::{Kind, Name, ObjectPath, folder_of_kind};
pub(crate) use yaml::to_yaml;
