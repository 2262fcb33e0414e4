//! A copy of etcd's `--config-file` with some keys changed.

use std::path::{Path, PathBuf};

use yaml_serde::{Mapping, Value};

use crate::release::Settings;
use crate::{Error, Result, files};

pub(super) fn path_of(original: &Path) -> PathBuf {
    original.with_added_extension("etcdctl-plus")
}

/// Lies beside the original, with its owner and mode, so that the service's user can read it.
pub(super) fn write(original: &Path, header: &str, config: &Mapping, wanted: &Settings) -> Result<()> {
    let text = edit(&files::read_text(original)?, config, wanted)?;
    files::write_like(&path_of(original), format!("{header}{text}").as_bytes(), original)
}

/// The other lines stay as written, and new values are written as JSON. etcd reads YAML 1.1, where the `off` that a
/// newer writer leaves unquoted is a boolean.
fn edit(text: &str, config: &Mapping, wanted: &Settings) -> Result<String> {
    let before = Settings::of_config(config);
    let changed = || wanted.0.iter().filter(|new| !before.0.contains(new));
    let gone = before.0.iter().filter(|old| wanted.get(&old.name).is_none());
    let stale: Vec<&str> = gone.chain(changed()).map(|setting| setting.name.as_str()).collect();
    let (mut expected, mut edited, mut is_stale) = (config.clone(), String::new(), false);
    expected.retain(|key, _| key.as_str().is_none_or(|key| !stale.contains(&key)));
    for line in text.lines() {
        if !line.starts_with([' ', '\t']) {
            is_stale = line.split_once(':').is_some_and(|(key, _)| stale.contains(&key.trim()));
        }
        edited.extend((!is_stale).then(|| format!("{line}\n")));
    }
    for setting in changed() {
        // etcd wants numbers and booleans unquoted.
        let typed = yaml_serde::from_str::<Value>(setting.value()).ok();
        let value = typed
            .filter(|value| value.is_bool() || value.is_number())
            .unwrap_or_else(|| setting.value().into());
        edited += &format!("{}: {}\n", setting.name, serde_json::to_string(&value).map_err(Error::failed)?);
        expected.insert(setting.name.as_str().into(), value);
    }
    match yaml_serde::from_str::<Mapping>(&edited) {
        Ok(parsed) if parsed == expected => Ok(edited),
        _ => serde_json::to_string_pretty(&expected).map_err(Error::failed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::Origin;

    fn edited(text: &str) -> String {
        let config: Mapping = yaml_serde::from_str(text).unwrap();
        let mut wanted = Settings::of_config(&config);
        wanted.remove("old");
        wanted.set("initial-cluster", "a=b", Origin::ConfigFile);
        wanted.set("limit", "7", Origin::ConfigFile);
        edit(text, &config, &wanted).unwrap()
    }

    #[test]
    fn only_the_lines_of_changed_keys_change() {
        assert_eq!(
            edited("# Note\nproxy: 'off'\ninitial-cluster:\nold: >\n  folded\ntls:\n  old: yes\n"),
            "# Note\nproxy: 'off'\ntls:\n  old: yes\ninitial-cluster: \"a=b\"\nlimit: 7\n"
        );
    }

    #[test]
    fn a_file_in_json_stays_json() {
        let copy: serde_json::Value = serde_json::from_str(&edited(r#"{"proxy": "off", "old": 1}"#)).unwrap();
        assert_eq!(copy, serde_json::json!({"proxy": "off", "initial-cluster": "a=b", "limit": 7}));
    }
}
