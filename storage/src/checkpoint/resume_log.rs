//! A log of resume points, for work whose files alone do not say where to go on.

use std::{cmp::Reverse, mem};

use serde::{Serialize, de::DeserializeOwned};

use super::CheckpointScope;
use crate::io::Result;

/// Keeps the last two *marks*, or resume points, each as the state of a child scope. The older mark
/// is the fallback while the data that the newer describes may not have reached the disk. Marks are
/// numbered and no number is reused, so an unsynced mark never overwrites a synced one.
pub(crate) struct ResumeLog {
    checkpoint: CheckpointScope,
    next: u64,
    /// The scopes of the older mark and of the newer one.
    marks: [CheckpointScope; 2],
    /// The number of checkpoints at the time of the last mark.
    rounds: u64,
}

impl ResumeLog {
    pub const NONE: Self = Self {
        checkpoint: CheckpointScope::NONE,
        next: 0,
        marks: [CheckpointScope::NONE, CheckpointScope::NONE],
        rounds: 0,
    };

    /// Opens the log in `checkpoint`. Offers its marks to `confirm`, newest first, and returns the
    /// first result that is not `None`. The other marks are discarded.
    pub fn recover<T: DeserializeOwned, U>(
        checkpoint: CheckpointScope,
        mut confirm: impl FnMut(T, &CheckpointScope) -> Result<Option<U>>,
    ) -> Result<(Self, Option<U>)> {
        let read_mark = |scope: CheckpointScope| {
            scope.state::<(u64, T)>().map(|(number, mark)| (number, mark, scope))
        };
        let mut marks: Vec<_> = checkpoint.children().into_iter().filter_map(read_mark).collect();
        marks.sort_by_key(|&(number, ..)| Reverse(number));
        let next = marks.first().map_or(0, |(number, ..)| number + 1);
        let mut resume_log = Self { rounds: checkpoint.rounds(), checkpoint, next, ..Self::NONE };
        let mut found = None;
        for (_, mark, scope) in marks {
            if found.is_none()
                && let Some(confirmed) = confirm(mark, &scope)?
            {
                found = Some(confirmed);
                resume_log.marks[1] = scope;
            } else {
                scope.clear();
            }
        }
        Ok((resume_log, found))
    }

    /// The number of checkpoints since the last mark. An eager journal always wants another mark.
    pub fn checkpoints_since_mark(&self) -> u64 {
        if self.checkpoint.is_eager() {
            u64::MAX
        } else {
            self.checkpoint.rounds().saturating_sub(self.rounds)
        }
    }

    /// A number that no earlier mark has used, for naming a file that later marks refer to.
    pub fn unused_number(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    pub fn append(&mut self, mark: &impl Serialize) {
        self.append_with(|_| Ok(mark)).expect("it writes no file");
    }

    /// Appends the mark that `make` returns. `make` is given the mark's own scope, in which it may
    /// write a file.
    pub fn append_with<T: Serialize>(
        &mut self,
        make: impl FnOnce(&CheckpointScope) -> Result<T>,
    ) -> Result<()> {
        let number = self.unused_number();
        let scope = self.checkpoint.child(number);
        scope.clear();
        scope.set_state(&(number, make(&scope)?));
        let previous = mem::replace(&mut self.marks[1], scope);
        let oldest = mem::replace(&mut self.marks[0], previous);
        oldest.clear();
        self.rounds = self.checkpoint.rounds();
        Ok(())
    }
}
