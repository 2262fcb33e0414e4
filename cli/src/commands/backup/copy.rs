use std::path::{Path, PathBuf};

use clap::Args;
use etcdplus_backup::Copying;
use etcdplus_base::{GivenFlag, Recipients, Result, usage};
use etcdplus_repository::Repository;
use etcdplus_storage::Options;

use crate::args::StoreArgs;
use crate::commands::failures::fail_with_last;
use crate::session::{Session, is_same_store};

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// Copy only these backups [default: all]
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// The second store
    #[arg(long, value_name = "STORE")]
    to: String,
    /// A file of NAME=VALUE lines with the second store's settings and credentials [default: the first's]
    #[arg(long, value_name = "FILE")]
    to_env_file: Option<PathBuf>,
    /// Open everything with --identity, and store it for --recipient alone; this also encrypts plain backups
    #[arg(long)]
    rekey: bool,
    /// With --rekey, encrypt to this age or SSH public key (repeatable) [default: as for a new backup]
    #[arg(long, value_delimiter = ',', value_name = "KEY", requires = "rekey")]
    recipient: Vec<String>,
}

impl CopyArgs {
    fn new_recipients(&self, session: &Session) -> Result<Recipients> {
        let recipients = match self.recipient.is_empty() {
            true => session.recipients_of_operations()?,
            false => session.recipients(&self.recipient)?,
        };
        let none =
            || usage!("--rekey has nobody to encrypt to").next("give --recipient with the new public key");
        Some(recipients).filter(|recipients| !recipients.is_empty()).ok_or_else(none)
    }
}

pub(crate) fn run(args: &CopyArgs, session: &Session) -> Result<()> {
    let shared = session.options.store_settings.options();
    let from = session.repository_with(&unprotected(shared.clone()))?;
    let to_options = second_options(session, &from, ("--to", &args.to), args.to_env_file.as_deref())?;
    let to_options =
        if args.to_env_file.is_some() { protected_as_flags_say(to_options, shared) } else { to_options };
    let to = session.open(&args.to, &to_options, None)?;
    let context = session.context()?;
    let rekey = args.rekey.then(|| args.new_recipients(session)).transpose()?;
    if rekey.is_some() && args.to_env_file.is_none() && is_same_store(from.location(), to.location()) {
        return Err(usage!("--to is the same store as --store")
            .next("--rekey writes to another store; give an empty one"));
    }
    let copying = Copying::prepare(&context, &from, &to, &args.references, rekey)?;
    if session.options.dry_run {
        return session.output.plan(&copying.plan());
    }
    let copied = copying.run()?;
    session.output.result(&copied, |copied| {
        let segments = match copied.segments {
            0 => String::new(),
            count => format!("; segments of changes copied: {count}"),
        };
        format!(
            "Backups copied to {}: {}; already there: {}{segments}",
            to.location(),
            copied.copied.len(),
            copied.already_there
        )
    })?;
    let state = format!("left out as damaged or refused: {}; all others are copied", copied.errors.len());
    fail_with_last(copied.errors).map_err(|error| error.state(state))
}

/// The settings of the second store that `flag` names: those in `env_file`, or else the first's.
pub(super) fn second_options(
    session: &Session,
    from: &Repository,
    (flag, to): (&str, &str),
    env_file: Option<&Path>,
) -> Result<Options> {
    let shared = session.options.store_settings.beside(Some(from.location()), to).options();
    match env_file {
        Some(file) => StoreArgs::options_in(file),
        None if from.location().trim_end_matches('/') == to.trim_end_matches('/') => {
            Err(usage!("{flag} is the same store as --store: {}", from.location())
                .next(format!("give {flag} another store, or its own endpoint in {flag}-env-file")))
        }
        // Those settings were meant for the first store.
        None if from.location().starts_with("s3://") && !to.starts_with("s3://") => Ok(unprotected(shared)),
        None => Ok(shared),
    }
}

fn unprotected(options: Options) -> Options {
    Options { s3_kms_key: None, s3_object_lock: None, ..options }
}

/// Only the second store gets new objects, so those flags are meant for it. Their variables are the first store's.
fn protected_as_flags_say(own: Options, shared: Options) -> Options {
    let is_flag = |name: &str| GivenFlag::carried().into_iter().flatten().any(|flag| flag.name == name);
    Options {
        s3_kms_key: shared.s3_kms_key.filter(|_| is_flag("--s3-kms-key")).or(own.s3_kms_key),
        s3_object_lock: shared.s3_object_lock.filter(|_| is_flag("--s3-object-lock")).or(own.s3_object_lock),
        ..own
    }
}
