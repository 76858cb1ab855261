//! Reads a sparse matrix's entries one by one, in step with something else that goes by in row order.

use std::ops::Range;

use spmill_matrix::{Dtype, SparseStats};
use spmill_storage::Result;

use super::graph::{Graph, GraphReader};

/// The offsets, and the entries, that a cursor holds at a time.
const BATCH: u64 = 16 << 10;

/// A position among a matrix's entries, which only moves forward.
pub struct EntryCursor<'a> {
    reader: GraphReader<'a>,
    stats: SparseStats,
    /// The next entry, and a row that is not after its own.
    entry: u64,
    row: u64,
    /// The rows whose ends are held, and those ends.
    held_rows: Range<u64>,
    ends: Vec<u64>,
    held_entries: Range<u64>,
    columns: Vec<u32>,
    weights: Vec<f64>,
}

impl<'a> EntryCursor<'a> {
    /// Starts at the first entry of `row`.
    pub fn new(graph: &Graph<'a>, row: u64) -> Result<Self> {
        let mut reader = graph.reader();
        let entry = reader.offset(row)?;
        Ok(Self {
            reader,
            stats: *graph.stats(),
            entry,
            row,
            held_rows: 0..0,
            ends: Vec::new(),
            held_entries: 0..0,
            columns: Vec::new(),
            weights: Vec::new(),
        })
    }

    /// Returns the next entry's row, column and weight, and moves on, if that entry lies before `end`.
    /// A position is a row and a column.
    #[inline]
    pub fn next_before(&mut self, end: (u64, u64)) -> Result<Option<(u32, u32, f64)>> {
        if self.entry == self.stats.nnz {
            return Ok(None);
        }
        while self.end_of_row()? <= self.entry {
            self.row += 1;
        }
        if !self.held_entries.contains(&self.entry) {
            self.read_entries()?;
        }
        let at = (self.entry - self.held_entries.start) as usize;
        if (self.row, self.columns[at].into()) >= end {
            return Ok(None);
        }
        self.entry += 1;
        Ok(Some((self.row as u32, self.columns[at], self.weights.get(at).copied().unwrap_or(1.0))))
    }

    #[inline]
    fn end_of_row(&mut self) -> Result<u64> {
        if !self.held_rows.contains(&self.row) {
            self.held_rows = self.row..self.stats.rows.min(self.row + BATCH);
            self.ends.resize((self.held_rows.end - self.row) as usize, 0);
            self.reader.offsets(self.row + 1, &mut self.ends)?;
        }
        Ok(self.ends[(self.row - self.held_rows.start) as usize])
    }

    fn read_entries(&mut self) -> Result<()> {
        self.held_entries = self.entry..self.stats.nnz.min(self.entry + BATCH);
        let len = (self.held_entries.end - self.entry) as usize;
        self.columns.resize(len, 0);
        self.weights.resize(self.stats.weights.map_or(0, |_| len), 0.0);
        let weights = bytemuck::cast_slice_mut(&mut self.weights);
        self.reader.entries(self.entry, &mut self.columns, weights, Dtype::F64)
    }
}
