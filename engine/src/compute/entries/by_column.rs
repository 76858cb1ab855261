//! A vector that is read at the column of each entry, whatever its length.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Block, Real};
use spmill_storage::{Buffer, File, Unit, dense::Dense};

use super::BATCH;
use crate::{Result, compute::fetch::fetch, data::graph::Graph, exec::host::ExecContext};

pub enum ByColumn {
    /// The whole vector, in memory.
    Held(Buffer),
    /// A file with the vector's value for each entry, in the entries' order.
    Gathered(File),
}

impl ByColumn {
    pub fn held<R: Real>(vector: &Dense<'_>, exec: &ExecContext<'_>) -> Result<Self> {
        let len = vector.shape().rows() as usize;
        let mut values = Buffer::new(len * size_of::<R>())?;
        fetch(exec.cpu.isa, vector, [0, 0], Block::packed(&mut values[..], R::DTYPE, [len, 1]))?;
        Ok(Self::Held(values))
    }

    /// Holds the vector a block at a time. Each pass over the graph's columns fills in the entries that
    /// point into the block.
    pub fn gathered<R: Real>(
        vector: &Dense<'_>,
        graph: &Graph<'_>,
        block_bytes: u64,
        exec: &ExecContext<'_>,
    ) -> Result<Self> {
        let (len, nnz, size) = (vector.shape().rows(), graph.stats().nnz, size_of::<R>() as u64);
        let (io, at_once) = (exec.io, (block_bytes / size).min(len).max(1));
        let (mut memory, mut reader) = (Buffer::new((at_once * size) as usize)?, graph.reader());
        let (mut columns, mut values) = (vec![0; BATCH], vec![R::ZERO; BATCH]);
        let file = io.scratch_file()?;
        io.progress.begin("gathering a vector", nnz * len.div_ceil(at_once), Unit::Entries);
        for places in crate::ranges(0..len, at_once) {
            let shape = [(places.end - places.start) as usize, 1];
            let mut block = Block::packed(&mut memory[..], R::DTYPE, shape);
            fetch(exec.cpu.isa, vector, [places.start, 0], block.view_mut())?;
            let block = block.view().values::<R>();
            for entries in crate::ranges(0..nnz, BATCH as u64) {
                let count = (entries.end - entries.start) as usize;
                let (columns, values) = (&mut columns[..count], &mut values[..count]);
                reader.entries(entries.start, columns, &mut [], R::DTYPE)?;
                if places.start > 0 {
                    file.read_at(entries.start * size, cast_slice_mut(values))?;
                }
                for (value, &column) in values.iter_mut().zip(&*columns) {
                    let index = u64::from(column).wrapping_sub(places.start) as usize;
                    *value = block.get(index).copied().unwrap_or(*value);
                }
                file.write_at(entries.start * size, cast_slice(values))?;
                io.progress.advance(count as u64)?;
            }
        }
        Ok(Self::Gathered(file))
    }

    /// Reads the values of the entries from number `first` on, which have these `columns`.
    pub(super) fn read<R: Real>(&self, first: u64, columns: &[u32], into: &mut [R]) -> Result<()> {
        match self {
            Self::Held(vector) => {
                let vector: &[R] = cast_slice(vector);
                super::fill_from(into, columns, |column| vector[column as usize]);
            }
            Self::Gathered(file) => {
                file.read_at(first * size_of::<R>() as u64, cast_slice_mut(into))?;
            }
        }
        Ok(())
    }
}
