//! Where a sparse result goes as it is made.

use bytemuck::cast_slice;
use spmill_matrix::{Dtype, Number, SparseStats};
use spmill_storage::{File, IoContext, Result, StoreWriter};

use super::with_real;

/// Neighbouring rows of a result. The first may go on from those that came before.
#[derive(Clone, Copy)]
pub struct RowBatch<'a> {
    pub first: u64,
    /// Where each row ends among `columns`.
    pub ends: &'a [u64],
    pub columns: &'a [u32],
    pub weights: &'a [u8],
    pub dtype: Dtype,
}

/// Takes entries by row, and then by column.
pub trait EntrySink: Send {
    fn push(&mut self, row: u32, column: u32, weight: f64) -> Result<()>;

    fn append(&mut self, rows: RowBatch<'_>) -> Result<()> {
        rows.push_to(self)
    }

    /// Returns the first row whose entries the sink needs. An earlier run wrote the rows before it.
    fn first_row(&self) -> u64 {
        0
    }

    /// Tells the sink that it has every entry before `row` and none of `row`, so it may checkpoint.
    fn reach(&mut self, _row: u64) -> Result<()> {
        Ok(())
    }

    /// The file that it fills, if any.
    fn file(&self) -> Option<&File> {
        None
    }
}

/// A sink in the caller's memory.
pub trait CsrSink: EntrySink + Sync {
    fn dtype(&self) -> Dtype;

    /// Empties the arrays, and reserves memory for a matrix of the `likely` size.
    fn begin(&mut self, likely: &SparseStats);

    fn end(&mut self, shape: [u64; 2]) -> Result<()>;
}

impl RowBatch<'_> {
    /// Pushes the entries one by one.
    pub fn push_to(self, sink: &mut (impl EntrySink + ?Sized)) -> Result<()> {
        with_real!(self.dtype, T => {
            let mut entries = self.columns.iter().zip(cast_slice::<_, T>(self.weights));
            let mut start = 0;
            for (row, &end) in (self.first..).zip(self.ends) {
                for (&column, weight) in entries.by_ref().take((end - start) as usize) {
                    sink.push(row as u32, column, weight.widen())?;
                }
                start = end;
            }
            Ok(())
        })
    }
}

/// A sink that writes a store, which a later run can resume at a row.
pub struct StoreSink<'a> {
    pub writer: StoreWriter,
    pub first_row: u64,
    pub io: IoContext<'a>,
}

impl EntrySink for StoreSink<'_> {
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
