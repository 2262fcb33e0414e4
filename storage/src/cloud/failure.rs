//! What object_store's errors mean.

use object_store::Error::{AlreadyExists, NotFound, Precondition};

use crate::remote::{Failure, describe};

impl From<object_store::Error> for Failure {
    /// The crate keeps the type that has the status and body private, so they are taken from its text.
    fn from(error: object_store::Error) -> Self {
        let text = error.to_string();
        let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        match (status, &error) {
            // Token services answer in JSON. Their 404 says nothing about the object.
            (Some(400..408), _) if text.contains("oken request") => {
                Self::of_login(format!("{}; check the credentials", describe(&error)))
            }
            (Some(status), _) => from_xml(status, &text),
            (None, NotFound { .. }) => Self::from_reply(404, "", ""),
            (None, AlreadyExists { .. } | Precondition { .. }) => Self::from_reply(412, "", ""),
            (None, _) => Self::from_transport(&error),
        }
    }
}

/// `text` holds the body of a refusal.
pub(super) fn from_xml(status: u16, text: &str) -> Failure {
    Failure::from_reply(status, element(text, "Code"), element(text, "Message"))
}

/// The text of the first element of this name, or nothing.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    let content = xml.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.split_once('<'));
    content.map_or("", |(content, _)| content)
}
