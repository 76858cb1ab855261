//! The store that an import writes.

use serde::de::DeserializeOwned;
use spmill_matrix::Codec;

use super::{EntrySummary, Import};
use crate::{
    checkpoint::IoContext,
    entries::Entry,
    io::{File, Result},
    store::{Store, StoreWriter},
};

/// A store writer that checks for cancellation while it writes empty rows, of which one stray id
/// can make billions.
pub(super) struct ImportWriter<'a> {
    pub writer: StoreWriter,
    io: IoContext<'a>,
    rows: u64,
    /// The last row that can be reached before the next check for cancellation.
    next_check: u64,
}

impl<'a> ImportWriter<'a> {
    /// As [`StoreWriter::resume`], for entries that have this `summary`.
    pub fn resume<T: DeserializeOwned>(
        &Import { plan, io, .. }: &Import<'a>,
        summary: EntrySummary,
        to: File,
        codec: Codec,
    ) -> Result<(Self, Option<T>)> {
        let shape = plan.shape.unwrap_or([summary.nodes; 2]);
        let weights = plan.weights.settle(summary.fit_f32);
        let (mut writer, position) = StoreWriter::resume(to, shape, weights, codec, io)?;
        writer.mirrored = plan.mirror;
        Ok((Self { writer, io, rows: shape[0], next_check: 0 }, position))
    }

    pub fn extend<T: Copy>(
        &mut self,
        mut entries: &[T],
        entry: impl Fn(T) -> Entry + Copy,
    ) -> Result<()> {
        while let Some(&first) = entries.first() {
            self.end_rows_before(entry(first).row.into())?;
            let near =
                entries.partition_point(|&each| u64::from(entry(each).row) <= self.next_check);
            self.writer.extend(entries.split_off(..near).expect("they are there"), entry)?;
        }
        Ok(())
    }

    #[inline]
    fn end_rows_before(&mut self, row: u64) -> Result<()> {
        while row > self.next_check {
            self.writer.end_rows(self.next_check)?;
            self.io.progress.advance(0)?;
            self.next_check += 1 << 20;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Store> {
        self.end_rows_before(self.rows)?;
        self.writer.finish()
    }
}
