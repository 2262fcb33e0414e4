//! The store's variables, which a job does not inherit from the shell that `init` runs in.

use std::collections::BTreeMap;
use std::path::Path;

use etcdplus_base::{Result, files};

/// With one of these, the provider's library need look nowhere else.
const SECRETS: [&str; 8] = [
    "AWS_SECRET_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "GOOGLE_BEARER_TOKEN",
    GOOGLE_KEY,
    GOOGLE_KEY_FILE,
];
const TEMPORARY: [&str; 2] = ["AWS_SESSION_TOKEN", "GOOGLE_BEARER_TOKEN"];
const GOOGLE_KEY: &str = "GOOGLE_SERVICE_ACCOUNT_KEY";
const GOOGLE_KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const PROXIES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];

pub(super) struct Credentials(BTreeMap<String, String>);

impl Credentials {
    pub(super) fn of_this_shell(store: &str) -> Result<Self> {
        let prefix = match store.split_once("://") {
            Some(("s3", _)) => "AWS_",
            Some(("gs", _)) => "GOOGLE_",
            Some(("az", _)) => "AZURE_",
            _ => return Ok(Self(BTreeMap::new())),
        };
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let own = all
            .filter(|(name, value)| (name.starts_with(prefix) || is_proxy(name)) && !value.trim().is_empty());
        let mut variables = BTreeMap::from_iter(own.map(|(name, value)| (name, value.trim().to_owned())));
        // A pod lacks the file. JSON has line breaks only between its values.
        if let Some(file) = variables.get(GOOGLE_KEY_FILE).filter(|_| !variables.contains_key(GOOGLE_KEY)) {
            let key = files::read_text(Path::new(file))?;
            if key.contains("\"private_key\"") {
                variables.remove(GOOGLE_KEY_FILE);
                variables.insert(GOOGLE_KEY.to_owned(), key);
            }
        }
        variables.entry(GOOGLE_KEY.to_owned()).and_modify(|key| *key = key.replace(['\r', '\n'], ""));
        Ok(Self(variables))
    }

    pub(super) fn get(&self, names: &[&str]) -> Option<&String> {
        names.iter().find_map(|name| self.0.get(*name))
    }

    /// Whether they can stand in place of all the process's variables, as `store-env-file` does.
    pub(super) fn stand_alone(&self) -> bool {
        self.get(&SECRETS).is_some()
    }

    pub(super) fn temporary(&self) -> Option<&str> {
        TEMPORARY.into_iter().find(|name| self.0.contains_key(*name))
    }

    /// As this program, systemd and a shell all read it. `None` if there is none.
    pub(super) fn text(&self) -> Option<String> {
        let line =
            |(name, value): (&String, &String)| format!("{name}='{}'\n", value.replace('\'', r#"'"'"'"#));
        Some(String::from_iter(self.0.iter().map(line))).filter(|text| !text.is_empty())
    }
}

fn is_proxy(name: &str) -> bool {
    PROXIES.contains(&name.to_uppercase().as_str())
}
