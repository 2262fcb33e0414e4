//! An operator who only runs what `status` advises.

use std::env;

use etcdplus_tests::{Command, Outcome, Site, product_path};
use serde_json::Value;

use super::oracle::Doubt;

const MOST_COMMANDS: usize = 4;

pub(super) enum Stuck {
    NoAdvice,
    /// The advice failed, or did not end.
    BadAdvice(String),
}

/// Returns all doubts that were named on the way to a `status` that exits 0.
pub(super) fn follow_advice(site: &Site, story: &mut Vec<String>) -> Result<Vec<Doubt>, Stuck> {
    let (mut doubts, mut commands, mut has_backed_up) = (Vec::new(), 0, false);
    loop {
        let status = site.run("status -w json");
        let report = json_of(&status);
        doubts.extend(Doubt::all_in(&report));
        story.push(format!("status: {}", status.status));
        let Some(findings) = report["findings"].as_array() else {
            return Err(Stuck::BadAdvice(format!("no findings from {status}")));
        };
        story.extend(findings.iter().map(|finding| format!("    {finding}")));

        let (is_healthy, first) = (status.status.success(), &report["findings"][0]);
        let Some(line) = first["command"].as_str() else {
            return if is_healthy { Ok(doubts) } else { Err(Stuck::NoAdvice) };
        };
        if is_healthy && first["severity"] == "warning" && line.contains(" backup create") && !has_backed_up {
            has_backed_up = true;
        } else if commands == MOST_COMMANDS {
            return Err(Stuck::BadAdvice(format!("more advice after {MOST_COMMANDS} commands")));
        } else {
            commands += 1;
        }

        story.push(format!("$ {line}"));
        let outcome = shell(line);
        doubts.extend(Doubt::all_in(&json_of(&outcome)));
        story.extend(outcome.stderr.lines().filter(|it| !it.is_empty()).map(|it| format!("    {it:.400}")));
        // `cluster start` fails if it leaves a member down, and has helped all the same.
        let has_helped = outcome.status.code() == Some(1) && line.contains(" cluster start");
        if !outcome.status.success() && !has_helped {
            return Err(Stuck::BadAdvice(format!("the advice ended with {}", outcome.status)));
        }
    }
}

fn shell(line: &str) -> Outcome {
    let path = format!("{}:{}", product_path().parent().unwrap().display(), env::var("PATH").unwrap());
    let shell = Command::new("/bin/sh").arg("-c").arg(format!("{line} --yes -w json"));
    shell.env("PATH", path).env("ETCDPLUS_WAIT", "45s").envs(Site::VARIABLES).run()
}

fn json_of(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_default()
}
