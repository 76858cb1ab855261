//! Streams the entries of a matrix that is stored as CSR arrays.

use super::{BATCH, Entry, EntryStream, Position};
use crate::io::{Error, Progress, Result};

/// The arrays of a CSR matrix, each read once and in order.
pub(crate) trait CsrArrays {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()>;

    /// Reads the next columns, and checks that they are inside the shape. An unweighted matrix may
    /// leave `weights` as they are, which is all ones.
    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()>;

    fn broken(&self, problem: String) -> Error;
}

/// Streams the entries of CSR arrays, each with its row, and reports them as progress.
pub(crate) struct CsrScan<'a, C> {
    arrays: C,
    progress: &'a dyn Progress,
    rows: u64,
    nnz: u64,
    /// The number of entries that have been returned.
    done: u64,
    /// The number of offsets that have been consumed. The last of them is `row_end`, the end of the
    /// current row.
    used: u64,
    row_end: u64,
    offsets: Vec<u64>,
    columns: Vec<u32>,
    weights: Vec<f64>,
    batch: Vec<Entry>,
}

impl<'a, C: CsrArrays> CsrScan<'a, C> {
    /// Begins after `done` entries. `arrays` must be positioned at the first offset, and at the
    /// entry `done`.
    pub fn new(arrays: C, [rows, nnz]: [u64; 2], done: u64, progress: &'a dyn Progress) -> Self {
        Self {
            arrays,
            progress,
            rows,
            nnz,
            done,
            used: 0,
            row_end: 0,
            offsets: vec![0; BATCH / 2],
            columns: vec![0; BATCH],
            weights: vec![1.0; BATCH],
            batch: Vec::with_capacity(BATCH),
        }
    }

    fn next_row(&mut self) -> Result<()> {
        let index = self.used as usize % (BATCH / 2);
        if index == 0 {
            let len = (self.rows + 1 - self.used).min(BATCH as u64 / 2) as usize;
            self.arrays.offsets(&mut self.offsets[..len])?;
            self.progress.advance(0)?;
        }
        let least = if self.used == self.rows { self.nnz } else { self.row_end };
        let most = if self.used == 0 { 0 } else { self.nnz };
        self.row_end = self.offsets[index];
        if !(least..=most).contains(&self.row_end) {
            return Err(self.arrays.broken(format!(
                "offset {} is {}, but offsets rise from 0 to the number of entries, {}",
                self.used, self.row_end as i64, self.nnz
            )));
        }
        self.used += 1;
        Ok(())
    }
}

impl<C: CsrArrays> EntryStream for CsrScan<'_, C> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let len = (self.nnz - self.done).min(BATCH as u64) as usize;
        self.arrays.entries(&mut self.columns[..len], &mut self.weights[..len])?;
        self.batch.clear();
        loop {
            let end = self.row_end.saturating_sub(self.done).min(len as u64);
            let part = self.batch.len()..end as usize;
            // The first offset ends no row, and the second ends row 0.
            let row = self.used.wrapping_sub(2) as u32;
            let listed = self.columns[part.clone()].iter().zip(&self.weights[part]);
            self.batch.extend(listed.map(|(&column, &weight)| Entry { row, column, weight }));
            if self.row_end > self.done + len as u64 || self.used > self.rows {
                break;
            }
            self.next_row()?;
        }
        self.done += len as u64;
        self.progress.advance(len as u64)?;
        Ok((len > 0).then_some(&mut self.batch))
    }

    fn position(&self) -> Position {
        Position::at(self.done)
    }
}
