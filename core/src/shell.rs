//! Words for the commands that messages advise, which users paste into a shell.

use std::fmt::Display;

/// `word` as one argument of a POSIX shell. No argument can hold a NUL, so those are left out.
pub(crate) fn quote(word: impl Display) -> String {
    let word: String = word.to_string().replace('\0', "");
    shlex::try_quote(&word).map_or(word.clone(), |quoted| quoted.into_owned())
}
