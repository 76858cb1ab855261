//! An elementwise expression, compiled for the kernels. It is a list of registers that are filled
//! in order, and each register holds one block of rows.

use crate::LINE;

/// The number of values in all the registers together. As f32, they about fill an L1 cache.
const BLOCK: usize = 8 << 10;

/// The fewest values that a register should hold, so that its loop costs more than dispatching on
/// its operation.
const LOOP: usize = 512;

/// The number of columns that are evaluated at a time, unless an operation needs whole rows.
const PIECE: usize = 1 << 10;

/// The operation that fills a register. Its arguments are indices of earlier registers, which have
/// its own width unless the variant says otherwise. A comparison gives 1 or 0, and every other
/// operation propagates NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are those of arithmetic")]
pub enum Node {
    /// Rows of the operand with this number.
    Operand(usize),
    /// A constant, given as the bits of an f64.
    Number(u64),
    /// Broadcasts a register of one column across this register's width.
    Spread(usize),
    Negate(usize),
    Abs(usize),
    Sqrt(usize),
    Exp(usize),
    Log(usize),
    Expm1(usize),
    Log1p(usize),
    Tanh(usize),
    Erfc(usize),
    Add(usize, usize),
    Subtract(usize, usize),
    Multiply(usize, usize),
    Divide(usize, usize),
    Pow(usize, usize),
    Min(usize, usize),
    Max(usize, usize),
    Less(usize, usize),
    AtMost(usize, usize),
    Equal(usize, usize),
    Unequal(usize, usize),
    /// Selects the second argument where the first is not 0, and the third elsewhere.
    Where(usize, usize, usize),
    /// Reduces a register of any width to one column.
    RowSum(usize),
    RowMax(usize),
    /// The column of the first maximum, or of the first NaN.
    RowArgmax(usize),
}

/// One step of a [`Formula`].
#[derive(Clone, Copy, Debug)]
pub struct Register {
    /// The operation that fills the register.
    pub node: Node,
    /// The number of columns.
    pub width: usize,
    /// Whether all its rows are equal, so that it is filled once and reused for later blocks.
    pub steady: bool,
}

/// A compiled expression, with the layout of its registers in a thread's scratch.
#[derive(Clone, Debug)]
pub struct Formula {
    /// The registers in the order of evaluation. The last holds the result.
    pub registers: Vec<Register>,
    /// The offset of each register in scratch, in values, followed by the end of the last.
    pub starts: Vec<usize>,
    /// The most rows in a block.
    pub rows: usize,
    /// The most columns in a block, unless the formula needs whole rows.
    pub piece: Option<usize>,
}

impl Formula {
    /// Chooses the block size for `registers`, and lays them out in scratch.
    pub fn new(registers: Vec<Register>) -> Self {
        let folds = |node| matches!(node, Node::RowSum(_) | Node::RowMax(_) | Node::RowArgmax(_));
        let piece = (!registers.iter().any(|register| folds(register.node))).then_some(PIECE);
        let widths = || registers.iter().map(|r| r.width.min(piece.unwrap_or(usize::MAX)));
        let total_width = widths().sum::<usize>().max(1);
        let widest = widths().max().unwrap_or(0).max(1);
        let rows = (BLOCK / total_width).max(LOOP.div_ceil(widest));
        let mut starts = vec![0];
        for width in widths() {
            starts.push(starts[starts.len() - 1] + (rows * width).next_multiple_of(LINE / 4));
        }
        Self { registers, starts, rows, piece }
    }

    /// The values of scratch that each thread needs.
    pub fn scratch_len(&self) -> usize {
        self.starts[self.registers.len()]
    }
}
