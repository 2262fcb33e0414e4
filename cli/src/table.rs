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
fn fit(mut rows: Vec<Vec<String>>, optional: &[&str], width: Option<usize>) -> String {
    let fits =
        |text: &str| width.is_none_or(|width| text.lines().all(|line| measure_text_width(line) <= width));
    let mut text = align(rows.iter().cloned());
    let Some(width) = width.filter(|_| !fits(&text)) else { return text };
    for name in optional {
        if let Some(at) = rows[0].iter().position(|header| header == name).filter(|_| !fits(&text)) {
            rows.iter_mut().for_each(|row| drop(row.remove(at)));
            text = align(rows.iter().cloned());
        }
    }
    let shorten =
        |line: &str| if fits(line) { line.to_owned() } else { truncate_str(line, width, "…").into_owned() };
    text.lines().chain([SHORTENED]).map(shorten).collect::<Vec<String>>().join("\n")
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
        assert!(text.lines().all(|line| measure_text_width(line) <= 50) && text.contains("键…"), "{text}");
    }
}
