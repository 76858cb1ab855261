//! The check of a whole store, which reads every byte of it.

use spmill_matrix::StatsBuilder;

use super::{
    Store,
    layout::{HEADER, Stream},
};
use crate::{
    entries::EntryStream,
    io::{Progress, Result, Unit},
};

impl Store {
    /// Checks every byte, the order within each row, and the statistics.
    pub fn verify(&self, progress: &dyn Progress) -> Result<()> {
        let stats = self.stats();
        progress.begin("verifying", stats.nnz, Unit::Entries);
        let mut builder = StatsBuilder::default();
        let (mut last, mut row, mut degree) = (0, 0, 0);
        let mut batches = self.scan(true, progress);
        while let Some(batch) = batches.next()? {
            for entry in batch {
                if entry.key() < last {
                    return Err(self.damaged(format_args!("row {} is out of order", entry.row)));
                }
                (row..entry.row).for_each(|_| builder.row(std::mem::take(&mut degree)));
                builder.entry(entry.row, entry.column, entry.weight);
                (last, row, degree) = (entry.key(), entry.row, degree + 1);
            }
        }
        (row.into()..stats.rows).for_each(|_| builder.row(std::mem::take(&mut degree)));
        if builder.stats(stats.columns, stats.weights) != *stats {
            return Err(self.damaged("the statistics in its index are not those of its entries"));
        }

        let mut reader = self.reader();
        let stored = Stream::ALL.into_iter().map(|stream| reader.stored_bytes(stream));
        if HEADER + stored.sum::<Result<u64>>()? != self.0.index_at {
            return Err(self.damaged("it has bytes that belong to no block"));
        }
        self.verify_ids()
    }
}
