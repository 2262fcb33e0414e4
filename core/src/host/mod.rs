//! A member's host: how it is reached, what is done there, and what supervises etcd on it.
//!
//! [`Host`] is the caller's end. `Agent` does the work, in this process or at the far end of an ssh connection.

mod agent;
mod disk;
mod fatal_line;
pub(crate) mod processes;
mod program;
mod protocol;
pub(crate) mod sandbox;
mod ssh;
mod supervisor;

use std::fs::File;
use std::sync::{Mutex, PoisonError};

pub(crate) use disk::{DiskRequest, Replay, replay};
pub(crate) use fatal_line::FatalLine;
pub use protocol::serve;
pub(crate) use protocol::{Launch, Release, ReleaseCheck, Report, Request, Supervision};
pub use sandbox::{KEEPER_COMMAND, keep_sandbox};
use serde::de::DeserializeOwned;

use crate::cluster_file::MemberSpec;
use crate::{Error, Meter, Result};

enum Link {
    Here(Box<agent::Agent>),
    Ssh(ssh::Session),
}

/// Dropping it releases the lock, if it took one.
pub(crate) struct Host {
    name: String,
    link: Mutex<Link>,
}

/// The database that goes with a request, or comes back with the reply.
pub(crate) struct Cargo<'a> {
    pub(crate) file: &'a File,
    pub(crate) meter: &'a dyn Meter,
}

impl Host {
    pub(crate) fn connect(member: &MemberSpec) -> Result<Self> {
        let link = match &member.ssh {
            None => Link::Here(Box::new(agent::Agent::new(member.clone()))),
            Some(ssh) => {
                Link::Ssh(ssh::Session::open(ssh, member).map_err(|error| error.about(&member.name))?)
            }
        };
        Ok(Self { name: member.name.clone(), link: Mutex::new(link) })
    }

    /// `T` is what the request's variant says that it answers.
    pub(crate) fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.exchange(request, None)
    }

    pub(crate) fn run(&self, request: Request) -> Result<()> {
        self.ask(request)
    }

    pub(crate) fn exchange<T: DeserializeOwned>(
        &self,
        request: Request,
        cargo: Option<Cargo<'_>>,
    ) -> Result<T> {
        let mut outgoing = protocol::Outgoing::of(cargo.as_ref());
        let reply = match &mut *self.link.lock().unwrap_or_else(PoisonError::into_inner) {
            Link::Here(agent) => agent.handle(request, &mut outgoing).and_then(|mut reply| {
                if let Some(mut file) = reply.file.take() {
                    protocol::receive(&mut file, reply.file_len, cargo.as_ref())?;
                }
                Ok(reply.value)
            }),
            Link::Ssh(session) => session.exchange(&request, &mut outgoing, cargo.as_ref()),
        };
        let decode = |value| {
            serde_json::from_value(value)
                .map_err(|error| Error::failed(format!("its host's reply is malformed: {error}")))
        };
        reply.and_then(decode).map_err(|error| error.about(&self.name))
    }
}
