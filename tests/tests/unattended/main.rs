//! Backups that nobody watches: encryption, retention, the job, drills, copies, and the files in deploy/.

mod alerts;
mod chart;
mod copying;
mod deploy;
mod drills;
mod encryption;
mod fleet;
mod included;
mod init;
mod job;
mod latest;
mod one_shot;
mod page;
mod pod;
mod pruning;
mod rekeying;
mod runbooks;
mod second_store;
mod setbacks;
mod settings;
mod signing;
mod site;
mod takeover;
