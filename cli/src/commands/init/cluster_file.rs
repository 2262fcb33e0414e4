//! Makes the cluster file, with the keys and secrets that it names.

use std::fs::File;
use std::path::{Path, PathBuf};

use etcdplus_base::{Identities, Recipients, Result, files, prose};
use etcdplus_client::{ClusterHealth, ClusterIdentity, Connector, Login};
use etcdplus_hosts::cluster_file::Document;
use etcdplus_operations::cluster::Discovered;
use etcdplus_repository::{Repository, Signers, SigningKey, Trust};
use itertools::Itertools;
use secrecy::ExposeSecret;
use toml::{Spanned, Value};

use super::credentials::Credentials;
use super::folder::Folder;
use super::given::{self, spanned, text_of};
use super::store;
use crate::args::variable;
use crate::commands::cluster::SubjectArgs;
use crate::session::Session;

const RETENTION: [(&str, i64); 3] = [("keep-hourly", 24), ("keep-daily", 14), ("keep-weekly", 8)];

pub(super) struct Draft<'a> {
    folder: &'a Folder,
    discovered: Discovered,
    identity: ClusterIdentity,
    password: Option<String>,
}

impl<'a> Draft<'a> {
    /// Changes nothing.
    pub(super) fn discover(folder: &'a Folder, subject: &SubjectArgs, session: &Session) -> Result<Self> {
        let mut discovered = subject.discover(Vec::new(), None, session)?;
        let members = discovered.document.members.iter().map(Spanned::get_ref);
        let mut identity =
            ClusterIdentity::at(members.clone().map(|it| (it.name.as_str(), it.peer_url.as_str())));
        let advertised = Vec::from_iter(members.map(|member| member.client_url.clone()));
        let mut password = variable("ETCDCTL_PASSWORD");
        if subject.is_live() {
            let connector = session.connector()?;
            let health = ClusterHealth::take(&connector, connector.endpoints());
            identity = identity.and(&health.identity());
            if let Some(Login::Password { password: given, .. }) =
                session.options.connection.options(None)?.login
            {
                password = Some(given.expose_secret().to_owned());
            }
            if health.has_quorum() && !leads_to(&connector, &advertised, &identity) {
                let (document, guesses) = (&mut discovered.document, &mut discovered.guesses);
                (document.members, document.releases) = Default::default();
                document.endpoints = connector.endpoints().to_vec();
                *guesses = vec!["the members' own URLs do not lead to them from here, so this file has only `endpoints`, and a restore of the whole cluster needs [[members]] in their place".to_owned()];
            }
        }
        Ok(Self { folder, discovered, identity, password })
    }

    pub(super) fn document(&self) -> &Document {
        &self.discovered.document
    }

    /// The file comes last. Returns what the user should know.
    pub(super) fn write(mut self, session: &Session) -> Result<Vec<String>> {
        let (context, repository) = (session.context()?, session.repository()?.trusting(Trust::default()));
        store::require_own(&context, &repository, &self.identity)?;
        let cannot_delete = store::try_out(&repository)?;
        self.discovered.document.backup =
            given::settings(session).into_iter().map(|(key, it)| (key, spanned(it))).collect();
        let mut notes = self.add_credentials(&repository)?;
        self.add_keys(session, &repository)?;
        self.set_default("continuous", true);
        self.set_default("schedule", "@hourly");
        match cannot_delete {
            _ if self.document().backup.keys().any(|key| key.starts_with("keep-")) => {}
            None => RETENTION.into_iter().for_each(|(key, count)| self.set_default(key, count)),
            Some(error) => notes
                .push(format!("the job will keep every backup, so run `backup prune` elsewhere: {error}")),
        }
        self.add_files()?;
        let file = self.folder.cluster_file();
        self.folder.write_new(&file, &self.discovered.text()?)?;
        notes.extend((!self.discovered.guesses.is_empty()).then(|| {
            let count = prose::count(self.discovered.guesses.len(), "line");
            format!("backups do not depend on it, but before a restore needs it, check the {count} at the top of {}", file.display())
        }));
        Ok(notes)
    }

    fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        self.discovered.document.backup.entry(key.to_owned()).or_insert(spanned(value.into()));
    }

    fn add_keys(&mut self, session: &Session, repository: &Repository) -> Result<()> {
        let folder = self.folder;
        self.set_default("signing-key", text_of(&folder.signing_key()));
        let key = match session.options.signing.key()? {
            Some(key) => key,
            None => SigningKey::parse(&folder.keep_or_write(&folder.signing_key(), SigningKey::generate)?)
                .map_err(|error| error.about(folder.signing_key().display()))?,
        };
        let signers = [key.signers().lines(), session.options.signing.signers(None)?.lines()].concat();
        let all = Signers::parse(&signers)?;
        store::adopt(&session.context()?, repository, &self.identity, |allowed| {
            Trust::new(all.clone(), Some(key.clone()), allowed)
        })?;
        self.discovered.document.signers = signers.into_iter().unique().collect();

        let mut key_files = vec![folder.backup_key()];
        if self.document().backup.contains_key("boot") {
            self.set_default("drill-schedule", "@daily");
            self.set_default("identity", text_of(&folder.drill_key()));
            key_files.push(folder.drill_key());
        }
        let public_key = |file: &PathBuf| {
            let text = folder.keep_or_write(file, || Ok(Identities::generate()))?;
            Identities::public_key_in(&text).map_err(|error| error.about(file.display()))
        };
        // Whoever could open the earlier backups can open the next.
        let catalog = repository.clone().trusting(Trust::new(all, None, &[])).catalog()?;
        let earlier = catalog.recipients_for(&self.identity).unwrap_or_default().given().to_vec();
        let mut recipients: Vec<String> = key_files.iter().map(public_key).collect::<Result<_>>()?;
        recipients.extend(session.options.given.texts("recipient").into_iter().chain(earlier));
        self.discovered.document.recipients =
            Recipients::parse(&recipients)?.given().iter().unique().cloned().collect();
        Ok(())
    }

    fn add_credentials(&mut self, repository: &Repository) -> Result<Vec<String>> {
        let (folder, store) = (self.folder, repository.location());
        let client = self
            .discovered
            .document
            .client
            .as_mut()
            .filter(|it| it.user.is_some() && it.password_file.is_none());
        if let Some((client, password)) = client.zip(self.password.as_ref()) {
            files::create_dirs(files::parent_of(&folder.password()))?;
            files::write(&folder.password(), format!("{password}\n").as_bytes())?;
            client.password_file = Some(text_of(&folder.password()));
            self.discovered.guesses.retain(|guess| !guess.starts_with("the password"));
        }
        if !repository.store.is_remote() {
            return Ok(vec![format!(
                "{store} is a directory: unless it lies on another host, the backups go with this one"
            )]);
        }
        let credentials = Credentials::of_this_shell(store)?;
        // The cluster file that is kept elsewhere must lead to the store by itself.
        let places = [
            ("store-endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "GOOGLE_BASE_URL"][..]),
            ("s3-region", &["AWS_REGION", "AWS_DEFAULT_REGION"]),
            ("store-cacert", &["AWS_CA_BUNDLE"]),
        ];
        for (key, value) in places.into_iter().filter_map(|(key, names)| Some((key, credentials.get(names)?)))
        {
            self.set_default(
                key,
                if key == "store-cacert" { text_of(Path::new(value)) } else { value.clone() },
            );
        }
        let Some(text) =
            credentials.text().filter(|_| !self.document().backup.contains_key("store-env-file"))
        else {
            return Ok(Vec::new());
        };
        folder.write_anew(&folder.store_env(), &format!("\n{text}"))?;
        if credentials.stand_alone() {
            self.set_default("store-env-file", text_of(&folder.store_env()));
        }
        let expires = |name: &str| {
            format!(
                "{name} expires, and the job fails then: put lasting credentials into {}",
                folder.store_env().display()
            )
        };
        Ok(Vec::from_iter(credentials.temporary().map(expires)))
    }

    /// What new hosts need besides the data, as far as it is on this one.
    fn add_files(&mut self) -> Result<()> {
        let has_kubeadm = self.document().backup.contains_key("kubeadm");
        if has_kubeadm {
            self.set_default("include-kubeadm", true);
        }
        let client =
            self.document().client.iter().flat_map(|it| [&it.cacert, &it.cert, &it.key, &it.password_file]);
        let own = client.flatten().map(PathBuf::from).chain(self.discovered.member_files.iter().cloned());
        let own =
            own.filter(|file| (!has_kubeadm || *file == self.folder.password()) && File::open(file).is_ok());
        // Whoever opens a backup gains nothing by the key for drills, and the job does not start without it.
        let drill_key = self.document().backup.contains_key("identity").then(|| self.folder.drill_key());
        let found = own.chain(drill_key).map(|file| Value::from(text_of(&file)));
        let given = self.document().backup.get("include").and_then(|paths| paths.get_ref().as_array());
        let all =
            Vec::from_iter(given.into_iter().flatten().cloned().chain(found).unique_by(Value::to_string));
        if !all.is_empty() {
            self.discovered.document.backup.insert("include".to_owned(), spanned(all.into()));
        }
        Ok(())
    }
}

fn leads_to(connector: &Connector, urls: &[String], identity: &ClusterIdentity) -> bool {
    let health = ClusterHealth::take(connector, urls);
    health.has_quorum() && health.answering().all(|(_, status)| identity.ids.contains(&status.cluster_id))
}
