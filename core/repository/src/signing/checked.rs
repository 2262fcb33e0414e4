//! Checks many signatures at once, and each only once in a process.

use etcdplus_base::{ErrorKind, Result, parallel};

use crate::layout::Repository;

/// A job meets new segments for as long as it runs.
const MOST_REMEMBERED: usize = 2_000;

impl Repository {
    /// `name` must change whenever the answer can. A failure of the store is not remembered.
    pub(crate) fn remembering(&self, name: String, check: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(known) = self.checked.lock().get(&name) {
            return known.clone();
        }
        let outcome = check();
        if outcome.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Damaged) {
            let mut checked = self.checked.lock();
            if checked.len() >= MOST_REMEMBERED {
                checked.clear();
            }
            checked.insert(name, outcome.clone());
        }
        outcome
    }

    /// The outer error is the store's, and an inner one says why an item is not trusted.
    pub(crate) fn check_each<T: Sync>(
        &self,
        items: &[T],
        check: impl Fn(&T) -> Result<()> + Sync,
    ) -> Result<Vec<Result<()>>> {
        if !self.trust.requires_signatures() {
            return Ok(vec![Ok(()); items.len()]);
        }
        let mut outcomes: Vec<Result<()>> = Vec::new();
        parallel::ahead(
            items,
            |_| 0,
            check,
            |_, outcome| match outcome {
                Err(error) if error.kind != ErrorKind::Damaged => Err(error),
                outcome => {
                    outcomes.push(outcome);
                    Ok(())
                }
            },
        )?;
        Ok(outcomes)
    }
}
