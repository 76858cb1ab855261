//! Takes a gradient on runs that have been [distributed](super::distributed), and puts its values in place.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spmill_matrix::{Block, Bytes, Real, Split};
use spmill_planner::schedule::Distribution;
use spmill_storage::{Buffer, Distributor, IoContext, Messages, Unit, dense::Dense};

use super::distributed::{Attach, BlockStarts, Delivery, Runs};
use crate::{Result, compute::copy::write_rows, data::graph::Graph, exec::host::ExecContext};

/// Takes the values of a run's entries, from the entry that is given on.
pub type Emit<'a, T> = dyn FnMut(u64, &[T]) -> Result<()> + 'a;

/// A gradient that is taken by distributing A, a chunk of its rows at a time.
pub struct DistributedGradient<'a> {
    pub exec: &'a ExecContext<'a>,
    pub schedule: &'a Distribution,
    pub a: &'a Graph<'a>,
}

impl<'a> DistributedGradient<'a> {
    /// Makes a vector with a value for each entry of A. `make` emits those of a block's runs.
    pub fn fill_entries<T: Real>(
        &self,
        (blocks, attach): (BlockStarts, &mut Attach<'_>),
        to: &Dense<'_>,
        mut make: impl FnMut(Range<u64>, &mut Runs<'_, '_>, &mut Emit<'_, T>) -> Result<()>,
    ) -> Result<()> {
        // An earlier run may have swept, and left values that are not final.
        to.forget()?;
        let (delivery, Distribution { block, queue_bytes, .. }) =
            (self.begin(blocks, false), *self.schedule);
        let io = IoContext { memory: Bytes(queue_bytes[1]), ..self.exec.io };
        // The values come back in stretches that fit where the blocks were, or where the queues were.
        let stretch = block.bytes.max(queue_bytes[1]) / size_of::<T>() as u64;
        for rows in self.row_chunks() {
            let rows = rows?;
            let entries = self.a.entries_of(&rows)?;
            let stretches = (entries.end - entries.start).div_ceil(stretch);
            let mut values = Distributor::new(stretches as u32, io)?;
            let mut emit = |first: u64, made: &[T]| {
                for (place, value) in (first - entries.start..).zip(made) {
                    let message = [place % stretch, value.widen().to_bits()];
                    values.push((place / stretch) as u32, &message)?;
                }
                Ok(())
            };
            delivery.deliver::<T>(rows, attach, |block, runs| match runs.is_empty() {
                true => Ok(()),
                false => make(block, runs, &mut emit),
            })?;
            values.drain(io.memory, &mut |index, values| {
                let first = entries.start + u64::from(index) * stretch;
                self.write_values::<T>(values, first..entries.end.min(first + stretch), to)
            })?;
        }
        Ok(())
    }

    fn write_values<T: Real>(
        &self,
        values: &mut Messages<'_>,
        entries: Range<u64>,
        to: &Dense<'_>,
    ) -> Result<()> {
        let len = (entries.end - entries.start) as usize;
        let mut memory = Buffer::new(len * size_of::<T>())?;
        let placed: &mut [T] = cast_slice_mut(&mut memory);
        while let Some(&[place, bits]) = values.take()? {
            placed[place as usize] = T::round_from(f64::from_bits(bits));
        }
        let column = Block::packed(&memory[..], T::DTYPE, [len, 1]);
        write_rows(self.exec.cpu.isa, column, to, [entries.start, 0])
    }

    /// Makes a result whose values are sums. A block has those in the rows `of_block` of `to`, and `add`
    /// adds its runs' terms to them.
    pub fn fill_sums<T: Real>(
        &self,
        (blocks, attach): (BlockStarts, &mut Attach<'_>),
        to: &Dense<'_>,
        of_block: impl Fn(&Range<u64>) -> Result<Range<u64>>,
        mut add: impl FnMut(Range<u64>, &mut Runs<'_, '_>, &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let (delivery, chunks) = (self.begin(blocks, true), self.schedule.counts[0]);
        // The sums wait here between chunks, because `to` may round them.
        let waiting = self.exec.scratch(to.shape().clone(), T::DTYPE)?;
        for (chunk, rows) in (0..).zip(self.row_chunks()) {
            delivery.deliver::<T>(rows?, attach, |block, runs| {
                let own = of_block(&block)?;
                let shape = [own.end - own.start, to.shape().columns()].map(|len| len as usize);
                let mut memory = Buffer::new(shape[0] * shape[1] * size_of::<T>())?;
                if chunk > 0 {
                    let mut sums = Block::packed(&mut memory[..], T::DTYPE, shape);
                    waiting.read([own.start, 0], &mut sums)?;
                }
                add(block, runs, cast_slice_mut(&mut memory))?;
                let sums = Block::packed(&memory[..], T::DTYPE, shape);
                let next = if chunk + 1 == chunks { to } else { &waiting };
                write_rows(self.exec.cpu.isa, sums, next, [own.start, 0])
            })?;
        }
        Ok(())
    }

    fn begin(&self, blocks: BlockStarts, with_weights: bool) -> Delivery<'a> {
        let (io, queue_bytes) = (self.exec.io, self.schedule.queue_bytes);
        io.progress.begin("taking the gradient", self.a.stats().rows, Unit::Rows);
        Delivery { a: self.a, blocks, with_weights, queue_bytes, io }
    }

    /// Cuts the rows of A into the schedule's chunks, of equal work.
    fn row_chunks(&self) -> impl Iterator<Item = Result<Range<u64>>> {
        let work = self.a.stats().rows + self.a.stats().nnz;
        Split::even(work, self.schedule.counts[0]).iter().map(|work| self.a.rows_with(work))
    }
}
