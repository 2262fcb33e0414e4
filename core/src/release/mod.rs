//! What differs between etcd versions, as data. No other module names a version.

mod minors;
mod settings;
mod version;

pub(crate) use minors::{DEFAULT_QUOTA, Traits, guess_minor, restore_target};
pub(crate) use settings::Settings;
pub use version::{Minor, Version};
