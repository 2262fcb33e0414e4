//! The options for signatures.

use std::path::PathBuf;

use clap::Args;
use etcdplus_base::Result;
use etcdplus_hosts::cluster_file::ClusterFile;
use etcdplus_repository::{Signers, SigningKey};

use crate::manual::SIGNING_OPTIONS;

#[derive(Clone, Args)]
#[command(next_help_heading = SIGNING_OPTIONS)]
pub(crate) struct SigningArgs {
    /// An OpenSSH private key that signs what is stored; it counts as a signer too
    #[arg(long, global = true, env = "ETCDPLUS_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// Use only what this OpenSSH public key has signed; its line or its file (repeatable) [default: `signers` in the
    /// cluster file]
    #[arg(long, global = true, env = "ETCDPLUS_SIGNER", value_name = "PUBLIC_KEY", value_delimiter = ',')]
    signer: Vec<String>,
}

impl SigningArgs {
    pub(crate) fn key(&self) -> Result<Option<SigningKey>> {
        self.signing_key.as_deref().map(SigningKey::read).transpose()
    }

    /// Those given, or else the cluster file's. An empty value is an error, so that an unset variable turns no check off.
    pub(crate) fn signers(&self, file: Option<&ClusterFile>) -> Result<Signers> {
        Signers::parse(file.filter(|_| self.signer.is_empty()).map_or(&self.signer, |file| &file.signers))
    }
}
