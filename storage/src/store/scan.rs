//! A whole store, from first entry to last.

use spmill_matrix::{Census, Dtype};

use super::{
    Store,
    layout::{BLOCK_ENTRIES, BLOCK_OFFSETS, HEADER, Stream},
};
use crate::{Progress, Result, Unit};

impl Store {
    /// Checks every byte, the order within each row, and the statistics.
    pub fn verify(&self, progress: &dyn Progress) -> Result<()> {
        let stats = self.stats();
        progress.begin("verifying", stats.nnz, Unit::Entries);
        let mut census = Census::default();
        let (mut degree, mut last) = (0, 0);
        self.scan(progress, |piece| {
            for (&column, &weight) in piece.columns.iter().zip(piece.weights) {
                if column < last {
                    return Err(self.damaged(format_args!("row {} is out of order", piece.row)));
                }
                census.entry(piece.row, column, weight);
                last = column;
            }
            degree += piece.columns.len() as u64;
            if piece.ends_row {
                census.row(degree);
                (degree, last) = (0, 0);
            }
            Ok(())
        })?;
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

    /// Shows `visit` every row in order, empty ones too, and counts the entries as progress.
    pub(crate) fn scan(
        &self,
        progress: &dyn Progress,
        mut visit: impl FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        let (stats, mut reader) = (self.stats(), self.reader());
        let mut offsets = vec![0; BLOCK_OFFSETS + 1];
        let (mut columns, mut weights) = (vec![0; BLOCK_ENTRIES], vec![1.0; BLOCK_ENTRIES]);
        let mut held = 0..0;
        // A matrix without rows still has its one offset.
        for first in (0..stats.rows.max(1)).step_by(BLOCK_OFFSETS) {
            let offsets = &mut offsets[..=(stats.rows - first).min(BLOCK_OFFSETS as u64) as usize];
            reader.offsets(first, offsets)?;
            progress.advance(0)?;
            for (row, ends) in (first..).zip(offsets.windows(2)) {
                let (mut next, end) = (ends[0], ends[1]);
                loop {
                    if next == held.end && next < end {
                        let len = (stats.nnz - next).min(BLOCK_ENTRIES as u64) as usize;
                        let room = &mut weights[..stats.weights.map_or(0, |_| len)];
                        let room = bytemuck::cast_slice_mut(room);
                        reader.entries(next, &mut columns[..len], room, Dtype::F64)?;
                        progress.advance(len as u64)?;
                        held = next..next + len as u64;
                    }
                    let stop = end.min(held.end);
                    let part = (next - held.start) as usize..(stop - held.start) as usize;
                    let (columns, weights) = (&columns[part.clone()], &weights[part]);
                    visit(Piece { row: row as u32, columns, weights, ends_row: stop == end })?;
                    next = stop;
                    if next == end {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// A row, or as much of it as lies in one block.
pub(crate) struct Piece<'a> {
    pub row: u32,
    pub columns: &'a [u32],
    /// Ones, if the store is unweighted.
    pub weights: &'a [f64],
    pub ends_row: bool,
}
