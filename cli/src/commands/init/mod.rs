//! `init`: from a cluster and an empty store to a verified first backup, and a job that one command starts.
//!
//! The first backup takes its settings from the written files alone, so it proves what the job will do.

mod chart_values;
mod cluster_file;
mod credentials;
mod first_backup;
mod folder;
mod given;
mod outcome;
mod store;
mod unit;

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Arg, Args, ValueEnum};
use etcdplus_base::{Error, Plan, Result, files, usage};

use self::folder::Folder;
use self::outcome::Outcome;
use super::backup::RunArgs;
use super::cluster::SubjectArgs;
use crate::args::is_setting;
use crate::session::Session;
use crate::terminal;

/// The job's other options work too.
const SHOWN: [&str; 2] = ["schedule", "boot"];

#[derive(Args)]
#[command(mut_args = shorten_help)]
pub(crate) struct InitArgs {
    /// Where to write the cluster file, the keys and the unit or values; its name becomes the cluster's
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// What will run the job [default: helm for a StatefulSet, or else systemd]
    #[arg(long = "for", value_name = "SUPERVISOR")]
    supervisor: Option<Supervisor>,
    /// With helm, this program's image
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    job: RunArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Supervisor {
    Systemd,
    Helm,
}

fn shorten_help(arg: Arg) -> Arg {
    let is_the_jobs = (arg.get_env().is_some() || arg.get_long() == Some("allow-stale")) && is_setting(&arg);
    match arg.get_long() {
        Some("boot") => {
            arg.help("Also drill each day, with this etcd program and a second key, which stays with the job")
        }
        Some(long) if is_the_jobs && !SHOWN.contains(&long) => arg.hide(true),
        _ => arg,
    }
}

pub(crate) fn run(args: &InitArgs, session: &Session) -> Result<()> {
    let folder = Folder::at(&args.dir)?;
    let is_new = !folder.cluster_file().exists();
    let mut options = session.options.clone();
    // The file that a variable names is another cluster's, or the very one to write.
    (options.cluster, options.wrong_settings) = (None, None);
    if is_new && options.store.is_none() {
        options.store = Some(
            terminal::ask("Where should backups go? A directory, or an s3://, gs:// or az:// URL")
                .ok_or_else(|| {
                    usage!("no store is given")
                        .next("give --store: a directory, or an s3://, gs:// or az:// URL")
                })?,
        );
    }
    let session = &session.with_options(options);
    args.job.expected()?;
    let draft = is_new.then(|| cluster_file::Draft::discover(&folder, &args.subject, session)).transpose()?;
    let document = match &draft {
        Some(draft) => draft.document(),
        None => &given::require_same_file(&folder, session)?,
    };
    let is_in_kubernetes =
        document.statefulset.is_some() || args.image.is_some() || folder.is_own(&folder.values());
    let supervisor =
        args.supervisor.unwrap_or(if is_in_kubernetes { Supervisor::Helm } else { Supervisor::Systemd });
    let store = document.store.clone().unwrap_or_default();
    if supervisor == Supervisor::Helm && !store.contains("://") {
        return Err(usage!("a pod cannot reach the directory {store}")
            .next("give --store a bucket, or add --for systemd"));
    }
    let stores = session.options.given.texts("copy-to").into_iter().chain([store.clone()]);
    stores.filter(|_| is_new).try_for_each(|store| folder.require_outside(&store))?;
    (supervisor == Supervisor::Helm).then(|| folder.require_own_or_none(&folder.values())).transpose()?;
    let plan = plan(&folder, &store, is_new, supervisor);
    if (session.options.dry_run || std::io::stdin().is_terminal()) && !session.confirm(&plan)? {
        return Ok(());
    }

    let mut notes = draft.map(|draft| draft.write(session)).transpose()?.unwrap_or_default();
    // Settings that have never worked must not stand in the way of better ones.
    let take_back = |error: Error| match is_new && files::remove(&folder.cluster_file()).is_ok() {
        true => error.state(format!(
            "no cluster file is written; the keys in {} stay for the next try",
            args.dir.display()
        )),
        false => error.or_next(format!(
            "bring back the files that {} names, or correct it, and run this again",
            folder.cluster_file().display()
        )),
    };
    let first = first_backup::take(&folder, session).map_err(take_back)?;
    let (written, start) = match supervisor {
        Supervisor::Systemd => unit::write(&folder, &mut notes)?,
        Supervisor::Helm => chart_values::write(&folder, args.image.as_deref(), &mut notes)?,
    };
    notes.iter().for_each(|note| tracing::warn!("{note}"));
    session.output.result(&Outcome::of(&folder, first, written, start)?, Outcome::text)
}

fn plan(folder: &Folder, store: &str, is_new: bool, supervisor: Supervisor) -> Plan {
    let (file, key) = (folder.cluster_file(), folder.backup_key());
    let plan = Plan::to(format!("Set up backups of {} in {store}", folder.name));
    let plan = match is_new {
        true => plan
            .step("write, read and delete an object in the store")
            .step(format!("make {} and a signing key, unless they exist", key.display()))
            .step(format!("write {}", file.display())),
        false => plan.note(format!("{} and the keys stay as they are.", file.display())),
    };
    let last = if supervisor == Supervisor::Helm { folder.values() } else { folder.unit() };
    plan.step("take a backup, and verify it").step(format!("write {}", last.display()))
}
