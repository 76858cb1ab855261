//! Matrices that are never stored: one whose rows are computed as they are read, and one whose rows
//! are used up as they are written. They let an algorithm share its pass with other work.

use std::{fmt, ops::Range, sync::Arc};

use spmill_matrix::{Block, BlockMut, Dtype, Shape};

use super::{Backing, Dense};
use crate::io::Result;

/// Computes the rows of a matrix on demand.
pub trait RowSource: Send + Sync {
    /// Computes the rectangle whose corner is at `[row, column]`.
    fn read(&self, corner: [u64; 2], into: &mut BlockMut<'_>) -> Result<()>;

    /// Computes `rows`, which are in rising order and may repeat, starting at `column`.
    fn read_picked(&self, rows: &[u32], column: u64, into: &mut BlockMut<'_>) -> Result<()>;
}

/// Takes the rows of a matrix, in any order.
pub trait RowSink: Send + Sync {
    /// Takes whole `rows`, of which the first is row number `first`.
    fn write(&self, first: u64, rows: Block<&[u8]>) -> Result<()>;

    /// Returns the part of `rows` that it still needs, from the first such row on.
    fn unwritten(&self, rows: Range<u64>) -> Range<u64>;
}

impl<'a> Dense<'a> {
    /// A matrix of two axes that can only be read, and only under this shape.
    pub fn computed(source: Arc<dyn RowSource + 'a>, shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Computed(source), shape, dtype)
    }

    /// A matrix of two axes that can only be written, and only in whole rows.
    pub fn consumed(sink: Arc<dyn RowSink + 'a>, shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Consumed(sink), shape, dtype)
    }

    /// Whether the matrix takes only whole rows, and keeps none.
    pub fn is_consumed(&self) -> bool {
        matches!(self.backing, Backing::Consumed(_))
    }

    /// Whether each reading of the matrix computes it anew.
    pub fn is_computed(&self) -> bool {
        matches!(self.backing, Backing::Computed(_))
    }
}

impl fmt::Debug for dyn RowSource + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RowSource")
    }
}

impl fmt::Debug for dyn RowSink + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RowSink")
    }
}
