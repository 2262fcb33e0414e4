//! The table of flags, judged by the real binaries.

use etcdplus_tests::{Command, Etcd, Outcome, Setup, Site};

/// The product sets these, or they are no settings.
const NOT_TRIED: &[&str] = &[
    "config-file",
    "data-dir",
    "feature-gates",
    "force-new-cluster",
    "help",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "name",
    "version",
    "wal-dir",
];

/// etcd parses its flags, prints its version and exits.
fn try_flags(etcd: Etcd, flags: &[String]) -> Outcome {
    Command::new(etcd.etcd_path()).args(flags).arg("--version").run()
}

/// Each flag in `--help` that the binary takes, with a value that has an effect where one can be guessed.
fn every_flag(etcd: Etcd) -> Vec<String> {
    let help = Command::new(etcd.etcd_path()).arg("--help").run();
    let help = help.stdout + &help.stderr;
    let mut guesses: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in help.lines().filter_map(|line| line.trim().strip_prefix("--")) {
        let name = line.split([' ', '=', '\t']).next().unwrap();
        if !NOT_TRIED.contains(&name)
            && !name.ends_with("-urls")
            && guesses.iter().all(|guess| guess.0 != name)
        {
            let default = line.split('\'').nth(1);
            let is_duration = default
                .is_some_and(|text| text.starts_with(char::is_numeric) && text.ends_with(['s', 'm', 'h']));
            guesses.push((
                name,
                default.into_iter().chain(["1s"]).chain((!is_duration).then_some("1")).collect(),
            ));
        }
    }
    let gates = help.split_whitespace().filter_map(|word| word.strip_suffix("|false"));
    let gates: Vec<&str> = gates.filter(|gate| gate.starts_with(char::is_uppercase)).collect();
    loop {
        let flags = guesses.iter().filter_map(|(name, values)| Some(format!("--{name}={}", values.last()?)));
        let gates = (!gates.is_empty()).then(|| format!("--feature-gates={}", gates.join(",")));
        let flags: Vec<String> = flags.chain(gates).collect();
        let outcome = try_flags(etcd, &flags);
        if outcome.status.success() {
            return flags;
        }
        let complaint = outcome.stderr.lines().next().unwrap_or_default();
        let culprit = guesses.iter_mut().find(|(name, _)| names(complaint, &format!("-{name}")));
        culprit.and_then(|(_, values)| values.pop()).unwrap_or_else(|| panic!("{outcome}"));
    }
}

fn names(text: &str, flag: &str) -> bool {
    text.split([' ', ',', ';', ':', '=', '\n']).any(|word| word == flag)
}

#[test]
fn every_flag_of_every_minor_is_kept_translated_or_reported_for_every_other() {
    let layout = Setup::members(1).layout();
    let mut wrong: Vec<String> = Vec::new();
    for source in Etcd::SUPPORTED {
        let flags = every_flag(source);
        assert!(flags.len() > 60, "the help of {source} was misread: {flags:?}");
        let site = Site::of(&layout).set(0, "flags", flags.clone());
        for target in Etcd::SUPPORTED {
            // The product tries its translation on the target's binary, and refuses if that rejects it.
            let outcome =
                site.run(&format!("cluster create --etcd-version {target} --dry-run --allow flags -w json"));
            if !outcome.status.success() {
                wrong.push(format!("{source} to {target}: {}", outcome.stdout));
                continue;
            }
            let plan = outcome.json();
            let findings = plan["plan"]["findings"].as_array().unwrap();
            let is_reported = |flag: &String, severity: &str| {
                findings.iter().filter(|finding| finding["severity"] == severity).any(|finding| {
                    names(finding["message"].as_str().unwrap(), flag.split('=').next().unwrap())
                })
            };
            let (lost, others): (Vec<String>, _) =
                flags.iter().cloned().partition(|flag| is_reported(flag, "allowed"));
            let is_kept =
                |flag: &String| !is_reported(flag, "warning") && !flag.starts_with("--feature-gates");
            let kept = try_flags(target, &Vec::from_iter(others.into_iter().filter(is_kept)));
            if !kept.status.success() {
                wrong.push(format!("{source} to {target}: unreported: {:?}", kept.stderr.lines().next()));
            }
            let needless = lost
                .into_iter()
                .filter(|flag| try_flags(target, std::slice::from_ref(flag)).status.success());
            wrong.extend(
                needless.map(|flag| format!("{source} to {target}: {flag} is left out, but is taken")),
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
