//! Tables with no borders, so that `awk` and `grep` work on them. On a terminal they never wrap.

use comfy_table::{Table, presets};
use console::{Term, measure_text_width, truncate_str};

use crate::escape;

const GAP: u16 = 2;
const SHORTENED: &str = "(Shortened to fit. A pipe or -w json shows all.)";

/// `optional` names the columns that may be left out, in the order in which they go.
pub(crate) fn text(
    header: &[&str],
    optional: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let header = header.iter().map(|&name| name.to_owned()).collect();
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| escape::one_line(cell)).collect());
    fit([header].into_iter().chain(rows).collect(), optional, width())
}

/// `None` in a pipe or a file, where a script may count on every column.
fn width() -> Option<usize> {
    let given =
        std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok()).filter(|&columns| columns > 0);
    let terminal = Some(Term::stdout()).filter(Term::is_term);
    terminal.map(|terminal| given.unwrap_or(terminal.size().1.into()))
}

/// The first row is the header.
fn fit(rows: Vec<Vec<String>>, optional: &[&str], width: Option<usize>) -> String {
    let fits =
        |text: &str| width.is_none_or(|width| text.lines().all(|line| measure_text_width(line) <= width));
    let without = |hidden: &[&str]| {
        let shown = |row: &Vec<String>| {
            let cells = row.iter().zip(&rows[0]).filter(|(_, name)| !hidden.contains(&name.as_str()));
            cells.map(|(cell, _)| cell.clone()).collect()
        };
        align(rows.iter().map(shown))
    };
    let whole = without(&[]);
    let Some(width) = width.filter(|_| !fits(&whole)) else { return whole };
    // The columns come back, the most useful first, as far as they fit.
    let mut hidden = optional.to_vec();
    for at in (0..hidden.len()).rev() {
        let name = hidden.remove(at);
        if !fits(&without(&hidden)) {
            hidden.insert(at, name);
        }
    }
    let lines = without(&hidden) + "\n" + SHORTENED;
    lines.lines().map(|line| shorten(line, width)).collect::<Vec<String>>().join("\n")
}

/// Keeps the end of the line too, since that is where keys and paths differ.
fn shorten(line: &str, width: usize) -> String {
    if measure_text_width(line) <= width {
        return line.to_owned();
    }
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let end = reversed(&truncate_str(&reversed(line), width / 4, ""));
    format!("{}{end}", truncate_str(line, width - width / 4, "…"))
}

pub(crate) fn align(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(width: Option<usize>) -> String {
        let rows =
            [["ID", "FIRST", "SECOND", "KEY"], ["1", &"a".repeat(30), &"b".repeat(20), &"键".repeat(25)]];
        fit(rows.iter().map(|row| row.map(str::to_owned).to_vec()).collect(), &["FIRST", "SECOND"], width)
    }

    #[test]
    fn columns_are_left_out_in_their_order_and_only_as_far_as_needed() {
        let header =
            |width| at(width).lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(header(None), "ID FIRST SECOND KEY");
        assert_eq!(at(Some(108)), at(None));
        assert_eq!(header(Some(107)), "ID SECOND KEY");
        assert_eq!(header(Some(60)), "ID KEY");
        assert!(at(Some(107)).ends_with(SHORTENED));
    }

    #[test]
    fn what_still_does_not_fit_is_cut_and_never_wraps() {
        let text = at(Some(50));
        assert!(text.lines().all(|line| measure_text_width(line) <= 50) && text.contains("键…键"), "{text}");
    }
}
