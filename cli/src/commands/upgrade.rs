use clap::{Args, Subcommand, ValueEnum};
use etcdplus_base::Result;
use etcdplus_disk::release::Version;
use etcdplus_operations::version::{self, CheckReport, DowngradeMethod, UpgradeMethod};
use itertools::Itertools;

use super::carry_out::carry_out_with_backups;
use crate::session::Session;
use crate::text;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List all that stands in the way of an upgrade, and change nothing; exits 3 if anything blocks
    Check(Target),
    /// Check, take a checkpoint, and upgrade one member and one minor at a time
    Run {
        #[command(flatten)]
        target: Target,
        /// Stop (exit 5) while the old binaries still lead back; run again to go on
        #[arg(long)]
        pause_before_last: bool,
    },
    /// Return to the release before the last upgrade, keeping every write
    Rollback {
        /// Restore the upgrade's checkpoint instead, discarding every write since
        #[arg(long)]
        to_checkpoint: bool,
    },
}

#[derive(Args)]
pub(crate) struct Target {
    /// A release from [releases], or a minor for the newest one listed
    #[arg(long, value_name = "VERSION")]
    to: Version,
    /// With rolling, one member at a time, with no downtime. With dump, every member stops while the database is
    /// rewritten, for where etcd has no rolling path
    #[arg(long, default_value = "rolling")]
    method: UpMethod,
}

#[derive(Clone, Copy, ValueEnum)]
enum UpMethod {
    Rolling,
    Dump,
}

#[derive(Args)]
pub(crate) struct DowngradeArgs {
    /// A release from [releases], or a minor for the newest one listed
    #[arg(long, value_name = "VERSION", required_unless_present = "cancel")]
    to: Option<Version>,
    /// With online, by etcd's own protocol, with no downtime: 3.7 to 3.6, and 3.6 to 3.5. With dump, every member
    /// stops while the database is rewritten, for any older minor. With auto, online where etcd can
    #[arg(long, default_value = "auto")]
    method: DownMethod,
    /// Cancel an unfinished downgrade, and return to the newer release
    #[arg(long, conflicts_with_all = ["to", "method"])]
    cancel: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DownMethod {
    Auto,
    Online,
    Dump,
}

impl Target {
    fn method(&self) -> UpgradeMethod {
        match self.method {
            UpMethod::Rolling => UpgradeMethod::Rolling,
            UpMethod::Dump => UpgradeMethod::Dump,
        }
    }
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Check(target) => {
            let report = match session.knows_hosts()? {
                true => {
                    version::check_upgrade(&session.site_with_own_store()?.0, target.to, target.method())?
                }
                false => version::check_endpoints(
                    &session.context()?,
                    &session.connector()?,
                    target.to,
                    target.method(),
                )?,
            };
            session.output.result(&report, report_text)?;
            report.verdict()
        }
        Command::Run { target, pause_before_last } => carry_out_with_backups(session, |site| {
            version::upgrade(site, target.to, target.method(), pause_before_last)
        }),
        Command::Rollback { to_checkpoint } => {
            carry_out_with_backups(session, |site| version::rollback(site, to_checkpoint))
        }
    }
}

pub(crate) fn downgrade(args: &DowngradeArgs, session: &Session) -> Result<()> {
    let method = match args.method {
        DownMethod::Auto => DowngradeMethod::Auto,
        DownMethod::Online => DowngradeMethod::Online,
        DownMethod::Dump => DowngradeMethod::Dump,
    };
    carry_out_with_backups(session, |site| match args.to {
        Some(to) => version::downgrade(site, to, method),
        None => version::cancel_downgrade(site),
    })
}

fn report_text(report: &CheckReport) -> String {
    let path = std::iter::once(&report.from).chain(&report.hops).map(ToString::to_string).join(" to ");
    let not_checked = text::joined(report.not_checked.iter().map(ToString::to_string), ", ");
    let verdict = match (report.ok, not_checked.is_some()) {
        (false, _) => "BLOCKED",
        (true, true) => "no blocker among the checks that ran",
        (true, false) => "ready",
    };
    let not_checked =
        not_checked.map(|names| format!("Not checked without --cluster: {names}")).unwrap_or_default();
    format!("etcd {}: {verdict}\n{}{not_checked}", path, text::findings(&report.findings))
        .trim_end()
        .to_owned()
}
