//! Marks that work leaves as it goes, where its files alone do not say how to go on.

use std::{cmp::Reverse, mem};

use serde::{Serialize, de::DeserializeOwned};

use super::CheckpointScope;
use crate::Result;

/// The last two marks, each the note of a shelf of its own. The older one stands in while the data
/// of the newer is on its way. No number is used twice, so a synced mark outlives unsynced ones.
pub(crate) struct Trail {
    checkpoint: CheckpointScope,
    next: u64,
    held: [CheckpointScope; 2],
    /// The checkpoints that there had been at the last mark.
    rounds: u64,
}

impl Trail {
    pub const NONE: Self = Self {
        checkpoint: CheckpointScope::NONE,
        next: 0,
        held: [CheckpointScope::NONE, CheckpointScope::NONE],
        rounds: 0,
    };

    /// Takes up the trail on `checkpoint` at the newest mark that `confirm` makes something of.
    pub fn follow<T: DeserializeOwned, U>(
        checkpoint: CheckpointScope,
        mut confirm: impl FnMut(T, &CheckpointScope) -> Result<Option<U>>,
    ) -> Result<(Self, Option<U>)> {
        let noted = |own: CheckpointScope| {
            own.state::<(u64, T)>().map(|(number, mark)| (number, mark, own))
        };
        let mut marks: Vec<_> = checkpoint.children().into_iter().filter_map(noted).collect();
        marks.sort_by_key(|&(number, ..)| Reverse(number));
        let next = marks.first().map_or(0, |(number, ..)| number + 1);
        let (mut trail, mut found) =
            (Self { rounds: checkpoint.rounds(), checkpoint, next, ..Self::NONE }, None);
        for (_, mark, own) in marks {
            if found.is_none()
                && let Some(confirmed) = confirm(mark, &own)?
            {
                (found, trail.held[1]) = (Some(confirmed), own);
            } else {
                own.clear();
            }
        }
        Ok((trail, found))
    }

    /// The checkpoints since the last mark.
    pub fn age(&self) -> u64 {
        if self.checkpoint.is_eager() {
            u64::MAX
        } else {
            self.checkpoint.rounds().saturating_sub(self.rounds)
        }
    }

    /// A number that no mark has had or known of, to name a file that later marks speak of.
    pub fn number(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    pub fn leave(&mut self, mark: &impl Serialize) {
        self.leave_with(|_| Ok(mark)).expect("it writes no file");
    }

    /// Leaves the mark that `make` gives, which may write a file on the mark's shelf.
    pub fn leave_with<T: Serialize>(
        &mut self,
        make: impl FnOnce(&CheckpointScope) -> Result<T>,
    ) -> Result<()> {
        let number = self.number();
        let own = self.checkpoint.child(number);
        own.clear();
        own.set_state(&(number, make(&own)?));
        mem::replace(&mut self.held[0], own).clear();
        self.held.rotate_left(1);
        self.rounds = self.checkpoint.rounds();
        Ok(())
    }
}
