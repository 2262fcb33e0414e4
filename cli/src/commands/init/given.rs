//! The options of this run, as a cluster file has them.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction};
use etcdplus_base::{Recipients, Result, refused, usage};
use etcdplus_hosts::cluster_file::Document;
use toml::{Spanned, Value};

use super::folder::Folder;
use crate::args::{is_path, is_setting, variable};
use crate::commands::job_flags;
use crate::session::{Session, is_same_store};

/// A consent, and how this run prints, are not the job's.
const OF_THIS_RUN: [&str; 3] = ["allow", "log-format", "identity"];

/// The file of an earlier run. It is never rewritten, so options that say otherwise are refused.
pub(super) fn require_same_file(folder: &Folder, session: &Session) -> Result<Document> {
    let (document, path) = (folder.document()?, folder.cluster_file());
    let own = document.store.as_deref().ok_or_else(|| usage!("{} names no store", path.display()))?;
    let own = if own.contains("://") { own.to_owned() } else { text_of(&folder.resolve(own)) };
    let other_store = session
        .options
        .store
        .as_deref()
        .filter(|given| !is_same_store(given, &own))
        .map(|_| "store".to_owned());
    let has = |key: &str, value: &Value| match (document.backup.get(key).map(Spanned::get_ref), value) {
        (Some(Value::Array(own)), Value::Array(given)) => given.iter().all(|it| own.contains(it)),
        (own, _) => own == Some(value),
    };
    let other_setting =
        settings(session).into_iter().find(|(key, value)| !has(key, value)).map(|(key, _)| key);
    let given = session.options.given.texts("recipient");
    let has_recipients =
        Recipients::parse(&given)?.given().iter().all(|key| document.recipients.contains(key));
    if let Some(key) = other_store.or(other_setting).or((!has_recipients).then(|| "recipients".to_owned())) {
        return Err(refused!("{} exists, and its `{key}` is not the one that is given now", path.display())
            .next("edit that file and leave the option out, or give another --dir"));
    }
    let mut options = session.options.clone();
    options.cluster = Some(path);
    // Endpoints that are given must be that cluster's.
    session.with_options(options).connector()?;
    Ok(document)
}

/// The job's options among those of this run, as `[backup]` has them.
pub(super) fn settings(session: &Session) -> Vec<(String, Value)> {
    let flags = job_flags();
    let setting = |arg: &Arg| {
        let long = arg.get_long().filter(|long| is_setting(arg) && !OF_THIS_RUN.contains(long))?;
        let mut values = session.options.given.0.get(long)?.iter().map(|value| value_of(arg, long, value));
        let is_a_list = matches!(arg.get_action(), ArgAction::Append);
        Some((long.to_owned(), if is_a_list { Value::Array(values.collect()) } else { values.next()? }))
    };
    flags.get_arguments().filter_map(setting).collect()
}

fn value_of(arg: &Arg, long: &str, value: &OsString) -> Value {
    let text = value.to_string_lossy();
    match long {
        _ if is_path(arg, &text) => text_of(Path::new(value)).into(),
        // A service has another $PATH.
        "boot" => {
            let dirs = Vec::from_iter(std::env::split_paths(&variable("PATH").unwrap_or_default()));
            let found = dirs.iter().map(|dir| dir.join(value)).find(|path| path.is_file());
            found.map_or(text.as_ref().into(), |path| text_of(&path).into())
        }
        "cluster-id" => text.as_ref().into(),
        _ => text
            .parse::<bool>()
            .map(Value::from)
            .or(text.parse::<i64>().map(Value::from))
            .unwrap_or(text.as_ref().into()),
    }
}

/// Whole paths, so that a copy of the file in a fleet's folder means the same.
pub(super) fn text_of(path: &Path) -> String {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).display().to_string()
}

pub(super) fn spanned(value: Value) -> Spanned<Value> {
    Spanned::new(0..0, value)
}
