//! A copy of etcd's `--config-file` with some keys changed.

use std::path::{Path, PathBuf};

use yaml_serde::{Mapping, Value};

use crate::release::{ConfigKey, Settings};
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
    let (mut expected, mut lines) = (config.clone(), Vec::from_iter(text.lines().map(str::to_owned)));
    for setting in gone.chain(changed()) {
        remove(&mut expected, &mut lines, ConfigKey::of(&setting.name));
    }
    for setting in changed() {
        insert(
            &mut expected,
            &mut lines,
            ConfigKey::of(&setting.name),
            typed(&setting.name, setting.value()),
        )?;
    }
    let edited = lines.join("\n") + "\n";
    match yaml_serde::from_str::<Mapping>(&edited) {
        Ok(parsed) if parsed == expected => Ok(edited),
        _ => serde_json::to_string_pretty(&expected).map_err(Error::failed),
    }
}

/// etcd wants numbers and booleans unquoted.
fn typed(name: &str, value: &str) -> Value {
    if ConfigKey::holds_list(name) {
        return value.split(',').collect();
    }
    let parsed = yaml_serde::from_str::<Value>(value).ok();
    parsed.filter(|value| value.is_bool() || value.is_number()).unwrap_or_else(|| value.into())
}

fn has_key(line: &str, key: &str) -> bool {
    line.split_once(':').is_some_and(|(found, _)| found.trim_end() == key)
}

fn remove(config: &mut Mapping, lines: &mut Vec<String>, ConfigKey { section, key }: ConfigKey<'_>) {
    let mut is_inside = false;
    lines.retain(|line| {
        // A list's items need no indentation.
        if !line.starts_with([' ', '\t', '-', '#']) && !line.is_empty() {
            is_inside = has_key(line, section.unwrap_or(key));
        }
        let is_content = !line.starts_with('#') && !line.is_empty();
        !(is_inside && is_content && (section.is_none() || has_key(line.trim_start(), key)))
    });
    let holder = match section {
        Some(section) => config.get_mut(section).and_then(Value::as_mapping_mut),
        None => Some(config),
    };
    holder.map(|holder| holder.shift_remove(key));
}

fn insert(config: &mut Mapping, lines: &mut Vec<String>, at: ConfigKey<'_>, value: Value) -> Result<()> {
    let line = format!("{}: {}", at.key, serde_json::to_string(&value).map_err(Error::failed)?);
    let Some(section) = at.section else {
        lines.push(line);
        config.insert(at.key.into(), value);
        return Ok(());
    };
    let first = 1 + lines.iter().position(|line| has_key(line, section)).unwrap_or(lines.len());
    if first > lines.len() {
        lines.push(format!("{section}:"));
    }
    let sibling = lines[first..].iter().find(|line| line.trim_start().starts_with(|c| c != '#'));
    let indent = sibling.map(|line| line.len() - line.trim_start().len()).filter(|&indent| indent > 0);
    lines.insert(first, format!("{}{line}", " ".repeat(indent.unwrap_or(2))));
    let mut entries = config.get(section).and_then(Value::as_mapping).cloned().unwrap_or_default();
    entries.insert(at.key.into(), value);
    config.insert(section.into(), entries.into());
    Ok(())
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

    fn translated(text: &str, target: &str) -> (String, Vec<String>) {
        let config: Mapping = yaml_serde::from_str(text).unwrap();
        let translation = crate::release::translate(&Settings::of_config(&config), target.parse().unwrap());
        (edit(text, &config, &translation.settings).unwrap(), translation.lost)
    }

    #[test]
    fn keys_that_differ_from_their_flags_are_written_as_etcd_reads_them() {
        let (old, new) = ("experimental-snapshot-catch-up-entries: 9\n", "snapshot-catchup-entries: 9\n");
        assert_eq!(translated(old, "3.7.1"), (new.to_owned(), vec![]));
        assert_eq!(translated(new, "3.5.30"), (old.to_owned(), vec![]));

        let (old, section) =
            ("experimental-peer-skip-client-san-verification: true\n", "peer-transport-security:\n");
        let (new, sibling) =
            ("skip-client-san-verification: true\n", "  # Note\n    client-cert-auth: yes\n");
        assert_eq!(translated(old, "3.7.1").0, format!("{section}  {new}"));
        let nested = format!("{section}    {new}{sibling}");
        assert_eq!(translated(&format!("{old}{section}{sibling}"), "3.7.1").0, nested);
        assert_eq!(translated(&nested, "3.6.1").0, nested);
        // No key gives this setting to 3.5.
        let (copy, lost) = translated(&nested, "3.5.30");
        assert_eq!((copy, lost.len()), (format!("{section}{sibling}"), 1));
        assert_eq!(translated(old, "3.5.30").1.len(), 1);
    }

    #[test]
    fn log_outputs_are_a_list() {
        let outputs = "log-outputs:\n- stderr\n- /var/log/etcd.log\n";
        assert_eq!(translated(outputs, "3.4.23").0, format!("{outputs}logger: \"zap\"\n"));
        assert_eq!(translated("log-output:\n- stdout\n", "3.5.30").0, "log-outputs: [\"stdout\"]\n");
    }

    #[test]
    fn a_file_in_json_stays_json() {
        let copy: serde_json::Value = serde_json::from_str(&edited(r#"{"proxy": "off", "old": 1}"#)).unwrap();
        assert_eq!(copy, serde_json::json!({"proxy": "off", "initial-cluster": "a=b", "limit": 7}));
    }
}
