//! What differs between etcd versions, as data. No other module names a version.

mod entrypoint;
mod flags;
mod minors;
mod paths;
mod settings;
mod version;

pub(crate) use entrypoint::{BITNAMI_MEMBER_ID, BITNAMI_NOTES, Entrypoint};
pub(crate) use flags::{translate, translate_probe};
pub(crate) use minors::{DEFAULT_QUOTA, Traits, guess_minor, restore_target};
pub(crate) use settings::{ConfigKey, Origin, Setting, Settings, scalar_text};
pub use version::{Minor, Version};
