//! The database to rebuild from, with the plan's line for each disk and its findings.

use super::Analysis;
use super::choice::Choice;
use super::stored::Stored;
use super::survivors::Survivor;
use crate::datadir::Examination;
use crate::release::{Minor, Version};
use crate::restore::DbFile;
use crate::{Finding, Guard, Result, shell};

pub(crate) struct Verdict {
    pub db_file: DbFile,
    /// Names what it was made from.
    pub from: String,
    pub minor: Minor,
    /// That the newest disk's member ran.
    pub release: Option<Version>,
    /// The cluster's members whose databases show a revision that the others do not confirm.
    pub distrusted: Vec<String>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Verdict {
    /// What the result of the operation must say again.
    pub(crate) fn caveats(&self) -> impl Iterator<Item = String> {
        self.findings.iter().map(|finding| finding.message.clone())
    }
}

impl Analysis<'_> {
    /// `end` is the term and index that the logs reach.
    pub(super) fn conclude(
        &self,
        mut choice: Choice,
        end: (u64, u64),
        stored: Option<Stored<'_>>,
    ) -> Result<Verdict> {
        let history = &self.history;
        let mut notes = self.describe_disks(&choice);
        let mut findings: Vec<Finding> = self.check_v2();
        let name_the_disk = |message: &String| {
            Finding::blocker(Guard::MixedClusters, message, "name the disk to take with --from")
        };
        findings.extend(history.doubt.as_ref().map(name_the_disk));

        let revision = choice.db_file.database.summary.revision;
        // Entries after a gap make fewer revisions than they did, and may still be newer than the store.
        let is_newer = |stored: &Stored<'_>| match &choice.doubts {
            Some(doubts) => !doubts.has_gaps() && stored.revision() >= revision,
            None => stored.revision() > revision,
        };
        let alternative = stored.as_ref().map(|stored| {
            let (reference, revision) = (stored.newest.reference(), stored.revision());
            format!("or go back to revision {revision} with `etcdctl-plus restore {reference} --cluster`")
        });
        if let Some(stored) = stored.filter(is_newer) {
            let from = stored.newest.to_string();
            notes.push(format!(
                "The store reaches revision {} ({from}), and the disks only {revision}. The store is taken.",
                stored.revision()
            ));
            let db_file = stored
                .into_newest()
                .map_err(|error| error.next("to take a disk instead, name its member with --from"))?;
            choice = Choice {
                db_file,
                from,
                is_salvage: false,
                doubts: None,
                unchecked: None,
                dispute: None,
                ..choice
            };
        }
        findings.extend(choice.dispute.as_ref().map(name_the_disk));
        if choice.is_salvage {
            findings.push(self.offer_salvage(&choice, alternative)?);
        }
        let missing = history.why_writes_may_be_missing(end, self.examined.cluster.hosts.len());
        findings.extend(missing.into_iter().chain(choice.unchecked).map(|message| {
            Finding::warning(
                Guard::MissingWrites,
                message,
                "if another disk can be brought back, do that first",
            )
        }));
        let distrusted = history
            .disks
            .iter()
            .map(|disk| disk.name().to_owned())
            .filter(|name| !choice.agreeing.contains(name));
        Ok(Verdict {
            minor: self.minor(&choice.db_file),
            release: history.newest.report.release.as_ref().map(|release| release.version),
            distrusted: distrusted.collect(),
            db_file: choice.db_file,
            from: choice.from,
            notes,
            findings,
        })
    }

    fn offer_salvage(&self, choice: &Choice, alternative: Option<String>) -> Result<Finding> {
        let database = &choice.db_file.database;
        let damaged = self.history.disks.iter().filter(|disk| !disk.files.is_valid());
        let mut parts: Vec<String> = damaged
            .filter_map(|disk| Some(format!("{}: {}", disk.name(), disk.files.faults().first()?)))
            .collect();
        if parts.is_empty() {
            parts.push("no database agrees with the log and the store".to_owned());
        }
        let (keys, revision) = (database.content()?.keys, database.summary.revision);
        parts.push(format!("salvage gets {keys} up to revision {revision} from {}", choice.from));
        let doubts =
            choice.doubts.as_ref().map(|doubts| doubts.describe(database)).transpose()?.unwrap_or_default();
        if doubts.is_empty() {
            parts.push("nothing up to that revision is missing".to_owned());
        }
        parts.extend(doubts);
        let keeps = "run this again with --allow salvage, which works on copies and keeps the damaged files"
            .to_owned();
        let remedy: Vec<String> = [keeps].into_iter().chain(alternative).collect();
        Ok(Finding::blocker(Guard::Salvage, parts.join("; "), remedy.join("; ")))
    }

    fn check_v2(&self) -> Vec<Finding> {
        let disks = &self.history.disks;
        let holder = disks.iter().find(|disk| disk.files.v2.is_some_and(|v2| v2.holds_data()));
        let finding = match holder {
            Some(disk) => Finding::blocker(
                Guard::V2Data,
                format!(
                    "the disk of {} holds v2 keys or users, which a recovery does not carry over",
                    disk.name()
                ),
                format!(
                    "if they are needed, start etcd on a copy of {} with --force-new-cluster and --enable-v2, and read them out first",
                    shell::quote(disk.host.spec.data_dir.to_string_lossy())
                ),
            ),
            None if disks.iter().any(|disk| disk.files.v2.is_some()) => return Vec::new(),
            None if disks
                .iter()
                .filter_map(Survivor::database)
                .any(|own| !own.minor().may_hold_v2_keys()) =>
            {
                return Vec::new();
            }
            None => Finding::warning(
                Guard::V2Data,
                "the files that would show v2 keys are damaged, and a recovery carries none over",
                "if a client uses the v2 API, have it write its keys again",
            ),
        };
        vec![finding]
    }

    /// A database that was made from a log alone does not say which etcd wrote it.
    fn minor(&self, db_file: &DbFile) -> Minor {
        let summary = &db_file.database.summary;
        let mut minors: Vec<Minor> =
            self.history.disks.iter().filter_map(Survivor::database).map(|own| own.minor()).collect();
        minors.extend((!summary.members.is_empty()).then(|| summary.minor()));
        let commonest =
            minors.iter().max_by_key(|minor| minors.iter().filter(|other| other == minor).count());
        let newest = &self.history.newest;
        let ran = newest.report.release.as_ref().map(|release| &release.version).or(newest
            .host
            .spec
            .releases
            .keys()
            .next());
        commonest.copied().or(ran.map(|version| version.minor)).unwrap_or(summary.minor())
    }

    fn describe_disks(&self, choice: &Choice) -> Vec<String> {
        let hosts = self.examined.cluster.hosts.iter().zip(&self.examined.disks);
        let line = |(name, disk): (&str, Result<&Examination, &crate::Error>)| {
            let files = match disk {
                Err(error) => return format!("{name}: cannot be read: {error}."),
                Ok(files) if !files.is_salvageable() => return format!("{name}: has no data."),
                Ok(files) => files,
            };
            let mut sentences = vec![format!("{name}: {}.", holdings(files))];
            sentences.extend(files.faults().iter().map(|fault| format!("Damaged: {fault}.")));
            sentences.extend(
                (name == self.newest_member() && files.log.ids.is_some())
                    .then(|| "This is the newest disk.".to_owned()),
            );
            sentences.push(match choice.reasons.get(name) {
                Some(reason) => reason.clone(),
                None if self.history.disks.iter().any(|disk| disk.name() == name) => {
                    "Its database is not taken.".to_owned()
                }
                None => format!("Not taken: it has another history than {}.", self.newest_member()),
            });
            sentences.join(" ")
        };
        hosts
            .map(|(host, disk)| (host.spec.name.as_str(), disk.as_ref().map(|(_, files)| files)))
            .map(line)
            .collect()
    }
}

fn holdings(files: &Examination) -> String {
    let (cluster, (term, index)) = (files.log.ids.map(|(_, cluster)| cluster), files.log.end);
    let parts = [
        cluster.map(|cluster| format!("cluster {cluster}")),
        Some(
            files
                .database
                .as_ref()
                .map_or("no valid database".to_owned(), |own| format!("revision {} or more", own.revision)),
        ),
        Some(if index == 0 {
            "no log".to_owned()
        } else {
            format!("log ends at term {term}, index {index}")
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
}
