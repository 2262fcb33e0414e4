//! What the general options amount to. Each part is built only when a command asks for it.

mod stores;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;
use etcdplus_base::{
    Command, Context, Error, FleetCluster, Id, Identities, Plan, Recipients, Result, Stop, usage,
};
use etcdplus_client::Connector;
use etcdplus_hosts::Agents;
use etcdplus_hosts::cluster_file::ClusterFile;
use etcdplus_keys::View;
use etcdplus_operations::cluster::Site;
use etcdplus_repository::source::{Reference, Source};
use etcdplus_repository::{Repository, Trust};
use tracing::Level;

use crate::args::{Options, variable};
use crate::output::{Format, Output};
use crate::terminal::{self, LogFormat, Terminal};
use crate::text;

pub(crate) use stores::{is_same_store, refuse_as_own_store};

pub(crate) struct Session {
    pub(crate) options: Options,
    pub(crate) output: Output,
    terminal: Arc<Terminal>,
    cluster_file: OnceLock<Result<Option<ClusterFile>>>,
    /// Read once, since a passphrase may have to be typed.
    identities: OnceLock<Result<Identities>>,
}

impl Session {
    pub(crate) fn new(options: Options) -> Self {
        let from_etcdctl = || Format::from_str(&variable("ETCDCTL_WRITE_OUT")?, true).ok();
        let level = match (options.verbose, options.quiet) {
            (_, true) => Level::WARN,
            (true, false) => Level::DEBUG,
            (false, false) => Level::INFO,
        };
        Self {
            output: Output::new(
                options.write_out.or_else(from_etcdctl).unwrap_or(Format::Simple),
                options.moments.clone(),
            ),
            terminal: Terminal::start(level, options.log_format),
            options,
            cluster_file: OnceLock::new(),
            identities: OnceLock::new(),
        }
    }

    /// For another cluster, on the same terminal.
    pub(crate) fn with_options(&self, options: Options) -> Self {
        Self {
            options,
            output: Output::new(self.output.format, Vec::new()),
            terminal: self.terminal.clone(),
            cluster_file: OnceLock::new(),
            identities: OnceLock::new(),
        }
    }

    pub(crate) fn context(&self) -> Result<Context> {
        let identities = self.identities.get_or_init(|| Identities::from_files(&self.options.identity));
        Ok(self.context_with(identities.clone()?))
    }

    fn context_with(&self, identities: Identities) -> Context {
        Context {
            allowed: self.options.allow.clone(),
            temp_dir: self.options.temp_dir.clone().unwrap_or_else(default_temp_dir),
            identities,
            progress: self.terminal.clone(),
            rate_limit: self.options.limit_rate,
            stop: Stop::default(),
        }
    }

    /// With a cluster file, endpoints that are given in place of its own must be its members.
    pub(crate) fn connector(&self) -> Result<Connector> {
        let connector = self.connector_despite_expiry()?;
        connector.require_current_certificate().map(|()| connector)
    }

    /// For a command that has work to do even if the client certificate has expired.
    pub(crate) fn connector_despite_expiry(&self) -> Result<Connector> {
        self.checked_connector(self.cluster_file()?, ClusterFile::check_given_endpoints)
    }

    /// For a command that reads or writes keys, and does not look at the hosts: the file's own URLs are checked too.
    pub(crate) fn connector_for_data(&self) -> Result<Connector> {
        self.connector_for_data_of(self.cluster_file()?)
    }

    /// The connector for data, by the cluster file as it is now: members move while a job runs.
    pub(crate) fn connector_anew(&self) -> Result<Connector> {
        // A fleet reports a wrong file itself, and once.
        let warn = |error: &Error| FleetCluster::current().is_none().then(|| tracing::warn!("{error}"));
        let file = self.read_cluster_file().inspect_err(|error| _ = warn(error)).ok().flatten();
        self.connector_for_data_of(file.as_ref().or(self.cluster_file()?))
    }

    fn connector_for_data_of(&self, file: Option<&ClusterFile>) -> Result<Connector> {
        let connector = self.checked_connector(file, ClusterFile::check_endpoints)?;
        connector.require_current_certificate().map(|()| connector)
    }

    fn checked_connector(
        &self,
        file: Option<&ClusterFile>,
        check: fn(&ClusterFile, &Context, &Connector) -> Result<()>,
    ) -> Result<Connector> {
        let connector = self.options.connection.connector(file)?;
        if let Some(file) = file {
            check(file, &self.context_with(Identities::default()), &connector)?;
        }
        Ok(connector)
    }

    pub(crate) fn cluster_file(&self) -> Result<Option<&ClusterFile>> {
        let file = self.cluster_file.get_or_init(|| self.read_cluster_file());
        file.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// Whether there is a cluster file that tells of the members' hosts.
    pub(crate) fn knows_hosts(&self) -> Result<bool> {
        Ok(self.cluster_file()?.is_some_and(|file| !file.members.is_empty()))
    }

    fn read_cluster_file(&self) -> Result<Option<ClusterFile>> {
        let read = |path: &Path| ClusterFile::read(path, &self.options.connection.kubeconfig());
        let file = self.options.cluster.as_deref().map(read).transpose()?;
        self.options.wrong_settings.clone().map_or(Ok(file), Err)
    }

    pub(crate) fn site(&self) -> Result<Site> {
        let file = self.cluster_file()?.ok_or_else(|| {
            usage!("no cluster file is given")
                .next(format!("give --cluster or ETCDPLUS_CLUSTER; `{}` writes one", Command::Discover))
        })?;
        Ok(Site {
            context: self.context()?,
            file: with_members(file.clone())?,
            connector: self.connector_despite_expiry()?,
            hosts: Arc::new(Agents { allowed: self.options.allow.clone() }),
            repository: self.optional_repository()?,
            recipients: self.recipients_of_operations()?,
            compression: self.options.compression.unwrap_or_default(),
            wait: self.options.wait,
        })
    }

    /// The site of a second cluster file. Logins that are given apply to both, but endpoints and a store only to the first.
    pub(crate) fn site_beside(&self, first: &Site, path: &Path) -> Result<Site> {
        let file = with_members(ClusterFile::read(path, &self.options.connection.kubeconfig())?)?;
        let connector = self.options.connection.connector(Some(&file))?;
        let trust = if file.signers.is_empty() { self.trust()? } else { self.trust_of(Some(&file))? };
        let open = |store: &str| {
            let settings = self.options.store_settings.beside(self.store()?, store).options_for(store);
            Repository::open(store, &settings, None).map(|it| it.trusting(trust))
        };
        let own = file.store.as_deref().map(open).transpose()?;
        Ok(Site {
            context: first.context.clone(),
            connector: connector.with_endpoints(file.connect.endpoints.clone()),
            hosts: first.hosts.clone(),
            recipients: match file.recipients.is_empty() && own.is_none() {
                true => first.recipients.clone(),
                false => Recipients::parse(&file.recipients)?,
            },
            repository: own
                .or(first.repository.clone())
                .map(|it| it.of_every_cluster().of_cluster(&file.identity())),
            compression: first.compression,
            wait: first.wait,
            file,
        })
    }

    /// For a command that takes a backup on its way, and has no `--recipient`.
    pub(crate) fn recipients_of_operations(&self) -> Result<Recipients> {
        let given =
            variable("ETCDPLUS_RECIPIENT").map(|keys| Vec::from_iter(keys.split(',').map(str::to_owned)));
        self.recipients(&given.unwrap_or_default())
    }

    /// Those given, or else the cluster file's.
    pub(crate) fn recipients(&self, given: &[String]) -> Result<Recipients> {
        Recipients::parse(
            self.cluster_file()?.filter(|_| given.is_empty()).map_or(given, |file| &file.recipients),
        )
    }

    pub(crate) fn optional_repository(&self) -> Result<Option<Repository>> {
        self.store()?.map(|_| self.repository()).transpose()
    }

    pub(crate) fn repository(&self) -> Result<Repository> {
        self.repository_with(&self.options.store_settings.options())
    }

    /// There is no default, so that no job succeeds into a container's disposable disk.
    pub(crate) fn repository_with(&self, settings: &etcdplus_storage::Options) -> Result<Repository> {
        let location = self.store()?.ok_or_else(|| {
            usage!("no store is given")
                .next("give --store or ETCDPLUS_STORE: a directory, or an s3://, gs:// or az:// URL")
        })?;
        let identity = self.cluster_file()?.map(ClusterFile::identity).unwrap_or_default();
        Ok(self.open(location, settings, self.options.cluster_id)?.of_cluster(&identity))
    }

    /// Every store of this tool's is opened here, so that none is read without the signers.
    pub(crate) fn open(
        &self,
        location: &str,
        settings: &etcdplus_storage::Options,
        cluster_id: Option<Id>,
    ) -> Result<Repository> {
        Ok(Repository::open(location, settings, cluster_id)?.trusting(self.trust()?))
    }

    pub(crate) fn trust(&self) -> Result<Trust> {
        self.trust_of(self.cluster_file()?)
    }

    fn trust_of(&self, file: Option<&ClusterFile>) -> Result<Trust> {
        let signing = &self.options.signing;
        Ok(Trust::new(signing.signers(file)?, signing.key()?, &self.options.allow))
    }

    fn store(&self) -> Result<Option<&str>> {
        let given = self.options.store.as_deref().filter(|location| !location.is_empty());
        Ok(given.or(self.cluster_file()?.and_then(|file| file.store.as_deref())))
    }

    pub(crate) fn source(&self, reference: &Reference) -> Result<Source> {
        Source::resolve(&self.context()?, reference, self.optional_repository()?.as_ref())
    }

    pub(crate) fn view(&self, reference: &Reference) -> Result<View> {
        View::open(&self.context()?, reference, self.optional_repository()?.as_ref())
    }

    /// Shows the plan, and returns whether to carry it out. That is false only in a dry run: a "no" is a refusal.
    pub(crate) fn confirm(&self, plan: &Plan) -> Result<bool> {
        if self.options.dry_run {
            return self.output.plan(plan).map(|()| false);
        }
        let plan = text::plan(&self.output.with_moments(plan));
        match (self.options.yes, self.options.log_format) {
            (true, LogFormat::Json) => tracing::info!("{plan}"),
            (yes, _) => terminal::confirm(&plan, yes)?,
        }
        Ok(true)
    }

    /// For a command that changes something, but has no plan to print.
    pub(crate) fn reject_dry_run(&self) -> Result<()> {
        match self.options.dry_run {
            true => Err(usage!("this command has no --dry-run").state("nothing was changed")),
            false => Ok(()),
        }
    }
}

fn with_members(file: ClusterFile) -> Result<ClusterFile> {
    if !file.members.is_empty() {
        return Ok(file);
    }
    let discover = Command::Discover.with(["--endpoints", &file.connect.endpoints.join(",")]);
    Err(usage!("{} has only `endpoints`, and this command needs to know the members' hosts", file.path.display()).next(
        format!("put [[members]] in their place: `{discover}` prints them while the cluster runs, and the reference on the cluster file tells how to write them"),
    ))
}

/// `/tmp` is often held in memory, and a database can be large.
fn default_temp_dir() -> PathBuf {
    let on_disk = Path::new("/var/tmp");
    if variable("TMPDIR").is_none() && on_disk.is_dir() { on_disk.to_owned() } else { std::env::temp_dir() }
}
