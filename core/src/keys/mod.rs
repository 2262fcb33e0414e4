//! The keys in a backup: reading them without etcd, and putting some of them back into a live cluster.

mod diff;
mod history;
mod key;
mod restore;
mod selection;
mod view;

pub use diff::{Difference, DifferenceKind, diff, diff_with_cluster};
pub use history::{History, KeyEvent, history};
pub use key::Key;
pub use restore::{KeysRestored, Restoration};
pub use selection::Selection;
pub use view::{KeyInfo, View};
