//! The keys in a backup: reading them without etcd, and putting some of them back into a live cluster.

mod changes;
mod chosen;
mod deleted;
mod diff;
mod filter;
mod history;
mod key;
mod restore;
mod review;
mod selection;
mod shown;
mod usage;
mod view;

pub use diff::{Difference, DifferenceKind, diff, diff_with_cluster};
use filter::Filter;
pub use history::{History, KeyEvent, history};
pub use key::Key;
pub use restore::{KeysRestored, Restoration};
pub use selection::Selection;
use shown::Shown;
pub use view::{KeyInfo, View};

pub(crate) mod internal {
    pub use super::changes::{ChangeGroup, ChangesQuery, Fate, Happenings, KeyChanges, changes};
    pub use super::diff::{Against, ValueDifference, diff_matching};
    pub use super::filter::Filter;
    pub use super::history::history_matching;
    pub use super::restore::RestoreOptions;
    pub use super::shown::Shown;
    pub use super::usage::{Amounts, GroupUsage, Grouping, Rewritten, Usage, UsageQuery};
    pub use super::view::Found;
}
