//! The stable external sort that import, transposition and tiling use.
//!
//! Records fill one half of the memory and are radix-sorted into the other. If they all fit, no
//! file is touched. Otherwise each full half becomes a run in a scratch file, which is written
//! while the next run fills. Runs are only partitioned by their keys' leading bits, for as long as
//! that gives even buckets. If it does not, they are sorted and then merged.

mod distribute;
mod merge;
mod partitioned;
mod radix;
mod resumable;

use std::{fmt, marker::PhantomData, mem};

use bytemuck::{cast_slice, cast_slice_mut};

pub use self::distribute::{Distributor, Messages};
pub(crate) use self::resumable::ResumableSorter;
use self::{
    merge::SortedRuns,
    partitioned::PartitionedRuns,
    radix::{Buckets, Side},
};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    io::{Buffer, File, Result, WorkerPool, worker_pool::Started},
};

/// Smaller runs than this would have too few buckets, so they are sorted instead of partitioned.
const MIN_PARTITIONED_BYTES: usize = 6 << 20;

/// The memory divided by this is reserved for the bucket offsets of partitioned runs.
const TABLE_DIVISOR: u64 = 128;

/// The memory that a thread needs outside the buffer, for its stack, counts and cursors.
const THREAD_BYTES: u64 = 192 << 10;

/// The least initial capacity of the buffer, in records.
const FIRST_CAPACITY: usize = 16 << 10;

/// A fixed-size value that can be sorted.
pub trait Record: bytemuck::Pod + Send + Sync {
    /// The sort key. Bits that are the same in all records add nothing to the cost of sorting.
    fn key(&self) -> u64;
}

/// Fills `into` from a file of records, starting with record number `first`.
fn read_records<R: Record>(file: &File, first: u64, into: &mut [R]) -> Result<()> {
    file.read_at(first * size_of::<R>() as u64, cast_slice_mut(into))
}

/// Sorts any number of records in a fixed amount of memory. Equal keys keep their order.
pub struct Sorter<'a, R> {
    io: IoContext<'a>,
    /// The scope for the runs. Only a [`ResumableSorter`] enables it.
    checkpoint: CheckpointScope,
    pool: WorkerPool,
    buffer: Buffer,
    /// The second half of the memory. It is absent before it is first needed, and while it is being
    /// written.
    spare: Option<Buffer>,
    writing: Option<Started<Result<Buffer>>>,
    /// The buffer's largest allowed capacity, its current `capacity`, and the records `held` in it.
    max_capacity: usize,
    capacity: usize,
    held: usize,
    /// The number of records that have been written to scratch.
    spilled: u64,
    scratch: Option<Spilled>,
    record: PhantomData<R>,
}

enum Spilled {
    Partitioned(PartitionedRuns),
    Sorted(SortedRuns),
}

impl<'a, R: Record> Sorter<'a, R> {
    /// Creates a sorter that stays within `io.memory`, which may be as little as 2 MiB, and
    /// allocates only what it needs. It reports no progress, but stops if the work is cancelled.
    pub fn new(io: IoContext<'a>) -> Result<Self> {
        let pool = WorkerPool::new(io.threads.min((io.memory.0 / 8 / THREAD_BYTES) as usize));
        let others = pool.threads() as u64 * THREAD_BYTES + io.memory.0 / TABLE_DIVISOR;
        let room = io.memory.0.saturating_sub(others);
        Ok(Self {
            io,
            checkpoint: CheckpointScope::NONE,
            pool,
            buffer: Buffer::new(0)?,
            spare: None,
            writing: None,
            max_capacity: (room / 2 / size_of::<R>() as u64).clamp(16, u32::MAX.into()) as usize,
            capacity: 0,
            held: 0,
            spilled: 0,
            scratch: None,
            record: PhantomData,
        })
    }

    /// The number of records that wait to be drained.
    pub fn count(&self) -> u64 {
        self.spilled + self.held as u64
    }

    /// Adds a record.
    #[inline]
    pub fn push(&mut self, record: R) -> Result<()> {
        if self.held == self.capacity {
            self.make_room()?;
        }
        self.put(&[record]);
        Ok(())
    }

    /// Adds records.
    pub fn extend(&mut self, mut records: &[R]) -> Result<()> {
        while let Some(fitting) = records.split_off(..self.capacity - self.held) {
            self.put(fitting);
            if records.is_empty() {
                break;
            }
            self.make_room()?;
        }
        self.put(records);
        Ok(())
    }

    /// Passes all the records to `sink` in order, in batches that are never empty. The sorter is
    /// then empty, and can be used again.
    pub fn drain(&mut self, sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        self.drain_from(0, sink)
    }

    /// As [`drain`](Self::drain), but skips the keys below `least`, mostly without reading them.
    fn drain_from(&mut self, least: u64, mut sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        let mut sink = |batch: &[R]| match batch.last() {
            Some(last) if last.key() >= least => {
                sink(&batch[batch.partition_point(|record| record.key() < least)..])
            }
            _ => Ok(()),
        };
        self.spill_rest()?;
        let mut spare = self.take_spare()?;
        let held = mem::take(&mut self.held);
        let memory: [&mut [R]; 2] = [&mut self.buffer, &mut spare].map(|half| cast_slice_mut(half));
        let (io, pool) = (&self.io, &self.pool);
        self.spilled = 0;
        match self.scratch.take() {
            Some(Spilled::Partitioned(parts)) => parts.drain(least, memory, io, pool, &mut sink)?,
            Some(Spilled::Sorted(runs)) => runs.merge(least, memory, io, pool, &mut sink)?,
            None => {
                let [records, spare] = memory.map(|half| &mut half[..held]);
                radix::stream(records, spare, pool, io.progress, &mut sink)?;
            }
        }
        self.spare = Some(spare);
        Ok(())
    }

    #[inline]
    fn put(&mut self, records: &[R]) {
        let bytes: &[u8] = cast_slice(records);
        self.buffer[self.held * size_of::<R>()..][..bytes.len()].copy_from_slice(bytes);
        self.held += records.len();
    }

    /// Takes the second half of the memory, after waiting for any run in it to be written.
    fn take_spare(&mut self) -> Result<Buffer> {
        match self.writing.take() {
            Some(writing) => writing.wait(),
            None => self.spare.take().map_or_else(|| Buffer::new(self.buffer.len()), Ok),
        }
    }

    /// Grows the buffer, or spills it if it has its full size. It grows eightfold, so that the old
    /// buffer fits the budget beside the touched part of the new one.
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        let sizes = std::iter::successors(Some(self.max_capacity), |size| {
            Some(size / 8).filter(|&size| size >= FIRST_CAPACITY)
        });
        let Some(capacity) = sizes.take_while(|&size| size > self.capacity).last() else {
            self.spill()?;
            return self.rebalance();
        };
        self.spare = None;
        let mut buffer = Buffer::new(capacity * size_of::<R>())?;
        let held = self.held * size_of::<R>();
        buffer[..held].copy_from_slice(&self.buffer[..held]);
        (self.buffer, self.capacity) = (buffer, capacity);
        Ok(())
    }

    /// Spills the buffered records as a last run, unless the whole sort fits in memory.
    fn spill_rest(&mut self) -> Result<()> {
        if self.scratch.is_some() && self.held > 0 { self.spill() } else { Ok(()) }
    }

    /// Partitions or sorts the buffered records as a run, and starts to write it.
    fn spill(&mut self) -> Result<()> {
        let mut spare = self.take_spare()?;
        let held = mem::take(&mut self.held);
        let scratch = self.scratch.take().map_or_else(|| self.first_scratch(held), Ok)?;
        let (io, pool) = (&self.io, &self.pool);
        let [records, room]: [&mut [R]; 2] =
            [&mut self.buffer, &mut spare].map(|half| &mut cast_slice_mut(half)[..held]);
        let file = match self.scratch.insert(scratch) {
            Spilled::Partitioned(parts) => {
                io.progress.advance(0)?;
                parts.add(&parts.buckets.partition(records, room, pool));
                parts.file.clone()
            }
            Spilled::Sorted(runs) => {
                if radix::sort(records, room, pool, io.progress)? == Side::Same {
                    mem::swap(&mut self.buffer, &mut spare);
                }
                runs.add(held);
                runs.file.clone()
            }
        };
        let at = self.spilled * size_of::<R>() as u64;
        let len = held * size_of::<R>();
        self.writing = Some(pool.start(move || file.write_at(at, &spare[..len]).map(|()| spare)));
        self.spilled += held as u64;
        Ok(())
    }

    /// Chooses the form of the runs, and any buckets, from the first run. If that is already
    /// sorted, later runs probably have larger keys, which its buckets would not divide.
    fn first_scratch(&self, run: usize) -> Result<Spilled> {
        let (records, run): (&[R], _) = (&cast_slice(&self.buffer)[..run], run as u64);
        if size_of_val(records) < MIN_PARTITIONED_BYTES || records.is_sorted_by_key(R::key) {
            return SortedRuns::new(&self.checkpoint, &self.io, run).map(Spilled::Sorted);
        }
        let file = self.checkpoint.child(PartitionedRuns::NAME).file(self.io)?;
        Ok(Spilled::Partitioned(PartitionedRuns::new(
            file,
            run,
            Buckets::over(records, &self.pool),
        )))
    }

    /// The most partitioned runs whose bucket offsets fit their share of the memory.
    fn max_partitioned_runs(&self, buckets: Buckets) -> usize {
        (self.io.memory.0 / TABLE_DIVISOR) as usize / 4 / (buckets.count() + 16)
    }

    /// Converts partitioned runs to sorted ones if the buckets are badly unbalanced, or the runs
    /// have become too many.
    fn rebalance(&mut self) -> Result<()> {
        let Some(Spilled::Partitioned(parts)) = &self.scratch else { return Ok(()) };
        let most_runs =
            merge::fan_in(2 * self.buffer.len()).min(self.max_partitioned_runs(parts.buckets));
        if !parts.is_unbalanced() && parts.runs() < most_runs {
            return Ok(());
        }
        self.rewrite(|scratch, memory, checkpoint, io, pool| {
            let Spilled::Partitioned(parts) = scratch else { return Ok(None) };
            let runs = SortedRuns::new(checkpoint, io, parts.run)?;
            parts.sorted(0..parts.buckets.count(), runs, memory, io, pool).map(Some)
        })
        .map(drop)
    }

    /// Makes one merge pass if there are too many runs to merge at once. Returns whether it did.
    fn merge_pass(&mut self) -> Result<bool> {
        self.rewrite(|scratch, memory, checkpoint, io, pool| match scratch {
            Spilled::Sorted(runs) => runs.merge_pass(checkpoint, memory, io, pool),
            Spilled::Partitioned(_) => Ok(None),
        })
    }

    /// Replaces the spilled runs with those that `make` returns, if it returns any. The buffer must
    /// be empty, because `make` is given all the memory.
    fn rewrite(
        &mut self,
        make: impl FnOnce(
            &Spilled,
            [&mut [R]; 2],
            &CheckpointScope,
            &IoContext<'_>,
            &WorkerPool,
        ) -> Result<Option<SortedRuns>>,
    ) -> Result<bool> {
        let Some(scratch) = self.scratch.take() else { return Ok(false) };
        let mut spare = self.take_spare()?;
        let memory = [&mut self.buffer, &mut spare].map(|half| cast_slice_mut(half));
        let made = make(&scratch, memory, &self.checkpoint, &self.io, &self.pool)?;
        let is_made = made.is_some();
        self.scratch = Some(made.map_or(scratch, Spilled::Sorted));
        self.spare = Some(spare);
        Ok(is_made)
    }
}

impl<R: Record> fmt::Debug for Sorter<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorter").field("count", &self.count()).finish_non_exhaustive()
    }
}
