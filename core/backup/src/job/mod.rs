//! The long-running job: backups and drills, each on a schedule and a thread of its own, changes, and their copy.

mod backups;
mod check;
mod check_memory;
mod claim;
mod copy_status;
mod drills;
mod following;
mod limits;
mod metrics;
mod monitor;
mod ping;
mod read_back;
mod role;
mod routine;
mod run;
mod schedule;
mod second;
mod settings;
mod sight;
mod slots;
mod task;

pub use limits::Limits;
pub use metrics::join_metrics;
pub use monitor::Monitor;
pub use ping::Ping;
pub use role::has_claimed_changes;
pub use routine::{Routine, Taken};
pub use run::LONGEST_STOP;
pub use schedule::Schedule;
pub use second::{Copier, Relay};
pub use settings::{Drills, Job, JobState, SecondStore};
