use std::path::PathBuf;

use clap::Args;
use etcdplus_backup::{Imported, ImportedFrom, StoreImport};
use etcdplus_base::{Error, Result, prose, usage};
use etcdplus_repository::Repository;
use itertools::Itertools;

use super::catalog;
use super::options::NewBackupArgs;
use crate::args::StoreArgs;
use crate::commands::failures::fail_with_last;
use crate::session::{Session, is_same_store};

#[derive(Args)]
pub(crate) struct ImportArgs {
    /// The snapshots or dumps to add, compressed or not, or - for standard input
    #[arg(required_unless_present = "from", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A directory or URL with the backups of Gardener, kOps, k3s, RKE2 or Kubespray, or with snapshot files or archives; it is only read
    #[arg(long, value_name = "DIR|URL", conflicts_with_all = ["files", "label"])]
    from: Option<String>,
    /// A file of NAME=VALUE lines with its settings and credentials [default: the store's]
    #[arg(long, value_name = "FILE", requires = "from")]
    from_env_file: Option<PathBuf>,
    #[command(flatten)]
    new: NewBackupArgs,
    /// Accept a file with no checksum, such as a copy of member/snap/db
    #[arg(long)]
    skip_hash_check: bool,
}

pub(crate) fn run(args: ImportArgs, session: &Session) -> Result<()> {
    let ImportArgs { files, from, from_env_file, new, skip_hash_check } = args;
    let Some(from) = from else { return import_files(&files, new, skip_hash_check, session) };
    if std::path::Path::new(&from).is_file() {
        return Err(usage!("{from} is a file").next("leave out --from before its name"));
    }
    let to = session.repository_to_change()?;
    let settings = from_env_file.map_or_else(
        || Ok(session.options.store_settings.beside(Some(to.location()), &from).options_to_read()),
        |file| StoreArgs::options_in(&file),
    )?;
    let from = Repository::open(&from, &settings, None)?;
    if is_same_store(from.location(), to.location()) {
        return Err(
            usage!("--from is the same as --store, and is only ever read").next("give another --store")
        );
    }
    let (context, options) = (session.context()?, new.options(session)?);
    let import = StoreImport::prepare(&context, &from, &to, skip_hash_check, &options)?;
    if session.options.dry_run {
        return session.output.plan(&import.plan());
    }
    let outcome = import.run()?;
    session.output.result(&outcome, |outcome| {
        let with_changes = |ImportedFrom { imported, added_revisions }: &ImportedFrom| match added_revisions {
            0 => line(imported),
            count => format!("{}, and added {} of changes", line(imported), prose::count(count, "revision")),
        };
        let skipped = outcome
            .skipped
            .iter()
            .map(|(key, why)| format!("Skipped {}: {why}", crate::escape::one_line(key)));
        outcome.backups.iter().map(with_changes).chain(skipped).join("\n")
    })?;
    let state = format!("the store has {} of the source", prose::count(outcome.backups.len(), "backup"));
    fail_with_last(outcome.errors).map_err(|error| error.state(state))
}

fn line(one: &Imported) -> String {
    format!(
        "{} {}",
        if one.already_stored { "Already stored as" } else { "Imported" },
        catalog::headline(&one.backup)
    )
}

/// A file that fails does not keep the others out.
fn import_files(
    files: &[PathBuf],
    new: NewBackupArgs,
    skip_hash_check: bool,
    session: &Session,
) -> Result<()> {
    session.reject_dry_run()?;
    let (repository, context, options) =
        (session.repository_to_change()?, session.context()?, new.options(session)?);
    if files.len() > 1 && options.label.is_some() {
        return Err(usage!("one label cannot stand for several files").next("import them one at a time"));
    }
    if files.iter().filter(|file| etcdplus_backup::is_standard_stream(file)).count() > 1 {
        return Err(usage!("standard input can be read only once").next("give - only once"));
    }
    let (mut imported, mut errors): (Vec<Imported>, Vec<Error>) = (Vec::new(), Vec::new());
    for file in files {
        match etcdplus_backup::import(&context, &repository, file, skip_hash_check, &options) {
            Ok(one) => {
                errors.extend(one.backup.require_good(&context.allowed).err());
                imported.push(one);
            }
            Err(error) => errors.push(error.state(format!("{} was not imported", file.display()))),
        }
    }
    if !imported.is_empty() {
        session.output.result(&imported, |all| all.iter().map(line).join("\n"))?;
    }
    fail_with_last(errors)
}
