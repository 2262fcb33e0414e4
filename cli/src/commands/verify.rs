use clap::Args;
use etcdplus_core::backup::{self, BackupId, Source, Verification};
use etcdplus_core::{Error, Result};
use serde::Serialize;

use crate::session::Session;

#[derive(Args)]
pub(crate) struct VerifyArgs {
    /// A backup's id or the start of it, a label, `latest`, or a file
    #[arg(value_name = "REF", default_value = "latest")]
    reference: String,
    /// Verify every backup in the store
    #[arg(long, conflicts_with = "reference")]
    all: bool,
    /// Accept a file with no checksum, such as a copy of member/snap/db
    #[arg(long)]
    skip_hash_check: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Sound {
        ok: bool,
        #[serde(flatten)]
        verification: Verification,
    },
    Unsound {
        ok: bool,
        id: BackupId,
        error: Error,
    },
}

pub(crate) fn run(args: &VerifyArgs, session: &Session) -> Result<()> {
    let context = session.context()?;
    if !args.all {
        let verification = backup::verify(&context, &session.source(&args.reference, args.skip_hash_check)?)?;
        return session
            .output
            .result(&Outcome::Sound { ok: true, verification }, |outcome| line(outcome, &args.reference));
    }
    let repository = session.repository()?;
    let listing = repository.list()?;
    let verify = |backup: backup::Backup| {
        (backup.manifest.id.clone(), backup::verify(&context, &Source::stored(&repository, backup.manifest)))
    };
    let mut results: Vec<(BackupId, Result<Verification>)> =
        listing.backups.into_iter().map(verify).collect();
    results.extend(listing.unreadable.into_iter().map(|(id, error)| (id, Err(error))));
    results.sort_by(|a, b| a.0.cmp(&b.0));
    if results.is_empty() {
        return Err(Error::failed(format!("{} holds no backup to verify", repository.location()))
            .next("check --store"));
    }
    let errors: Vec<Error> =
        results.iter().filter_map(|(_, result)| result.as_ref().err().cloned()).collect();
    let outcome = |(id, result): (BackupId, Result<Verification>)| match result {
        Ok(verification) => Outcome::Sound { ok: true, verification },
        Err(error) => Outcome::Unsound { ok: false, id, error },
    };
    let outcomes: Vec<Outcome> = results.into_iter().map(outcome).collect();
    session.output.result(&outcomes, |all| {
        all.iter().map(|outcome| line(outcome, "")).collect::<Vec<String>>().join("\n")
    })?;
    let state = format!("{} of {} backups failed", errors.len(), outcomes.len());
    super::fail_with_last(errors)
        .map_err(|error| error.state(state).next("restore only from one that is marked OK"))
}

fn line(outcome: &Outcome, file: &str) -> String {
    let verification = match outcome {
        Outcome::Unsound { error, .. } => return format!("FAILED  {error}"),
        Outcome::Sound { verification, .. } => verification,
    };
    let Verification { id, revision, etcd_version, counts, .. } = verification;
    let name = id.as_ref().map_or(file.to_owned(), |id| format!("backup {id}"));
    let hash = if verification.hash_kv_compared {
        "HashKV equals the source's"
    } else {
        "no HashKV of the source to compare"
    };
    let replayed = match verification.replayed_revisions {
        0 => String::new(),
        count => format!("; {count} revisions of changes lead to the keys that the cluster had"),
    };
    let suspect = if verification.suspect { "; but it is marked suspect" } else { "" };
    format!(
        "OK      {name}: revision {revision}, etcd {etcd_version}, {} records, {} leases, {} users, {} roles; {hash}{replayed}{suspect}",
        counts.records, counts.leases, counts.users, counts.roles
    )
}
