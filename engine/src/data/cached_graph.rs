//! A store that has been read into memory, so that it is checked once however often it is used.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Csr, Dtype, SparseStats};
use spmill_storage::{Buffer, Progress, Store, Unit};

use super::graph::Graph;
use crate::Result;

/// The values that are read between two looks at whether to go on.
const BATCH: usize = 1 << 20;

pub struct CachedGraph {
    stats: SparseStats,
    offsets: Buffer,
    columns: Buffer,
    weights: Buffer,
}

impl CachedGraph {
    /// The memory that a graph takes, with any weights as `real`.
    pub fn bytes(stats: &SparseStats, real: Dtype) -> u64 {
        8 * (stats.rows + 1) + stats.nnz * (4 + stats.weights.map_or(0, |_| real.size() as u64))
    }

    pub fn read(store: &Store, real: Dtype, progress: &dyn Progress) -> Result<Self> {
        let stats = SparseStats { weights: store.stats().weights.map(|_| real), ..*store.stats() };
        let (nnz, weight_bytes) = (stats.nnz as usize, stats.weights.map_or(0, Dtype::size));
        progress.begin("bringing the graph into memory", stats.nnz, Unit::Entries);
        let mut offsets = Buffer::new(8 * (stats.rows as usize + 1))?;
        let (mut columns, mut weights) = (Buffer::new(4 * nnz)?, Buffer::new(weight_bytes * nnz)?);
        let arrays = (cast_slice_mut(&mut offsets), cast_slice_mut(&mut columns), &mut weights[..]);
        read_whole(store, arrays, real, progress)?;
        Ok(Self { stats, offsets, columns, weights })
    }

    pub fn graph(&self) -> Graph<'_> {
        let (offsets, columns) = (cast_slice(&self.offsets), cast_slice(&self.columns));
        Graph::Borrowed(Csr::of_store(self.stats, offsets, columns, &self.weights))
    }
}

/// Fills arrays that have room for all of a store, with any weights as `real`, and counts entries as
/// progress.
pub fn read_whole(
    store: &Store,
    (offsets, columns, weights): (&mut [u64], &mut [u32], &mut [u8]),
    real: Dtype,
    progress: &dyn Progress,
) -> Result<()> {
    let (stats, mut reader) = (store.stats(), store.reader());
    // Each batch starts with the last offset of the one before, so that every row is checked.
    for first in (0..stats.rows.max(1) as usize).step_by(BATCH) {
        let end = offsets.len().min(first + BATCH + 1);
        reader.offsets(first as u64, &mut offsets[first..end])?;
        progress.advance(0)?;
    }
    let weight_bytes = stats.weights.map_or(0, |_| real.size());
    for (first, columns) in (0..).step_by(BATCH).zip(columns.chunks_mut(BATCH)) {
        let weights = &mut weights[first * weight_bytes..][..columns.len() * weight_bytes];
        reader.entries(first as u64, columns, weights, real)?;
        progress.advance(columns.len() as u64)?;
    }
    Ok(())
}
