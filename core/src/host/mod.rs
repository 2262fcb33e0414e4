//! A member's host: how it is reached, what is done there, and what supervises etcd on it.
//!
//! Operations call a [`Host`], which calls the traits in `seam`. An agent serves those, in this process or at the far
//! end of an ssh connection or of an exec in a pod.

mod agent;
mod agents;
mod bitnami;
mod disk;
mod fatal_line;
mod handle;
mod join;
pub(crate) mod kubelet;
mod link;
mod open_binary;
pub(crate) mod processes;
mod program;
mod protocol;
mod report;
pub(crate) mod sandbox;
mod seam;
mod session;
mod ssh;
pub(crate) mod statefulset;
mod supervisor;
mod worker;

pub(crate) use agent::journal_path;
pub(crate) use agents::Agents;
pub(crate) use disk::{Replay, replay};
pub(crate) use fatal_line::FatalLine;
pub(crate) use handle::Host;
pub(crate) use join::JoinCheck;
pub use protocol::serve;
pub(crate) use report::{DiskReport, Launch, ProcessReport, Release, ReleaseCheck, Report, Supervision};
pub use sandbox::{KEEPER_COMMAND, keep_sandbox};
pub(crate) use seam::{Hosts, JournalStore, MemberControl, MemberFiles, Parts, Payload};
pub(crate) use supervisor::container::Inspected;
pub use supervisor::tool_pod::{TOOL_POD_COMMAND, serve_as_tool_pod};
