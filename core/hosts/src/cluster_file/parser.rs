//! The text of a cluster file. Every error about it gives the line and the key.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use etcdplus_base::{Command, Error, IoContext, Result, files, usage};

use super::Document;

pub(super) struct Parser {
    pub path: PathBuf,
    pub text: String,
    /// Where relative paths count from.
    pub directory: PathBuf,
}

impl Parser {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let text = files::read_text(path)
            .map_err(|error| error.or_next(format!("write one with `{}`", Command::Discover)))?;
        let directory = std::path::absolute(files::parent_of(path)).cannot("find", path)?;
        Ok(Self { path: path.to_owned(), text, directory })
    }

    pub(super) fn document(&self) -> Result<Document> {
        toml::from_str(&self.text).map_err(|error| self.syntax_error(&error))
    }

    /// Never quotes a value, since somebody may have put a password there.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let (path, number, why) = (self.path.display(), self.line_of(offset), error.message());
        match self.text.lines().nth(number - 1).and_then(|line| line.split_once('=')) {
            Some((key, _)) if !why.starts_with("missing field") => self.error_at(offset, key.trim(), why),
            _ => usage!("{path}, line {number}: {why}"),
        }
    }

    /// About a key in the table that starts at `span`, or about the table if it lacks that key.
    pub(super) fn error_in(&self, span: Range<usize>, key: &str, why: impl Display) -> Error {
        let mut offset = span.start;
        let lines = self.text.get(span.start..).unwrap_or_default().split_inclusive('\n');
        for (_, line) in
            lines.enumerate().take_while(|(at, it)| *at == 0 || !it.trim_start().starts_with('['))
        {
            if line.split_once('=').is_some_and(|(name, _)| name.trim() == key) {
                return self.error_at(offset, key, why);
            }
            offset += line.len();
        }
        self.error_at(span.start, key, why)
    }

    pub(super) fn error_at(&self, offset: usize, key: &str, why: impl Display) -> Error {
        usage!("{}, line {}, key `{key}`: {why}", self.path.display(), self.line_of(offset))
    }

    fn line_of(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}

/// Taken literally, each of these would name a directory that nobody meant.
pub(super) fn flaw_of_path(text: &str) -> Option<&'static str> {
    let flaws = [
        (text.is_empty(), "it is empty"),
        (text.trim() != text, "it starts or ends with a space"),
        (text.starts_with(['~', '$']), "`~` and variables are not expanded; write the whole path"),
    ];
    flaws.into_iter().find(|(applies, _)| *applies).map(|(_, flaw)| flaw)
}
