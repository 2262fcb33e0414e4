//! The signatures that lie beside an object, as `OBJECT.SIGNER.sig`. So one can be added later, and by a second key.

use std::borrow::Cow;
use std::collections::BTreeMap;

use etcdplus_base::{Error, Result, damaged};
use etcdplus_storage::Object;

use super::{Namespace, Signers};
use crate::layout::{MANIFESTS, Repository};

/// As a listing shows them: the IDs of the keys, by the key of the object.
#[derive(Debug, Clone, Default)]
pub(crate) struct Signatures(BTreeMap<String, Vec<String>>);

impl Signatures {
    pub(crate) fn among(listing: &[Object]) -> Self {
        let mut all = Self::default();
        for (object, id) in listing.iter().filter_map(|it| it.key.strip_suffix(".sig")?.rsplit_once('.')) {
            all.0.entry(object.to_owned()).or_default().push(id.to_owned());
        }
        all
    }

    pub(crate) fn add(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub(crate) fn ids(&self, object: &str) -> &[String] {
        self.0.get(object).map_or(&[], Vec::as_slice)
    }

    /// Of the signatures of one object.
    pub(crate) fn keys(&self, object: &str) -> Vec<String> {
        self.ids(object).iter().map(|id| key_of(object, id)).collect()
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

pub(super) fn key_of(object: &str, id: &str) -> String {
    format!("{object}.{id}.sig")
}

/// A manifest repeats its name, so ssh-keygen can check it as it is. The others say much by their names alone.
fn message<'c>(object: &str, content: &'c [u8]) -> (Namespace, Cow<'c, [u8]>) {
    match object.starts_with(MANIFESTS) {
        true => (Namespace::Manifest, content.into()),
        false => (Namespace::Record, [object.as_bytes(), b"\n", content].concat().into()),
    }
}

impl Repository {
    /// Comes before the object, so that nobody sees that unsigned. Does nothing without a key.
    pub(crate) fn sign_object(&self, object: &str, content: &[u8]) -> Result<()> {
        let Some(key) = self.trust.key() else { return Ok(()) };
        let (namespace, message) = message(object, content);
        self.create_exactly(&key_of(object, &key.id()), key.sign(namespace, &message)?.as_bytes())
    }

    /// Returns the fingerprint of a signer. `ids` are those that a listing shows.
    pub(crate) fn signer_of(
        &self,
        signers: &Signers,
        object: &str,
        content: &[u8],
        ids: &[String],
    ) -> Result<String> {
        let (namespace, message) = message(object, content);
        let mut failure: Error =
            if ids.is_empty() { damaged!("it is not signed") } else { damaged!("no signer has signed it") };
        for id in ids.iter().filter(|id| signers.has(id)) {
            match self.read_small(&key_of(object, id)).and_then(|it| signers.verify(namespace, &message, &it))
            {
                Ok(signer) => return Ok(signer),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub(crate) fn signatures_in(&self, folder: &str) -> Result<Signatures> {
        Ok(Signatures::among(&self.store.list(folder)?))
    }

    /// Lists the records in a folder whose names `parse` knows, in the order of their keys.
    pub(crate) fn records<T>(&self, folder: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Records<T>> {
        let listing = self.list(folder)?;
        let signatures = Signatures::among(&listing);
        let known = Vec::from_iter(listing.iter().filter(|object| parse(&object.key).is_some()));
        let check = |Object { key, size }: &Object| {
            let (Some(signers), ids) = (self.trust.required(), signatures.ids(key)) else { return Ok(()) };
            self.remembering(format!("{key} {size} {ids:?}"), || {
                let content = if ids.is_empty() || *size == 0 { Vec::new() } else { self.read_small(key)? };
                self.signer_of(signers, key, &content, ids).map(drop)
            })
        };
        let (mut trusted, mut untrusted) = (Vec::new(), Vec::new());
        for (object, checked) in known.iter().zip(self.check_each(&known, |object| check(object))?) {
            match checked {
                Ok(()) => trusted.extend(parse(&object.key)),
                Err(error) => untrusted.extend(parse(&object.key).map(|it| (it, error.about(&object.key)))),
            }
        }
        Ok(Records { trusted, untrusted, signatures })
    }
}

pub(crate) struct Records<T> {
    pub trusted: Vec<T>,
    /// Each with the reason.
    pub untrusted: Vec<(T, Error)>,
    pub signatures: Signatures,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self { trusted: Vec::new(), untrusted: Vec::new(), signatures: Signatures::default() }
    }
}
