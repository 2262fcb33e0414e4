//! Changes a static pod manifest's image, flags, variables and probes, and nothing else.

use yaml_serde::{Mapping, Value};

use crate::Result;
use crate::client::kubeadm::Manifest;
use crate::host::Release;
use crate::release::{self, Origin, Settings};

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// `text` is what `manifest` was read from.
pub(super) fn edit(
    text: &str,
    manifest: &Manifest,
    settings: &Settings,
    release: &Release,
) -> Result<String> {
    let mut pod = manifest.pod.clone();
    let container = &mut pod["spec"]["containers"][manifest.container_index];
    container["image"] = release.require_location()?.into();
    let before = manifest.settings();
    if before.flags() != settings.flags() {
        set_flags(container, manifest.program(), settings);
    }
    if !before.from(Origin::Variable).eq(settings.from(Origin::Variable)) {
        set_variables(container, &before, settings);
    }
    for probe in PROBES {
        if let Some(path) = container[probe]["httpGet"]["path"]
            .as_str()
            .and_then(|path| release::translate_probe(path, release.version))
        {
            container[probe]["httpGet"]["path"] = path.into();
        }
    }
    super::yaml_edit::edit(text, &manifest.pod, &pod)
}

/// The flags go where the old ones were: in `args` if there are any, else after the program in `command`.
fn set_flags(container: &mut Value, program: Option<String>, settings: &Settings) {
    let flags = settings.flags().into_iter().map(Value::from);
    let program = program.map(Value::from).into_iter();
    let has = |key: &str| container[key].as_sequence().is_some_and(|words| !words.is_empty());
    match (has("command"), has("args")) {
        (true, true) => (container["command"], container["args"]) = (program.collect(), flags.collect()),
        (true, false) => container["command"] = program.chain(flags).collect(),
        (false, _) => container["args"] = program.chain(flags).collect(),
    }
}

fn set_variables(container: &mut Value, before: &Settings, after: &Settings) {
    let was_ours = |entry: &Value| {
        before.from(Origin::Variable).any(|setting| entry["name"] == setting.variable_name().as_str())
    };
    let others =
        container["env"].as_sequence().into_iter().flatten().filter(|entry| !was_ours(entry)).cloned();
    let entry = |name: String, value: &str| {
        Value::Mapping(Mapping::from_iter([("name".into(), name.into()), ("value".into(), value.into())]))
    };
    let ours = after.from(Origin::Variable).map(|setting| entry(setting.variable_name(), setting.value()));
    container["env"] = others.chain(ours).collect::<Vec<Value>>().into();
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = r#"# Managed by hand.
spec:
  containers:
    - name: etcd
      command:
        - etcd
        # Found a bad disk once.
        - --feature-gates=InitialCorruptCheck=true
        - "--name=cp1"
      env:
        - name: GOGC
          value: "50"
        - name: ETCD_COMPACTION_BATCH_LIMIT
          value: "9"
      image: etcd:3.6.5-0
      livenessProbe:
        httpGet:
          path: /livez
"#;

    #[test]
    fn flags_are_rewritten_wherever_the_program_is_named() {
        for words in ["command: [etcd], args: [--name=a]", "args: [etcd, --name=a]", "args: [--name=a]"] {
            let pod = format!("spec: {{containers: [{{name: etcd, image: i, {words}}}]}}");
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &pod).unwrap();
            let manifest = Manifest::read(file.path()).unwrap();
            let mut settings = manifest.settings();
            settings.set("b", "1", Origin::Flag);
            let release = Release { version: "3.6.1".parse().unwrap(), location: Some("i".to_owned()) };
            let parse = |text: &str| yaml_serde::from_str::<Value>(text).unwrap();
            let edited = edit(&pod, &manifest, &settings, &release).unwrap();
            assert_eq!(parse(&edited), parse(&pod.replace("--name=a", "--name=a, --b=1")));
        }
    }

    #[test]
    fn image_flags_variables_and_probes_change_and_comments_stay() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, POD).unwrap();
        let manifest = Manifest::read(file.path()).unwrap();
        let release =
            Release { version: "3.4.23".parse().unwrap(), location: Some("etcd:3.4.23-0".to_owned()) };
        let settings = release::translate(&manifest.settings(), release.version).settings;
        let expected = POD
            .replace("feature-gates=InitialCorruptCheck", "experimental-initial-corrupt-check")
            .replace("ETCD_", "ETCD_EXPERIMENTAL_")
            .replace("3.6.5", "3.4.23")
            .replace("/livez", "/health?exclude=NOSPACE&serializable=true");
        assert_eq!(edit(POD, &manifest, &settings, &release).unwrap(), expected);
    }
}
