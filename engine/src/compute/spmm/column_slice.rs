//! Some columns of a dense matrix.

use std::ops::Range;

use spmill_matrix::{Block, Dtype, Shape, Split};
use spmill_storage::{File, dense::Dense};

use crate::{Error, Result};

#[derive(Clone)]
pub struct ColumnSlice<'a> {
    pub matrix: Dense<'a>,
    pub columns: Range<u64>,
}

impl<'a> ColumnSlice<'a> {
    pub fn of(matrix: &Dense<'a>, columns: &Range<u64>) -> Self {
        Self { matrix: matrix.clone(), columns: columns.clone() }
    }

    /// A whole matrix of its own, stored row by row in `file`.
    pub fn in_scratch(file: File, [rows, width]: [u64; 2], dtype: Dtype) -> Result<Self> {
        let shape = Shape::new(&[rows, width]).map_err(Error::job)?;
        Ok(Self {
            matrix: Dense::scratch(file, shape, dtype, Split::even(width, 1)),
            columns: 0..width,
        })
    }

    /// The slice of the same matrix that has `part`, where this one has `own`.
    pub fn narrowed(&self, own: &Range<u64>, part: &Range<u64>) -> Self {
        let start = self.columns.start + (part.start - own.start);
        Self::of(&self.matrix, &(start..start + (part.end - part.start)))
    }

    pub fn width(&self) -> usize {
        (self.columns.end - self.columns.start) as usize
    }

    /// Where a row starts in the matrix's file, if it has one.
    pub fn file_offset(&self, row: u64) -> Option<u64> {
        self.matrix.file_offset([row, self.columns.start])
    }

    /// Writes `rows`, of which the first is row number `first`.
    pub fn write(&self, first: u64, rows: Block<&[u8]>) -> Result<()> {
        Ok(self.matrix.write([first, self.columns.start], rows)?)
    }

    /// The rows from the first that an earlier run did not write.
    pub fn unwritten(&self) -> Range<u64> {
        self.matrix.unwritten(0..self.matrix.shape().rows(), &self.columns)
    }
}
