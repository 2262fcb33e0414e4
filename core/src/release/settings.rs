//! etcd's settings, whichever way they were given.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Flag,
    Variable,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setting {
    /// The flag's name, without dashes in front.
    pub(crate) name: String,
    /// `None` for a flag that stands alone, which means true.
    pub(crate) value: Option<String>,
    pub(crate) origin: Origin,
}

/// Variables first, then flags, each in the order given. The last one of a name wins.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings(pub(crate) Vec<Setting>);

impl Settings {
    /// etcd takes no positional arguments, so a word without a dash is the value of the flag before it.
    pub(crate) fn parse(
        arguments: &[String],
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let variable = |(name, value): (String, String)| {
            let name = name.strip_prefix("ETCD_")?.to_lowercase().replace('_', "-");
            (!value.is_empty()).then_some(Setting { name, value: Some(value), origin: Origin::Variable })
        };
        let mut settings: Vec<Setting> = environment.into_iter().filter_map(variable).collect();
        let is_value = |word: &&String| !word.starts_with('-') || word.parse::<i64>().is_ok();
        let mut words = arguments.iter().peekable();
        while let Some(word) = words.next() {
            let flag = word.trim().trim_start_matches('-');
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (flag, words.next_if(is_value).cloned()),
            };
            settings.push(Setting { name: name.to_owned(), value, origin: Origin::Flag });
        }
        Self(settings)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|setting| setting.name == name)
            .map(|setting| setting.value.as_deref().unwrap_or("true"))
    }
}
