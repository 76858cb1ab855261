//! An expression as a kernel evaluates it: registers, each a block of rows, filled in order.

use crate::LINE;

/// The values in all of a block's registers: of f32, about a first-level cache.
const BLOCK: usize = 8 << 10;

/// The values that a register should hold for its loop to outweigh the choice of the loop.
const LOOP: usize = 512;

/// The columns that are evaluated at a time, where nothing needs whole rows.
const PIECE: usize = 1 << 10;

/// What fills a register. Its arguments are earlier registers, of its own width unless it says
/// otherwise. A comparison gives 1 or 0, and every other operation passes a NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are those of arithmetic")]
pub enum Node {
    /// Rows of the operand with this number.
    Operand(usize),
    /// The f64 with these bits.
    Number(u64),
    /// One column, repeated.
    Spread(usize),
    Negate(usize),
    Abs(usize),
    Sqrt(usize),
    Exp(usize),
    Log(usize),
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
    /// The second where the first is not 0, and elsewhere the third.
    Where(usize, usize, usize),
    /// One column, of any number.
    RowSum(usize),
    RowMax(usize),
    /// The column of the first maximum, or of the first NaN.
    RowArgmax(usize),
}

/// One step of a [`Formula`].
#[derive(Clone, Copy, Debug)]
pub struct Register {
    /// What fills it.
    pub node: Node,
    /// Its columns.
    pub width: usize,
    /// Whether all its rows are the same, so that one block serves for many.
    pub steady: bool,
}

/// Registers, of which the last is the result, and their places in a thread's scratch.
#[derive(Clone, Debug)]
pub struct Formula {
    /// The registers.
    pub registers: Vec<Register>,
    /// The value at which each starts, and the one after the last.
    pub starts: Vec<usize>,
    /// The most rows in a block.
    pub rows: usize,
    /// The most columns in a block, unless the formula needs whole rows.
    pub piece: Option<usize>,
}

impl Formula {
    /// Lays out `registers`.
    pub fn new(registers: Vec<Register>) -> Self {
        let folds = |node| matches!(node, Node::RowSum(_) | Node::RowMax(_) | Node::RowArgmax(_));
        let piece = (!registers.iter().any(|register| folds(register.node))).then_some(PIECE);
        let widths = || registers.iter().map(|r| r.width.min(piece.unwrap_or(usize::MAX)));
        let [all, widest] = [widths().sum(), widths().max().unwrap_or(0)].map(|n: usize| n.max(1));
        let rows = (BLOCK / all).max(LOOP.div_ceil(widest));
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
