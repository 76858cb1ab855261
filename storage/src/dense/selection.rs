//! Reads a selection of rows that need not be adjacent.

use spmill_matrix::BlockMut;

use super::{Backing, Dense, copy_out};
use crate::io::{Result, TRANSIT};

/// Rows that are at most this many bytes apart are read together, along with the rows between them.
const GAP: usize = 16 << 10;

impl Dense<'_> {
    /// Copies out `rows`, which are in rising order and may repeat, starting at `column`.
    pub fn read_picked(&self, rows: &[u32], column: u64, into: &mut BlockMut<'_>) -> Result<()> {
        if let Backing::Computed(source) = &self.backing {
            return source.read_picked(rows, column, into);
        }
        for piece in self.pieces(&(0..1), &(column..column + into.width() as u64)) {
            let columns = piece.columns_from(column);
            let mut into = into.slice_mut(0..rows.len(), piece.columns);
            let mut rest = rows;
            let row_bytes = piece.stride * self.dtype.size();
            while let [first, ..] = *rest {
                let apart = |from: u32, to: u32| (to - from) as usize * row_bytes;
                let near = |&&[before, row]: &&[u32; 2]| {
                    self.in_memory() || (apart(before, row) <= GAP && apart(first, row) < TRANSIT)
                };
                let group;
                (group, rest) = rest.split_at(1 + rest.array_windows().take_while(near).count());
                let mut into = into.take_rows(group.len());
                if group.array_windows().all(|&[before, row]| row == before + 1) {
                    self.read([first.into(), columns.start], &mut into)?;
                    continue;
                }
                let span = first.into()..u64::from(group[group.len() - 1]) + 1;
                let wanted = group.iter().map(|row| (row - first) as usize);
                let whole = self.first_piece(&span, &columns);
                match (&self.backing, whole.among_others(self.dtype)) {
                    (Backing::SharedOutput(output), Some(region)) => {
                        copy_out(&output.claim_rows(region), wanted, &mut into);
                    }
                    _ => {
                        into.copy_rows(self.view(span, columns.clone())?.view(), wanted.enumerate())
                    }
                }
            }
        }
        Ok(())
    }
}
