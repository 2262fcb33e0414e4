//! Breaks lines at words for a terminal. A command stays on one line, so that it can be pasted.

use console::{Term, measure_text_width};
use etcdplus_base::prose;
use itertools::Itertools;

/// A line that starts with one of these, behind its label, is a command.
const PROGRAMS: [&str; 5] =
    ["etcdctl-plus ", "etcd --", "helm upgrade ", "systemctl enable ", "sudo systemctl "];
/// The least indent of a continued line, so that it cannot pass for a new item.
const INDENT: usize = 2;

/// `None` for a pipe or a file, where a script may count on whole lines.
pub(crate) fn width(stream: &Term) -> Option<usize> {
    let given = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    stream.is_term().then(|| given.filter(|&columns| columns > 0).unwrap_or(stream.size().1.into()))
}

pub(crate) fn to(stream: &Term, text: &str) -> String {
    width(stream).map_or_else(|| text.to_owned(), |width| at(width, text))
}

pub(crate) fn at(width: usize, text: &str) -> String {
    text.split('\n').map(|line| fold(line, width)).join("\n")
}

fn fold(line: &str, width: usize) -> String {
    if measure_text_width(line) <= width {
        return line.to_owned();
    }
    // The label is the indent, a field's name, a step's number or the earlier cells of a row.
    let mut words = prose::words(line);
    let is_number = |word: &str| word.strip_suffix(". ").is_some_and(|it| it.parse::<u32>().is_ok());
    let gap = words.iter().rposition(|word| *word == " ").map_or(0, |at| at + 1);
    let label_words = gap + usize::from(words.get(gap).is_some_and(|word| is_number(word)));
    let label = words[..label_words].concat();
    let body = &line[label.len()..];
    if PROGRAMS.iter().any(|program| body.starts_with(program)) {
        words.splice(label_words.., [body]);
    }
    let hang = measure_text_width(&label) + if label.trim().is_empty() { INDENT } else { 0 };
    let hang = if (2 * INDENT..=width / 2).contains(&hang) { hang } else { 2 * INDENT };
    let (mut lines, mut current) = (Vec::new(), String::new());
    for word in words {
        let needed = measure_text_width(word.trim_end());
        if needed > 0 && !current.is_empty() && measure_text_width(&current) + needed > width {
            lines.extend(Some(current.trim_end().to_owned()).filter(|line| !line.is_empty()));
            current = " ".repeat(if hang + needed <= width { hang } else { INDENT });
        }
        current += word;
    }
    lines.push(current);
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_goes_on_under_its_text() {
        for (line, expected) in [
            ("error: no member can be asked today", "error: no member can be\n    asked today"),
            ("   1. stop m0, m1 and m2, the leader last", "   1. stop m0, m1 and m2,\n      the leader last"),
            ("Hashes:  the members that answer agree", "Hashes:  the members that\n         answer agree"),
            ("Backup:   20270102T105505.412Z-2c", "Backup:\n  20270102T105505.412Z-2c"),
            ("accept the risk with --allow stale", "accept the risk with\n    --allow stale"),
        ] {
            assert_eq!(at(26, line), expected);
        }
    }

    #[test]
    fn the_commands_that_start_the_job_stay_whole() {
        for line in
            ["  helm upgrade --install a b", "  systemctl enable --now a", "  sudo systemctl enable a"]
        {
            assert_eq!(at(10, line).trim(), line.trim());
        }
    }

    #[test]
    fn no_word_and_no_command_is_broken_at_any_width() {
        let command = "etcdctl-plus member replace 'a` b  c' --cluster 'my etcd.toml'";
        let start = "etcd --name m0 --data-dir /var/lib/etcd";
        let text = format!(
            "next: ask 键键键键 first, or run `{command}`; then look again\n\n  {command}\nWays out:  {command}\n  {start}"
        );
        for width in 1..120 {
            let wrapped = at(width, &text);
            assert!(wrapped.split_whitespace().eq(text.split_whitespace()), "{wrapped}");
            assert!(wrapped.matches(command).count() == 3 && wrapped.contains(start), "{wrapped}");
            let fits = |line: &str| measure_text_width(line) <= width.max(10) || line.contains("etcd");
            assert!(wrapped.lines().all(fits), "{wrapped}");
        }
    }
}
