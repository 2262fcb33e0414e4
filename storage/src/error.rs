pub type Result<T> = std::result::Result<T, Error>;

/// Each variant holds the full location of the object or store it is about.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0} already exists")]
    AlreadyExists(String),
    /// The location or an option is wrong; trying again cannot help.
    #[error("store {location}: {reason}")]
    Configuration { location: String, reason: String },
    #[error("cannot {action} {location}: {reason}")]
    Failed { action: &'static str, location: String, reason: String },
}
