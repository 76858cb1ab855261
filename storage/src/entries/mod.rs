//! Streams of entries, the form in which a sparse matrix passes between formats.

mod chain;
mod csr;
mod source;

use serde::{Deserialize, Serialize};

pub(crate) use self::{
    chain::Chain,
    csr::{CsrArrays, CsrScan},
    source::{EntrySource, ScanRequest, SourceMeta, Weights, fit_f32},
};
use crate::io::Result;

/// The number of entries in a batch that is read from arrays. It equals a store's block, which is
/// then read without an extra copy.
pub(crate) const BATCH: usize = 1 << 14;

/// One stored value of a sparse matrix. In an unweighted matrix, its weight is 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub row: u32,
    pub column: u32,
    pub weight: f64,
}

impl Entry {
    /// The sort key that orders entries by row, then by column.
    #[inline]
    pub fn key(self) -> u64 {
        u64::from(self.row) << 32 | u64::from(self.column)
    }

    #[inline]
    pub fn at(key: u64, weight: f64) -> Self {
        Self { row: (key >> 32) as u32, column: key as u32, weight }
    }

    #[inline]
    pub fn mirrored(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }
}

/// A position in an input, from which a pass can be resumed under any budget. The default is the
/// start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The index of the file, in an input that is a folder of parts.
    pub part: usize,
    /// The offset within that file, in bytes of text, rows or values as the format chooses.
    pub at: u64,
    /// The number of lines before the offset, in a text.
    pub lines: u64,
    /// Any other counter that the format needs in order to resume.
    pub count: u64,
}

const INPUT_SHIFT: u32 = usize::BITS / 2;

impl Position {
    pub fn at(at: u64) -> Self {
        Self { at, ..Self::default() }
    }

    /// The position among several inputs that this is in the one with this `index`, which takes the
    /// upper half of `part`.
    pub fn in_input(self, index: usize) -> Self {
        Self { part: index << INPUT_SHIFT | self.part, ..self }
    }

    /// Takes a position among several inputs apart, into an index and the position in that input.
    pub fn split_input(self) -> (usize, Self) {
        (self.part >> INPUT_SHIFT, Self { part: self.part % (1 << INPUT_SHIFT), ..self })
    }
}

/// One pass over a matrix's entries, in the order in which its file lists them.
pub(crate) trait EntryStream {
    /// Returns the next batch, which may be empty, or `None` once all of the input has been read
    /// and checked.
    fn next(&mut self) -> Result<Option<&mut [Entry]>>;

    /// The position from which another pass would give the entries that this one has not given yet.
    fn position(&self) -> Position;
}
