//! The form in which a sparse matrix passes between formats: batches of entries.

use serde::{Deserialize, Serialize};

use crate::{Error, Progress, Result};

/// Entries in a batch from arrays. It is a store's block, which is then read without a copy.
pub(crate) const BATCH: usize = 1 << 14;

/// One stored value. Without weights, it weighs 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub row: u32,
    pub column: u32,
    pub weight: f64,
}

impl Entry {
    /// Orders entries by row, then by column.
    #[inline]
    pub fn key(self) -> u64 {
        u64::from(self.row) << 32 | u64::from(self.column)
    }

    #[inline]
    pub fn at(key: u64, weight: f64) -> Self {
        Self { row: (key >> 32) as u32, column: key as u32, weight }
    }

    #[inline]
    pub fn mirrored(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }
}

/// Where a pass over an input has got to, whatever its budget. The default is the start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Which of a folder's files.
    pub part: usize,
    /// The bytes of text, or the rows or the values, that precede it in there.
    pub at: u64,
    /// The lines in those bytes.
    pub lines: u64,
    /// Anything else that the format counts as it goes.
    pub count: u64,
}

impl Place {
    pub fn at(at: u64) -> Self {
        Self { at, ..Self::default() }
    }
}

/// One pass over a matrix's entries, in the order in which its file lists them.
pub(crate) trait Batches {
    /// Some more entries, perhaps none, or `None` once all of the input is read and checked.
    fn next(&mut self) -> Result<Option<&mut [Entry]>>;

    /// Where another pass would give the entries that this one has still to give.
    fn place(&self) -> Place;
}

/// The arrays of compressed sparse rows, each read once and in order.
pub(crate) trait Compressed {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()>;

    /// The columns are inside the shape. `weights` may be left as they are, which is all ones.
    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()>;

    fn broken(&self, problem: String) -> Error;
}

/// Gives each entry of compressed sparse rows its row, and counts it as progress.
pub(crate) struct Expanded<'a, C> {
    arrays: C,
    progress: &'a dyn Progress,
    rows: u64,
    nnz: u64,
    /// Entries handed out.
    done: u64,
    /// Offsets used, and the last of them, where the open row ends.
    used: u64,
    row_end: u64,
    offsets: Vec<u64>,
    columns: Vec<u32>,
    weights: Vec<f64>,
    batch: Vec<Entry>,
}

impl<'a, C: Compressed> Expanded<'a, C> {
    /// The arrays start at the first offset, and after the entries that are `done`.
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

impl<C: Compressed> Batches for Expanded<'_, C> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let len = (self.nnz - self.done).min(BATCH as u64) as usize;
        self.arrays.entries(&mut self.columns[..len], &mut self.weights[..len])?;
        self.batch.clear();
        loop {
            let end = self.row_end.saturating_sub(self.done).min(len as u64);
            let part = self.batch.len()..end as usize;
            // The first offset opens no row, and the second ends row 0.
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

    fn place(&self) -> Place {
        Place::at(self.done)
    }
}
