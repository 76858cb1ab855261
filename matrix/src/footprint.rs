//! The sizes on which the planner, the engine and the kernels must agree.

use crate::{Dtype, LINE};

/// Every part of a slot starts on a multiple of this, which suits any vector load.
pub const ALIGN: usize = LINE;

/// The values in one segment's accumulator: a sum or winner for each of `width` columns and, for
/// an arg, the winner's position beside it.
pub const fn sum_len(width: usize, arg: bool) -> usize {
    width * (1 + arg as usize)
}

/// The bytes in which one CPU thread finishes a batch of rows: half of a first-level cache, or one
/// row if that is larger.
pub fn worker_scratch(width: usize, arg: bool, real: Dtype) -> usize {
    (sum_len(width, arg) * real.size()).max(16 << 10).next_multiple_of(ALIGN)
}

/// The bytes of the total that a row carries from tile to tile: a value and a position a column.
pub fn carry(width: usize) -> usize {
    (width.next_multiple_of(4) * 16).next_multiple_of(ALIGN)
}

/// Who computes, as far as that decides how rows are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// It reads any rows where they lie.
    Cpu,
    /// It reads its own memory, in quads of four columns.
    Gpu,
}

impl Processor {
    /// The values in a row that a kernel reads from a slot, or accumulates.
    pub fn padded(self, width: usize) -> usize {
        match self {
            Self::Cpu => width,
            Self::Gpu => width.next_multiple_of(4),
        }
    }

    /// The values from row to row of a resident panel. A CPU's rows are padded to whole cache
    /// lines where that costs under an eighth, since a row that straddles one more is read slower.
    pub fn panel_stride(self, width: usize, dtype: Dtype) -> usize {
        let lines = width.next_multiple_of(LINE / dtype.size());
        if self == Self::Cpu && lines - width <= width / 8 { lines } else { self.padded(width) }
    }
}

/// The rows and columns of a dense product that one CPU thread sums at a time. With a segment of
/// the left operand's rows, they stay in a second-level cache.
pub const DENSE_BLOCK: [usize; 2] = [120, 256];

/// The bytes in which one CPU thread multiplies dense rows `depth` long by a panel `width` wide: a
/// strip of the panel, up to two lines wide, a segment of the rows, and their totals.
pub fn dense_scratch(depth: usize, width: usize, real: Dtype) -> [usize; 3] {
    let ([rows, columns], depth) = (DENSE_BLOCK, depth.min(crate::SEGMENT));
    let total = (width.min(columns) * real.size()).next_multiple_of(2 * LINE);
    [depth * 2 * LINE, (rows * depth * real.size()).next_multiple_of(ALIGN), rows * total]
}
