//! Neighbouring rows of a sparse matrix, in memory.

use std::ops::Range;

use crate::Real;

/// Some entries of a sparse matrix, in order. Its first and last rows may be only partly here.
#[derive(Clone, Copy, Debug)]
pub struct Slab<'a, T> {
    /// The number of its first row in the whole matrix.
    pub first_row: u64,
    /// The position of its first entry there.
    pub first_entry: u64,
    /// The whole matrix's offsets of its rows, and of the one after.
    pub offsets: &'a [u64],
    /// Its entries.
    pub entries: Listing<'a, T>,
}

/// Columns, with their weights.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a, T> {
    /// The columns.
    pub columns: &'a [u32],
    /// Empty if all are 1.
    pub weights: &'a [T],
}

impl<'a, T: Real> Slab<'a, T> {
    /// The number of its rows.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The place among its rows of a row of the whole matrix.
    #[inline(always)]
    pub fn find(&self, row: u32) -> Option<usize> {
        Some(u64::from(row).wrapping_sub(self.first_row) as usize).filter(|&at| at < self.rows())
    }

    /// Which of its entries are in one of its rows.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        let place = |offset: u64| {
            (offset.saturating_sub(self.first_entry) as usize).min(self.entries.columns.len())
        };
        place(self.offsets[row])..place(self.offsets[row + 1])
    }

    /// Those entries.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Listing<'a, T> {
        self.entries.slice(self.span(row))
    }

    /// The entries that a row has in the whole matrix.
    #[inline(always)]
    pub fn degree(&self, row: usize) -> u64 {
        self.offsets[row + 1] - self.offsets[row]
    }
}

impl<T: Real> Listing<'_, T> {
    /// Some of the entries.
    #[inline(always)]
    pub fn slice(&self, entries: Range<usize>) -> Self {
        let weights = self.weights.get(entries.clone()).unwrap_or_default();
        Self { columns: &self.columns[entries], weights }
    }

    /// The weight of one.
    #[inline(always)]
    pub fn weight(&self, entry: usize) -> T {
        self.weights.get(entry).copied().unwrap_or(T::ONE)
    }

    /// Visits each column and its weight, in a loop that does not ask whether there are weights.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u32, T)) {
        if self.weights.is_empty() {
            for &column in self.columns {
                visit(column, T::ONE);
            }
        } else {
            for (&column, &weight) in self.columns.iter().zip(self.weights) {
                visit(column, weight);
            }
        }
    }

    /// The sum, from +0, of the weights in a column of a row.
    #[inline(always)]
    pub fn at(&self, column: u32) -> T {
        let first = self.columns.partition_point(|&listed| listed < column);
        let run = (first..self.columns.len()).take_while(|&entry| self.columns[entry] == column);
        run.fold(T::ZERO, |sum, entry| sum + self.weight(entry))
    }
}
