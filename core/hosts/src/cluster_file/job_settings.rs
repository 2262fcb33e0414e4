//! The table `[backup]`. Its keys are the job's flags, so the command line checks them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use etcdplus_base::{Error, Result};
use toml::Value;

use super::parser::{Parser, flaw_of_path};

pub struct JobSettings {
    parser: Parser,
    pub settings: Vec<Setting>,
    pub has_recipients: bool,
    pub has_signers: bool,
}

pub struct Setting {
    pub key: String,
    /// As they would stand on a command line.
    pub values: Vec<String>,
    offset: usize,
}

impl JobSettings {
    /// Leaves the rest of the file unchecked.
    pub fn read(path: &Path) -> Result<Self> {
        let parser = Parser::open(path)?;
        let (document, mut settings) = (parser.document()?, Vec::<Setting>::new());
        for (key, value) in document.backup {
            let offset = value.span().start;
            let values: Option<Vec<String>> = match value.get_ref() {
                Value::Array(items) => items.iter().map(text_of).collect(),
                one => text_of(one).map(|text| vec![text]),
            };
            let why = "it should be text in quotes, a whole number, true or false, or a list of texts";
            let values = values.ok_or_else(|| parser.error_at(offset, &key, why))?;
            settings.push(Setting { key, values, offset });
        }
        let (has_recipients, has_signers) = (!document.recipients.is_empty(), !document.signers.is_empty());
        Ok(Self { parser, settings, has_recipients, has_signers })
    }

    pub fn error(&self, setting: &Setting, why: impl Display) -> Error {
        self.parser.error_at(setting.offset, &setting.key, why)
    }

    /// One of the setting's values as a path, which counts from the file.
    pub fn path(&self, setting: &Setting, value: &str) -> Result<PathBuf> {
        flaw_of_path(value)
            .map_or_else(|| Ok(self.parser.directory.join(value)), |it| Err(self.error(setting, it)))
    }
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    }
}
