//! Compressed rows, in the order in which a product visits them. A row's entries always stay as they
//! are, so no order changes a bit.

use std::{borrow::Cow, ops::Range};

use spmill_matrix::{SparseStats, first_where};

use super::{Lane, ROW_WORK};

/// A CSR matrix that has been checked: its offsets rise to the number of entries, its columns are below
/// `column_count`, and it has a weight for every entry or for none.
#[derive(Debug)]
pub struct RowList<'a, T: Lane> {
    offsets: Cow<'a, [u32]>,
    columns: Cow<'a, [u32]>,
    weights: Cow<'a, [T]>,
    column_count: usize,
    /// The row of the result that each row goes to, or nothing if that is its own. No two are the same.
    places: Vec<u32>,
}

impl<'a, T: Lane> RowList<'a, T> {
    /// Lists the rows in their own order. Panics unless the arrays are a matrix with some entries.
    pub fn new(
        offsets: Cow<'a, [u32]>,
        columns: &'a [u32],
        weights: Cow<'a, [T]>,
        column_count: usize,
    ) -> Self {
        assert!(offsets.is_sorted() && offsets.last() == Some(&(columns.len() as u32)));
        assert!(columns.iter().copied().max().is_some_and(|last| (last as usize) < column_count));
        assert!(weights.is_empty() || weights.len() == columns.len());
        Self { offsets, columns: columns.into(), weights, column_count, places: Vec::new() }
    }

    /// The memory that a [`reordered`](Self::reordered) copy of a matrix takes.
    pub fn copy_bytes(stats: &SparseStats) -> u64 {
        9 * stats.rows + stats.nnz * (4 + stats.weights.map_or(0, |_| size_of::<T>() as u64))
    }

    /// Copies rows that are in their own order into another. Panics unless it lists each of them once.
    pub fn reordered(&self, order: Vec<u32>) -> Self {
        let mut is_listed = vec![false; self.rows()];
        order.iter().for_each(|&row| is_listed[row as usize] = true);
        assert!(
            self.places.is_empty() && order.len() == self.rows() && !is_listed.contains(&false)
        );

        let mut offsets = Vec::with_capacity(self.offsets.len());
        let mut columns = Vec::with_capacity(self.columns.len());
        let mut weights = Vec::with_capacity(self.weights.len());
        offsets.push(0);
        for &row in &order {
            let [start, end] = [row, row + 1].map(|row| self.offsets[row as usize] as usize);
            columns.extend_from_slice(&self.columns[start..end]);
            weights.extend_from_slice(self.weights.get(start..end).unwrap_or_default());
            offsets.push(columns.len() as u32);
        }
        let (offsets, columns, weights) = (offsets.into(), columns.into(), weights.into());
        Self { offsets, columns, weights, column_count: self.column_count, places: order }
    }

    /// The CSR offsets.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The column of each entry.
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    /// The weight of each entry, or nothing if all are 1.
    pub fn weights(&self) -> &[T] {
        &self.weights
    }

    pub(super) fn places(&self) -> &[u32] {
        &self.places
    }

    pub(super) fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn column_count(&self) -> usize {
        self.column_count
    }

    /// The work in the rows before `row`.
    pub(super) fn work_before(&self, row: usize) -> usize {
        self.offsets[row] as usize + ROW_WORK * row
    }

    /// One of `count` runs of rows that have equal work.
    pub(super) fn part(&self, index: usize, count: usize) -> Range<usize> {
        let rows = self.rows();
        let start = |index: usize| {
            let before = self.work_before(rows) * index / count;
            first_where(0..rows as u64, |row| self.work_before(row as usize) >= before) as usize
        };
        start(index)..start(index + 1)
    }
}
