//! How the `keys` commands are told which keys are meant.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::Args;
use etcdplus_core::keys::{Key, Selection};
use etcdplus_core::{Error, Result};

use crate::args::parse_bool;

#[derive(Args)]
pub(crate) struct SelectionArgs {
    /// The keys that start with this (repeatable)
    #[arg(long, value_name = "PREFIX")]
    prefix: Vec<OsString>,
    /// This very key (repeatable)
    #[arg(long, value_name = "KEY")]
    only: Vec<OsString>,
    /// A Kubernetes namespace and all objects in it (repeatable)
    #[arg(long, value_name = "NAME")]
    namespace: Vec<String>,
    /// kube-apiserver's --etcd-prefix
    #[arg(long, value_name = "PREFIX", default_value = "/registry")]
    kubernetes_prefix: String,
    #[command(flatten)]
    spelling: Spelling,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Spelling {
    /// Keys and prefixes are given and printed in hex
    // It takes the place of etcdctl's general flag, so it must have the same type.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_bool, value_name = "BOOL", hide_possible_values = true)]
    hex: Option<bool>,
}

impl Spelling {
    pub(super) fn is_hex(self) -> bool {
        self.hex == Some(true)
    }

    pub(super) fn parse(self, text: OsString) -> Result<Key> {
        let bytes = text.into_vec();
        match self.is_hex() {
            true => {
                hex::decode(&bytes).map(Key).map_err(|_| Error::usage(format!("{} is not hex", Key(bytes))))
            }
            false => Ok(Key(bytes)),
        }
    }

    pub(super) fn show(self, key: &Key) -> String {
        if self.is_hex() { hex::encode(&key.0) } else { key.to_string() }
    }
}

impl SelectionArgs {
    pub(super) fn parse(self) -> Result<(Selection, Spelling)> {
        let Self { prefix, only, namespace, kubernetes_prefix, spelling } = self;
        let parse = |texts: Vec<OsString>| {
            texts.into_iter().map(|text| spelling.parse(text)).collect::<Result<Vec<Key>>>()
        };
        Ok((
            Selection {
                keys: parse(only)?,
                prefixes: parse(prefix)?,
                namespaces: namespace,
                kubernetes_prefix,
            },
            spelling,
        ))
    }
}
