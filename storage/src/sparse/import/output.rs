//! The store that an import writes.

use serde::de::DeserializeOwned;

use super::{Import, Tally};
use crate::{File, IoContext, Result, Store, StoreWriter, entries::Entry};
use spmill_matrix::Codec;

/// A writer that can be cancelled among empty rows, of which one stray id makes billions.
pub(super) struct Output<'a> {
    pub writer: StoreWriter,
    io: IoContext<'a>,
    rows: u64,
    /// Rows up to this one can be reached without looking up.
    horizon: u64,
}

impl<'a> Output<'a> {
    /// As [`StoreWriter::resume`], for entries that have this `tally`.
    pub fn resume<T: DeserializeOwned>(
        &Import { recipe, io, .. }: &Import<'a>,
        tally: Tally,
        to: File,
        codec: Codec,
    ) -> Result<(Self, Option<T>)> {
        let shape = recipe.shape.unwrap_or([tally.nodes; 2]);
        let weights = recipe.weights.settle(tally.fit_f32);
        let (mut writer, position) = StoreWriter::resume(to, shape, weights, codec, io)?;
        writer.mirrored = recipe.mirror;
        Ok((Self { writer, io, rows: shape[0], horizon: 0 }, position))
    }

    pub fn extend<T: Copy>(
        &mut self,
        mut entries: &[T],
        entry: impl Fn(T) -> Entry + Copy,
    ) -> Result<()> {
        while let Some(&first) = entries.first() {
            self.approach(entry(first).row.into())?;
            let near = entries.partition_point(|&each| u64::from(entry(each).row) <= self.horizon);
            self.writer.extend(entries.split_off(..near).expect("they are there"), entry)?;
        }
        Ok(())
    }

    #[inline]
    fn approach(&mut self, row: u64) -> Result<()> {
        while row > self.horizon {
            self.writer.end_rows(self.horizon)?;
            self.io.progress.advance(0)?;
            self.horizon += 1 << 20;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Store> {
        self.approach(self.rows)?;
        self.writer.finish()
    }
}
