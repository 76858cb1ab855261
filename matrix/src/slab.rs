//! Views of consecutive rows of a CSR matrix.

use std::ops::Range;

use crate::Real;

/// A contiguous range of a CSR matrix's entries, with their rows. The range may hold only a part of
/// its first and last rows.
#[derive(Clone, Copy, Debug)]
pub struct Slab<'a, T> {
    /// The index of the first row in the whole matrix.
    pub first_row: u64,
    /// The position of the first entry in the whole matrix.
    pub first_entry: u64,
    /// The offset of each row in the whole matrix, followed by the end of the last row.
    pub offsets: &'a [u64],
    /// The entries in the range.
    pub entries: Listing<'a, T>,
}

/// The columns and weights of consecutive entries.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a, T> {
    /// The column of each entry.
    pub columns: &'a [u32],
    /// The weight of each entry, or an empty slice if all weights are 1.
    pub weights: &'a [T],
}

impl<'a, T: Real> Slab<'a, T> {
    /// The number of rows in the view.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Converts a row of the whole matrix to its index in the view, if the view has that row.
    #[inline(always)]
    pub fn find(&self, row: u32) -> Option<usize> {
        let index = u64::from(row).wrapping_sub(self.first_row) as usize;
        (index < self.rows()).then_some(index)
    }

    /// The range of the view's entries that belong to `row`.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        let place = |offset: u64| {
            (offset.saturating_sub(self.first_entry) as usize).min(self.entries.columns.len())
        };
        place(self.offsets[row])..place(self.offsets[row + 1])
    }

    /// The entries of `row` that are in the view.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Listing<'a, T> {
        self.entries.slice(self.span(row))
    }

    /// The number of entries that `row` has in the whole matrix.
    #[inline(always)]
    pub fn degree(&self, row: usize) -> u64 {
        self.offsets[row + 1] - self.offsets[row]
    }
}

impl<T: Real> Listing<'_, T> {
    /// A sub-range of the entries.
    #[inline(always)]
    pub fn slice(&self, entries: Range<usize>) -> Self {
        let weights = self.weights.get(entries.clone()).unwrap_or_default();
        Self { columns: &self.columns[entries], weights }
    }

    /// The weight of one entry.
    #[inline(always)]
    pub fn weight(&self, entry: usize) -> T {
        self.weights.get(entry).copied().unwrap_or(T::ONE)
    }

    /// Visits each column and its weight. The test for weights is hoisted out of the loop.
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

    /// The value at `column`, if these are the entries of one row. Parallel entries are summed from
    /// +0.
    #[inline(always)]
    pub fn at(&self, column: u32) -> T {
        let first = self.columns.partition_point(|&listed| listed < column);
        let run = (first..self.columns.len()).take_while(|&entry| self.columns[entry] == column);
        run.fold(T::ZERO, |sum, entry| sum + self.weight(entry))
    }
}
