//! A sparse result in the caller's memory.

use spmill_matrix::{Dtype, Real, SparseStats};
use spmill_storage::{Result, reserve};

use crate::{
    SparseView,
    compute::spgemm::{CsrSink, EntrySink, RowBatch},
};

/// A sparse matrix in arrays of its own, as compressed rows, which
/// [`Run::sparse_into`](crate::Run::sparse_into) fills. Filling it again reuses its memory.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseMatrix<T> {
    shape: [usize; 2],
    offsets: Vec<u64>,
    columns: Vec<u32>,
    weights: Vec<T>,
}

impl<T> Default for SparseMatrix<T> {
    /// A matrix of no rows and no columns.
    fn default() -> Self {
        Self { shape: [0; 2], offsets: vec![0], columns: Vec::new(), weights: Vec::new() }
    }
}

impl<T: Real> SparseMatrix<T> {
    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Row `i` has the entries `offsets[i]..offsets[i + 1]`.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// Each entry's column. They are in order within a row.
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    /// Each entry's weight.
    pub fn weights(&self) -> &[T] {
        &self.weights
    }

    /// Its offsets, columns and weights.
    pub fn into_arrays(self) -> (Vec<u64>, Vec<u32>, Vec<T>) {
        (self.offsets, self.columns, self.weights)
    }

    /// Borrows the matrix as an operand. That takes a pass over it, so keep the view. It fails only
    /// if the run that was to fill the matrix failed.
    pub fn view(&self) -> crate::Result<SparseView<'_>> {
        SparseView::new(self.shape, &self.offsets, &self.columns, &self.weights)
    }

    /// Ends every row before `row`, and makes room for `more` entries.
    #[inline]
    fn open(&mut self, row: u64, more: usize) -> Result<()> {
        let ended = row as usize + 1 - self.offsets.len();
        reserve(&mut self.offsets, ended)?;
        self.offsets.resize(row as usize + 1, self.columns.len() as u64);
        reserve(&mut self.columns, more).and_then(|()| reserve(&mut self.weights, more))
    }
}

impl<T: Real> EntrySink for SparseMatrix<T> {
    fn push(&mut self, row: u32, column: u32, weight: f64) -> Result<()> {
        self.open(row.into(), 1)?;
        self.columns.push(column);
        self.weights.push(T::round_from(weight));
        Ok(())
    }

    fn append(&mut self, rows: RowBatch<'_>) -> Result<()> {
        if rows.dtype != T::DTYPE {
            return rows.push_to(self);
        }
        self.open(rows.first, rows.columns.len())?;
        let (start, ended) = (self.columns.len() as u64, &rows.ends[..rows.ends.len() - 1]);
        reserve(&mut self.offsets, ended.len())?;
        self.offsets.extend(ended.iter().map(|end| start + end));
        self.columns.extend_from_slice(rows.columns);
        self.weights.extend_from_slice(bytemuck::cast_slice(rows.weights));
        Ok(())
    }
}

impl<T: Real> CsrSink for SparseMatrix<T> {
    fn dtype(&self) -> Dtype {
        T::DTYPE
    }

    fn begin(&mut self, likely: &SparseStats) {
        self.shape = [0; 2];
        self.offsets.truncate(1);
        self.columns.clear();
        self.weights.clear();
        // Memory that is never touched costs nothing, so a guess that is too large is no error.
        reserve(&mut self.offsets, likely.rows as usize)
            .and_then(|()| self.open(0, likely.nnz as usize))
            .ok();
    }

    fn end(&mut self, shape: [u64; 2]) -> Result<()> {
        self.open(shape[0], 0).map(|()| self.shape = shape.map(|axis| axis as usize))
    }
}
