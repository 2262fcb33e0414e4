use std::path::PathBuf;

use clap::{Args, Subcommand};
use etcdplus_base::{Recipients, Result, prose};
use etcdplus_disk::release::Version;
use etcdplus_operations::cluster::{self, Discovered, Discovery, Subject};
use etcdplus_operations::maintenance::{self, DefragRequest};
use etcdplus_operations::{membership, rebuild};
use etcdplus_repository::{Repository, Trust};

use super::carry_out::{carry_out, carry_out_prepared};
use crate::session::Session;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a cluster file for a live cluster, its static pods, a StatefulSet, or containers
    Discover(DiscoverArgs),
    /// Create a new, empty cluster; refused if any member has data
    Create {
        /// A release from [releases], or a minor for the newest one listed
        #[arg(long, value_name = "VERSION")]
        etcd_version: Version,
    },
    /// Start a stopped cluster, each member on the release it ran; never starts an empty one
    Start,
    /// Stop every member, so that it stays stopped
    Stop,
    /// Restart one member at a time, the leader last, and stop at the first that does not come back
    Restart,
    /// Move the cluster to other hosts, with every write and revision
    ///
    /// The new members are staged while the old ones serve. Until they have a leader, a failure puts the old ones back.
    Move {
        /// The cluster file of the new members. Without a `store`, their backups go to the old one
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
    },
    /// Defragment one member at a time, the leader last, and clear NOSPACE if there is room again
    Defrag {
        /// First drop all history before the current revision
        #[arg(long)]
        compact: bool,
        /// Only the members with more than this share of their database free
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent, conflicts_with = "compact")]
        if_free_above: Option<u8>,
    },
    /// Clear CORRUPT alarms, once every member is seen to hold the same keys
    Disarm,
    /// Delete the old data that restores and replacements moved aside
    Clean,
}

#[derive(Args)]
pub(crate) struct DiscoverArgs {
    /// Write it to this file, which must not exist
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Encrypt its backups to this age public key (repeatable) [default: as the store's newest backup]
    #[arg(long, env = "ETCDPLUS_RECIPIENT", value_delimiter = ',', value_name = "KEY")]
    recipient: Vec<String>,
    #[command(flatten)]
    subject: SubjectArgs,
}

// Without any of these, the members at the endpoints are described.
#[derive(Clone, Args)]
pub(crate) struct SubjectArgs {
    /// Describe this StatefulSet, from the Kubernetes API alone; no pod need run
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with = "container")]
    statefulset: Option<String>,
    /// Where its nodes can pull this program's image, which reaches the members' volumes
    #[arg(long, value_name = "IMAGE", requires = "statefulset")]
    tool_image: Option<String>,
    /// Describe the members in these containers on this host, running or not
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    container: Vec<String>,
    /// What runs those containers [default: docker]
    #[arg(long, value_parser = ["docker", "podman"], requires = "container")]
    engine: Option<String>,
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Discover(args) => discover(args, session),
        Command::Create { etcd_version } => carry_out(session, |site| rebuild::create(site, etcd_version)),
        Command::Start => carry_out(session, maintenance::start),
        Command::Stop => carry_out(session, maintenance::stop),
        Command::Restart => carry_out(session, maintenance::restart),
        Command::Move { to } => {
            let source = session.site_with_own_store()?.0;
            let target = session.site_beside(&source, &to)?;
            carry_out_prepared(session, rebuild::move_cluster(&source, &target)?)
        }
        Command::Defrag { compact, if_free_above } => {
            defrag(DefragRequest { compact, if_free_above }, session)
        }
        Command::Disarm => carry_out(session, membership::disarm),
        Command::Clean => carry_out(session, maintenance::clean),
    }
}

fn parse_percent(text: &str) -> Result<u8, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent.filter(|percent| *percent < 100).ok_or("it should be a whole number from 0 to 99")
}

fn defrag(request: DefragRequest, session: &Session) -> Result<()> {
    let connection = &session.options.connection;
    if session.knows_hosts()?
        || (connection.options(session.cluster_file()?)?.endpoints.is_empty()
            && connection.kubeadm.is_none()
            && request.if_free_above.is_none())
    {
        return carry_out(session, |site| maintenance::defrag(site, request));
    }
    let connector = session.connector()?;
    carry_out_prepared(
        session,
        maintenance::defrag_endpoints(&session.context()?, &connector, session.options.wait, request)?,
    )
}

fn discover(args: DiscoverArgs, session: &Session) -> Result<()> {
    let out = args.out.filter(|_| !session.options.dry_run);
    let discovered = args.subject.discover(args.recipient, out.clone(), session)?;
    prose::merge(&discovered.guesses).iter().for_each(|guess| tracing::warn!("{guess}"));
    let text = discovered.text()?;
    let result = serde_json::json!({ "cluster_file": text, "guesses": discovered.guesses });
    session.output.document(&result, |_| match &out {
        Some(path) => format!("Wrote {}", path.display()),
        None => text.trim_end().to_owned(),
    })
}

impl SubjectArgs {
    pub(crate) fn is_live(&self) -> bool {
        self.statefulset.is_none() && self.container.is_empty()
    }

    pub(crate) fn discover(
        &self,
        mut recipients: Vec<String>,
        out: Option<PathBuf>,
        session: &Session,
    ) -> Result<Discovered> {
        let Self { statefulset, tool_image, container, engine } = self.clone();
        let connection = &session.options.connection;
        let subject = match statefulset {
            Some(name) => Subject::StatefulSet { name, kubeconfig: connection.kubeconfig(), tool_image },
            None if container.is_empty() => Subject::Live,
            None => Subject::Containers { names: container, is_podman: engine.as_deref() == Some("podman") },
        };
        // The cluster file that is named may be the very one to write.
        let (file, signing) = (session.cluster_file().ok().flatten(), &session.options.signing);
        let (signers, key) = (signing.signers(file)?, signing.key()?);
        let request = Discovery {
            signers: key
                .as_ref()
                .filter(|_| signers.is_empty())
                .map_or(signers.lines(), |key| key.signers().lines()),
            connect: connection.options(None)?,
            kubeadm: connection.kubeadm.clone(),
            password_file: connection.password_file.clone(),
            store: session.options.store.clone().filter(|store| !store.is_empty()),
            out,
        };
        recipients.retain(|key| !key.is_empty());
        if let Some(file) = file.filter(|_| recipients.is_empty()) {
            recipients.clone_from(&file.recipients);
        }
        let settings =
            etcdplus_storage::Options { retries: 0, ..session.options.store_settings.options_to_read() };
        let repository = request
            .store
            .as_deref()
            .and_then(|store| Repository::open(store, &settings, session.options.cluster_id).ok())
            .map(|repository| repository.trusting(Trust::new(signers, key, &session.options.allow)));
        cluster::discover(&request, &subject, &Recipients::parse(&recipients)?, repository.as_ref())
    }
}
