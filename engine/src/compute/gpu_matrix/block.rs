//! Some whole rows of a sparse matrix, as they lie in one buffer on a GPU.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cuda;
use spmill_matrix::{Dtype, SparseStats, footprint::ALIGN, try_first_where};

use crate::{
    Error, Result, compute::long_rows::LongRows, data::graph::GraphReader, exec::slot::Part,
};

/// What a row counts for in a block's size: its offset and order, and what the host holds of it meanwhile.
const ROW_BYTES: u64 = 20;

/// Where a block's arrays are in its buffer.
pub struct RowBlock {
    pub rows: Range<u64>,
    pub entries: Range<u64>,
    pub offsets: Part,
    pub order: Part,
    /// The starts, the ends and the targets of the long rows' runs.
    pub runs: [Part; 3],
    pub columns: Part,
    pub weights: Part,
}

/// A block whose entries are still to be read.
pub struct BlockCut {
    pub block: RowBlock,
    offsets: Vec<u32>,
    runs: LongRows,
    real: Dtype,
}

impl RowBlock {
    /// The bytes of its buffer.
    pub fn size(&self) -> usize {
        self.weights.end
    }

    pub fn run_count(&self) -> usize {
        self.runs[0].len() / size_of::<u32>()
    }
}

impl BlockCut {
    /// Takes rows from `first` on, until they have about `bytes`. A row is never cut.
    pub fn new(
        (stats, reader): (&SparseStats, &mut GraphReader<'_>),
        real: Dtype,
        first: u64,
        bytes: u64,
    ) -> Result<Self> {
        let weight_bytes = stats.weights.map_or(0, |_| real.size());
        let mut bytes_before = |row: u64| {
            reader.offset(row).map(|offset| row * ROW_BYTES + offset * (4 + weight_bytes as u64))
        };
        let goal = bytes_before(first)? + bytes;
        let end = try_first_where(first + 1..stats.rows, |row| {
            bytes_before(row + 1).map(|at| at > goal)
        })?;

        let mut wide = vec![0; (end - first) as usize + 1];
        reader.offsets(first, &mut wide)?;
        let entries = wide[0]..wide[wide.len() - 1];
        let count = (entries.end - entries.start) as usize;
        if count > i32::MAX as usize {
            return Err(Error::job(format!(
                "row {first} is too long for an operand on a GPU; move that to the host"
            )));
        }
        let offsets = Vec::from_iter(wide.iter().map(|offset| (offset - entries.start) as u32));
        let runs = LongRows::of(&offsets);

        let mut used = 0usize;
        let mut part = |len: usize| {
            let start = used.next_multiple_of(ALIGN);
            used = start + len;
            start..used
        };
        let block = RowBlock {
            rows: first..end,
            entries,
            offsets: part(4 * offsets.len()),
            order: part(2 * (offsets.len() - 1)),
            runs: [(); 3].map(|()| part(4 * runs.targets.len())),
            columns: part(4 * count),
            weights: part(weight_bytes * count),
        };
        Ok(Self { block, offsets, runs, real })
    }

    /// Writes the block's arrays.
    pub fn fill(&self, reader: &mut GraphReader<'_>, room: &mut [u8]) -> Result<()> {
        let RowBlock { entries, offsets, order, runs, columns, weights, .. } = &self.block;
        cast_slice_mut(&mut room[offsets.clone()]).copy_from_slice(&self.offsets);
        cuda::order_rows(&self.offsets, cast_slice_mut(&mut room[order.clone()]));
        let LongRows { starts, ends, targets } = &self.runs;
        for (part, values) in runs.iter().zip([starts, ends, targets]) {
            room[part.clone()].copy_from_slice(cast_slice(values));
        }
        let (front, weights) = room.split_at_mut(weights.start);
        Ok(reader.entries(
            entries.start,
            cast_slice_mut(&mut front[columns.clone()]),
            weights,
            self.real,
        )?)
    }
}
