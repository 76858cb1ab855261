//! The expressions of `map_entries`, which give one number for each entry of a sparse matrix.

use std::ops::Range;

use spmill_matrix::Formula;

use crate::operand::Operand;

/// Something that an expression reads of each entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryInput {
    /// Its weight.
    Value,
    /// The number of its row.
    Row,
    /// The number of its column.
    Column,
    /// A uniform number that depends only on this seed, the row and the column.
    Random(u64),
    /// A vector's value at its row.
    AtRow(Operand),
    /// A vector's value at its column.
    AtColumn(Operand),
}

impl EntryInput {
    /// The vector that it reads, if any.
    pub fn vector(&self) -> Option<&Operand> {
        match self {
            Self::AtRow(vector) | Self::AtColumn(vector) => Some(vector),
            _ => None,
        }
    }
}

/// An expression over entries that is well formed.
#[derive(Debug)]
pub struct EntryExpression {
    /// The operands of the formula, each with the place where it is first written.
    pub inputs: Vec<(EntryInput, Range<usize>)>,
    /// The arithmetic, on columns that have a row for each entry.
    pub formula: Formula,
}
