//! The order of a top-k result's table: by row, and then from the largest value down.

use std::cmp::Ordering;

use crate::{
    entries::{BATCH, Entry, EntryStream, Position},
    io::Result,
};

/// Passes on a store's entries, in full batches, with each row in the order of its ranks if it
/// `is_ranked`. It holds a whole row, as finding the top k did.
pub(super) struct InOrder<S> {
    entries: S,
    is_ranked: bool,
    /// The entries that were last handed out, those of rows that are sorted, and those of a row
    /// that may go on.
    held: Vec<Entry>,
    handed_out: usize,
    sorted: usize,
}

impl<S: EntryStream> InOrder<S> {
    pub fn new(entries: S, is_ranked: bool) -> Self {
        Self { entries, is_ranked, held: Vec::new(), handed_out: 0, sorted: 0 }
    }

    fn sort_up_to(&mut self, end: usize) {
        // The sort is stable, so the lower column wins a tie.
        let rows = self.held[self.sorted..end].chunk_by_mut(|one, other| one.row == other.row);
        rows.for_each(|row| row.sort_by(by_rank));
        self.sorted = end;
    }
}

/// Puts NaN first, and then the larger value.
fn by_rank(one: &Entry, other: &Entry) -> Ordering {
    let by_nan = other.weight.is_nan().cmp(&one.weight.is_nan());
    other.weight.partial_cmp(&one.weight).unwrap_or(by_nan)
}

impl<S: EntryStream> EntryStream for InOrder<S> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        if !self.is_ranked {
            return self.entries.next();
        }
        self.held.drain(..self.handed_out);
        self.sorted -= self.handed_out;
        while self.sorted < BATCH {
            let Some(batch) = self.entries.next()? else {
                self.sort_up_to(self.held.len());
                break;
            };
            self.held.extend_from_slice(batch);
            let open_row = self.held.last().map_or(0, |entry| entry.row);
            self.sort_up_to(self.held.partition_point(|entry| entry.row < open_row));
        }
        self.handed_out = self.sorted.min(BATCH);
        Ok(Some(&mut self.held[..self.handed_out]).filter(|batch| !batch.is_empty()))
    }

    fn position(&self) -> Position {
        let ahead = self.held.len() - self.handed_out;
        Position::at(self.entries.position().at - ahead as u64)
    }
}

/// Numbers the entries of each row from 1, as they go by.
#[derive(Default)]
pub(super) struct Ranks {
    row: u32,
    rank: i64,
}

impl Ranks {
    pub fn of(&mut self, entry: &Entry) -> i64 {
        self.rank = if entry.row == self.row { self.rank + 1 } else { 1 };
        self.row = entry.row;
        self.rank
    }
}
