//! Where a sparse result goes as it is made.

use bytemuck::cast_slice;
use spmill_matrix::{Dtype, Number, SparseStats};
use spmill_storage::{File, IoContext, Result, StoreWriter};

use super::with_real;

/// Neighbouring rows of a result. The first may go on from those that came before.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub first: u64,
    /// Where each ends among `columns`.
    pub ends: &'a [u64],
    pub columns: &'a [u32],
    pub weights: &'a [u8],
    pub dtype: Dtype,
}

/// Takes entries by row, and then by column.
pub trait Sink: Send {
    fn push(&mut self, row: u32, column: u32, weight: f64) -> Result<()>;

    fn append(&mut self, rows: Rows<'_>) -> Result<()> {
        rows.push_to(self)
    }

    /// The row from which it needs entries. An earlier run gave it those before.
    fn first_row(&self) -> u64 {
        0
    }

    /// It has all the entries before `row`, and none of that.
    fn reach(&mut self, _row: u64) -> Result<()> {
        Ok(())
    }

    /// The file that it fills, if any.
    fn file(&self) -> Option<&File> {
        None
    }
}

/// A sink in the caller's memory.
pub trait Arrays: Sink + Sync {
    fn dtype(&self) -> Dtype;

    /// Empties it, for a matrix that is likely to be so large.
    fn begin(&mut self, likely: &SparseStats);

    fn end(&mut self, shape: [u64; 2]) -> Result<()>;
}

impl Rows<'_> {
    /// Hands them over one by one.
    pub fn push_to(self, sink: &mut (impl Sink + ?Sized)) -> Result<()> {
        with_real!(self.dtype, T => {
            let mut entries = self.columns.iter().zip(cast_slice::<_, T>(self.weights));
            let mut start = 0;
            (self.first..).zip(self.ends).try_for_each(|(row, &end)| {
                let mut listed = entries.by_ref().take((end - std::mem::replace(&mut start, end)) as usize);
                listed.try_for_each(|(&column, weight)| sink.push(row as u32, column, weight.widen()))
            })
        })
    }
}

/// A store, which a later run can take up at a row.
pub struct Stored<'a> {
    pub writer: StoreWriter,
    pub first_row: u64,
    pub io: IoContext<'a>,
}

impl Sink for Stored<'_> {
    #[inline(always)]
    fn push(&mut self, row: u32, column: u32, weight: f64) -> Result<()> {
        self.writer.push(row, column, weight)
    }

    fn first_row(&self) -> u64 {
        self.first_row
    }

    fn reach(&mut self, row: u64) -> Result<()> {
        self.writer.save(&row, self.io)
    }

    fn file(&self) -> Option<&File> {
        Some(self.writer.file())
    }
}
