//! A whole store, from first entry to last.

use spmill_matrix::{Census, Dtype};

use super::{
    Store, StoreReader,
    layout::{HEADER, Stream},
};
use crate::{
    Error, Progress, Result, Unit,
    entries::{Batches, Compressed, Expanded},
};

impl Store {
    /// Checks every byte, the order within each row, and the statistics.
    pub fn verify(&self, progress: &dyn Progress) -> Result<()> {
        let stats = self.stats();
        progress.begin("verifying", stats.nnz, Unit::Entries);
        let mut census = Census::default();
        let (mut last, mut row, mut degree) = (0, 0, 0);
        let mut batches = self.scan(true, progress);
        while let Some(batch) = batches.next()? {
            for entry in batch {
                if entry.key() < last {
                    return Err(self.damaged(format_args!("row {} is out of order", entry.row)));
                }
                (row..entry.row).for_each(|_| census.row(std::mem::take(&mut degree)));
                census.entry(entry.row, entry.column, entry.weight);
                (last, row, degree) = (entry.key(), entry.row, degree + 1);
            }
        }
        (row.into()..stats.rows).for_each(|_| census.row(std::mem::take(&mut degree)));
        if census.stats(stats.columns, stats.weights) != *stats {
            return Err(self.damaged("the statistics in its index are not those of its entries"));
        }

        let mut reader = self.reader();
        let stored = Stream::ALL.into_iter().map(|stream| reader.stored_bytes(stream));
        if HEADER + stored.sum::<Result<u64>>()? != self.0.index_at {
            return Err(self.damaged("it has bytes that belong to no block"));
        }
        Ok(())
    }

    /// Every entry in order, with its weight if `weighted`. Entries count as progress.
    pub(crate) fn scan<'a>(
        &'a self,
        weighted: bool,
        progress: &'a dyn Progress,
    ) -> impl Batches + 'a {
        self.scan_from(0, weighted, progress)
    }

    /// The same, after so many `entries`.
    pub(crate) fn scan_from<'a>(
        &'a self,
        entries: u64,
        weighted: bool,
        progress: &'a dyn Progress,
    ) -> impl Batches + 'a {
        let weighted = weighted && self.stats().weights.is_some();
        let scan = Scan { store: self, reader: self.reader(), weighted, offsets: 0, entries };
        Expanded::new(scan, [self.stats().rows, self.stats().nnz], entries, progress)
    }
}

/// A reader, and how much of each stream it has read.
struct Scan<'a> {
    store: &'a Store,
    reader: StoreReader,
    weighted: bool,
    offsets: u64,
    entries: u64,
}

impl Compressed for Scan<'_> {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()> {
        self.reader.offsets(self.offsets, into)?;
        self.offsets += into.len() as u64;
        Ok(())
    }

    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()> {
        let weights = if self.weighted { bytemuck::cast_slice_mut(weights) } else { &mut [][..] };
        self.reader.entries(self.entries, columns, weights, Dtype::F64)?;
        self.entries += columns.len() as u64;
        Ok(())
    }

    fn broken(&self, problem: String) -> Error {
        self.store.damaged(problem)
    }
}
