//! What discovery has found so far.

use std::path::{Path, PathBuf};

use etcdplus_disk::release::{Settings, Version};
use etcdplus_hosts::cluster_file::{ClientTable, MemberTable, StatefulSetTable};

#[derive(Default)]
pub(super) struct Found {
    pub statefulset: Option<StatefulSetTable>,
    /// What the options do not give.
    pub client: ClientTable,
    pub releases: Vec<(Version, String)>,
    pub members: Vec<MemberTable>,
    pub member_files: Vec<PathBuf>,
    pub guesses: Vec<String>,
}

impl Found {
    /// Notes a guess once, however many members it is true of.
    pub(super) fn guess(&mut self, guess: impl Into<String>) {
        let guess = guess.into();
        if !self.guesses.contains(&guess) {
            self.guesses.push(guess);
        }
    }

    pub(super) fn add_image(&mut self, image: &str) {
        match Version::of_image(image).filter(|version| version.patch.is_some()) {
            Some(version) => self.releases.push((version, image.to_owned())),
            None => self.guess(format!("the tag of {image} gives no whole version: add it under [releases]")),
        }
    }
}

pub(super) fn absolute(path: &Path) -> String {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).display().to_string()
}

/// The names in `--initial-cluster`, once for each of their peer URLs.
pub(super) fn initial_members(settings: &Settings) -> impl Iterator<Item = &str> {
    let entries = settings.get("initial-cluster").unwrap_or_default().split(',');
    entries.filter_map(|entry| Some(entry.split_once('=')?.0))
}
