//! YAML that kubectl reads back as the same object.
//!
//! kubectl speaks YAML 1.1, where `on`, `y` and `1_000` are no text. The YAML libraries write 1.2, and leave those bare.

use serde_json::Value;

use crate::shell::is_unprintable;

const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

pub(crate) fn to_yaml(value: &Value) -> String {
    lines(value).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value) -> Vec<String> {
    let indent = |line: String| if line.is_empty() { line } else { format!("  {line}") };
    let led_by = |lead: &str, value: &Value| {
        let mut lines = lines(value).into_iter();
        let first = lines.next().map(|line| format!("{lead}{line}"));
        Vec::from_iter(first.into_iter().chain(lines.map(indent)))
    };
    let field = |(name, value): (&String, &Value)| {
        let head = format!("{}:", scalar(name));
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                [head].into_iter().chain(lines(value).into_iter().map(indent)).collect()
            }
            Value::Array(items) if !items.is_empty() => [vec![head], lines(value)].concat(),
            _ => led_by(&(head + " "), value),
        }
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => fields.iter().flat_map(field).collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| led_by("- ", item)).collect()
        }
        Value::String(text) => block(text).unwrap_or_else(|| vec![scalar(text)]),
        _ => vec![value.to_string()],
    }
}

fn needs_escape(c: char) -> bool {
    is_unprintable(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// `None` unless the text has several lines, and needs neither escapes nor a hint for its white space.
fn block(text: &str) -> Option<Vec<String>> {
    let (head, body) = text.strip_suffix('\n').map_or(("|-", text), |body| ("|", body));
    let is_simple = !body.is_empty()
        && !body.starts_with(char::is_whitespace)
        && !body.ends_with(char::is_whitespace)
        && !body.contains(|c: char| needs_escape(c) && !matches!(c, '\n' | '\t'));
    (is_simple && text.contains('\n'))
        .then(|| [head].into_iter().chain(body.split('\n')).map(str::to_owned).collect())
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " ./-_:@=+,()".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Value::from(text).to_string().chars().map(escape).collect()
}
