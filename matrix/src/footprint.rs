//! Buffer sizes and paddings on which the planner, the engine and the kernels must agree.

use crate::{Dtype, LINE};

/// The alignment of every array in a tile's buffer. It suits any vector load.
pub const ALIGN: usize = LINE;

/// The number of values in one segment's accumulator. Each of `width` columns has a sum or an
/// extreme and, if an `arg` is wanted, the position of the winning entry.
pub const fn sum_len(width: usize, arg: bool) -> usize {
    width * (1 + arg as usize)
}

/// The bytes of scratch in which one CPU thread finishes a batch of rows. That is half of an L1
/// cache, or one row if a row is larger.
pub fn worker_scratch(width: usize, arg: bool, real: Dtype) -> usize {
    (sum_len(width, arg) * real.size()).max(16 << 10).next_multiple_of(ALIGN)
}

/// The bytes of the partial result that a split row carries from one tile to the next. Each column
/// has a value and a position.
pub fn carry(width: usize) -> usize {
    (width.next_multiple_of(4) * 16).next_multiple_of(ALIGN)
}

/// The kind of processor, which decides how dense rows are padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// A CPU reads rows of any width in place.
    Cpu,
    /// A GPU reads rows from its own memory, four columns at a time.
    Gpu,
}

impl Processor {
    /// The length, with padding, of a row of `width` values that a kernel reads from a tile's
    /// buffer or accumulates.
    pub fn padded(self, width: usize) -> usize {
        match self {
            Self::Cpu => width,
            Self::Gpu => width.next_multiple_of(4),
        }
    }

    /// The row stride of a resident panel, in values. A CPU's rows are padded to whole cache lines
    /// where that adds at most an eighth, because a row that straddles an extra line is slower to
    /// read.
    pub fn panel_stride(self, width: usize, dtype: Dtype) -> usize {
        let lines = width.next_multiple_of(LINE / dtype.size());
        if self == Self::Cpu && lines - width <= width / 8 { lines } else { self.padded(width) }
    }
}

/// The rows and columns of the output block that one CPU thread sums at a time in a dense product.
/// The block and a segment of the left operand's rows fit an L2 cache together.
pub const DENSE_BLOCK: [usize; 2] = [120, 256];

/// The bytes of scratch in which one CPU thread multiplies rows of length `depth` by a panel of
/// `width` columns. The three parts hold a strip of the panel (up to two cache lines wide), a
/// segment of the rows, and the rows' totals.
pub fn dense_scratch(depth: usize, width: usize, real: Dtype) -> [usize; 3] {
    let [rows, columns] = DENSE_BLOCK;
    let depth = depth.min(crate::SEGMENT);
    let total = (width.min(columns) * real.size()).next_multiple_of(2 * LINE);
    let strip = depth * 2 * LINE;
    let segment = (rows * depth * real.size()).next_multiple_of(ALIGN);
    [strip, segment, rows * total]
}

/// The keys that a row's search for its `top_k` largest entries holds, if it has so many
/// `candidates` at most. With twice `top_k`, each quickselect is paid for by as many candidates.
pub fn ranking_capacity(top_k: u64, candidates: u64) -> u64 {
    top_k.saturating_mul(2).saturating_add(24).min(candidates.saturating_add(1))
}

/// The bytes of one key in such a search: a value and its column, padded.
pub const fn ranking_key(real: Dtype) -> u64 {
    2 * real.size() as u64
}

/// The bytes of scratch in which one thread selects from a panel of a sparse product: a sum for each
/// column, a list of the columns in use, and one row's keys.
pub fn sparse_selection(width: u64, capacity: u64, real: Dtype) -> u64 {
    let parts = [width * real.size() as u64, 4 * (width + 1), capacity * ranking_key(real)];
    parts.iter().map(|bytes| bytes.next_multiple_of(ALIGN as u64)).sum()
}

/// The bytes of scratch in which one thread selects from so many `rows` of a dense product: the keys
/// of each row in a block.
pub fn dense_selection(rows: u64, capacity: u64, real: Dtype) -> u64 {
    let keys = rows.min(DENSE_BLOCK[0] as u64) * capacity;
    (keys * ranking_key(real)).next_multiple_of(ALIGN as u64)
}
