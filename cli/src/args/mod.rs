//! The options that every command takes, before or after its name, and those that several share.

mod carried;
mod connection;
mod env_file;
mod job_settings;
mod moment;
mod order;
mod rebuild;
mod selection;
mod signing;
mod source;
mod store;
mod values;
mod written;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use etcdplus_base::{Error, Guard, Id};
use etcdplus_repository::CompressionLevel;

use crate::manual::GENERAL_OPTIONS;
use crate::output::Format;
use crate::terminal::LogFormat;

pub(crate) use carried::flags_to_carry;
pub(crate) use connection::ConnectionArgs;
pub(crate) use job_settings::{Scope, Values, is_path, is_setting};
pub(crate) use moment::Moment;
pub(crate) use order::command_first;
pub(crate) use rebuild::{AuthArgs, WithoutArgs};
pub(crate) use selection::{KeyArgs, KubernetesArgs, Reads, SelectionArgs, Spelling, respell_long};
pub(crate) use signing::SigningArgs;
pub(crate) use source::SourceArgs;
pub(crate) use store::StoreArgs;
pub(crate) use values::{parse_bool, parse_span, variable};
pub(crate) use written::Written;

#[derive(Clone, Args)]
#[command(next_help_heading = GENERAL_OPTIONS)]
pub(crate) struct Options {
    /// Where backups are kept: a directory, or a file://, s3://, gs:// or az:// URL
    #[arg(long, global = true, env = "ETCDPLUS_STORE", value_name = "STORE")]
    pub(crate) store: Option<String>,
    /// The cluster file, with the members, their hosts and the store
    #[arg(long, global = true, env = "ETCDPLUS_CLUSTER", value_name = "FILE")]
    pub(crate) cluster: Option<PathBuf>,
    /// How long a member may take to start, or to catch up
    #[arg(long, global = true, env = "ETCDPLUS_WAIT", value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    pub(crate) wait: Duration,
    /// In a store of several clusters, look only at this one
    #[arg(long, global = true, env = "ETCDPLUS_CLUSTER_ID", value_name = "HEX")]
    pub(crate) cluster_id: Option<Id>,
    /// An age or SSH private key, to read encrypted backups (repeatable)
    #[arg(long, global = true, env = "ETCDPLUS_IDENTITY", value_name = "FILE")]
    pub(crate) identity: Vec<PathBuf>,
    /// Print simple text, or json
    #[arg(
        short,
        long,
        global = true,
        env = "ETCDPLUS_WRITE_OUT",
        value_name = "FORMAT",
        hide_possible_values = true
    )]
    pub(crate) write_out: Option<Format>,
    /// Go ahead without asking
    #[arg(short, long, global = true, env = "ETCDPLUS_YES", value_parser = BoolishValueParser::new())]
    pub(crate) yes: bool,
    /// Print the plan, and change nothing
    #[arg(long, global = true)]
    pub(crate) dry_run: bool,
    /// Override a guard that a refusal names (repeatable)
    #[arg(long, global = true, value_name = "GUARD", value_delimiter = ',', value_parser = guard_parser(), hide_possible_values = true)]
    pub(crate) allow: Vec<Guard>,
    /// Where databases are unpacked [default: $TMPDIR, or /var/tmp]
    #[arg(long, global = true, env = "ETCDPLUS_TEMP_DIR", value_name = "DIR")]
    pub(crate) temp_dir: Option<PathBuf>,
    /// Read a member's snapshot no faster than this each second, as in 50MB
    #[arg(long, global = true, env = "ETCDPLUS_LIMIT_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub(crate) limit_rate: Option<NonZeroU64>,
    /// How hard new backups and changes are compressed: fast, strong, or zstd's 1 to 19 [default: fast]
    #[arg(long, global = true, env = "ETCDPLUS_COMPRESSION", value_name = "LEVEL")]
    pub(crate) compression: Option<CompressionLevel>,
    /// Log only warnings and errors, even with --verbose
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Log each request to etcd, a host or the store, with its duration; never a secret or a value
    #[arg(long, global = true, env = "ETCDPLUS_VERBOSE", value_parser = BoolishValueParser::new())]
    pub(crate) verbose: bool,
    /// How logs and errors are written to standard error
    #[arg(long, global = true, env = "ETCDPLUS_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub(crate) log_format: LogFormat,
    #[command(flatten)]
    pub(crate) connection: ConnectionArgs,
    #[command(flatten)]
    pub(crate) store_settings: StoreArgs,
    #[command(flatten)]
    pub(crate) signing: SigningArgs,
    /// What the times on the command line were taken to mean.
    #[arg(skip)]
    pub(crate) moments: Vec<String>,
    /// What the command line and the variables say, as far as a job takes it.
    #[arg(skip)]
    pub(crate) given: Values,
    /// What is wrong with the cluster file's `[backup]`.
    #[arg(skip)]
    pub(crate) wrong_settings: Option<Error>,
}

fn guard_parser() -> impl TypedValueParser<Value = Guard> {
    PossibleValuesParser::new(Guard::ALL.iter().map(|guard| guard.name())).try_map(|name| {
        Guard::ALL.iter().copied().find(|guard| guard.name() == name).ok_or("no guard has this name")
    })
}

/// A slower rate is a unit left out, and would hold etcd's read transaction open for days.
fn parse_rate(text: &str) -> Result<NonZeroU64, String> {
    let size = text.trim().trim_end_matches("/s").parse::<bytesize::ByteSize>().ok();
    size.and_then(|size| NonZeroU64::new(size.as_u64()))
        .filter(|rate| rate.get() >= 100_000)
        .ok_or_else(|| "it should be a size of 100kB or more, such as 50MB or 1GiB".to_owned())
}
