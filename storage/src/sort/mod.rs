//! The one stable external sort, behind import, transposition and tiling.
//!
//! Records fill one half of the memory and are radix-sorted into the other. If they all fit, no
//! file is touched. If not, each half-full becomes a run in a scratch file, which is written while
//! the next one fills. Runs are only parted by their keys' leading bits, for as long as that cuts
//! them well; otherwise they are sorted, and then merged.

mod kept;
mod merge;
mod parts;
mod radix;

use std::{fmt, marker::PhantomData, mem};

use bytemuck::{cast_slice, cast_slice_mut};

pub(crate) use self::kept::KeptSorter;
use self::{
    merge::Runs,
    parts::Parts,
    radix::{Buckets, Side},
};
use crate::{
    Buffer, IoContext, Result,
    checkpoint::CheckpointScope,
    worker_pool::{Started, WorkerPool},
};

/// Smaller runs than this make too few buckets, and are sorted.
const LEAST_PARTED_BYTES: usize = 6 << 20;

/// The share of the memory that is kept for the tables of parted runs.
const TABLE_SHARE: u64 = 128;

/// What a thread keeps outside the buffer: its stack, counts and cursors.
const THREAD_BYTES: u64 = 192 << 10;

/// The fewest records that a buffer starts with room for.
const FIRST_CAPACITY: usize = 16 << 10;

/// Something to sort.
pub trait Record: bytemuck::Pod + Send + Sync {
    /// What it is ordered by. Bits that are the same in all records cost nothing.
    fn key(&self) -> u64;
}

/// Sorts any number of records in a fixed amount of memory. Equal keys keep their order.
pub struct Sorter<'a, R> {
    io: IoContext<'a>,
    /// Where its runs go. Only a [`KeptSorter`] keeps them.
    checkpoint: CheckpointScope,
    pool: WorkerPool,
    buffer: Buffer,
    /// As large as `buffer`, once it has been needed, unless it is being written.
    spare: Option<Buffer>,
    writing: Option<Started<Result<Buffer>>>,
    /// The records that the buffer may come to hold, that it holds, and that are there now.
    most: usize,
    capacity: usize,
    held: usize,
    /// The records in scratch, and how they lie.
    spilled: u64,
    scratch: Option<Scratch>,
    record: PhantomData<R>,
}

enum Scratch {
    Parted(Parts),
    Sorted(Runs),
}

impl<'a, R: Record> Sorter<'a, R> {
    /// A sorter that lives in `io.memory`, which may be as little as 2 MiB, and takes only what
    /// it needs of that. It reports no progress, but stops if the work is cancelled.
    pub fn new(io: IoContext<'a>) -> Result<Self> {
        let pool = WorkerPool::new(io.threads.min((io.memory.0 / 8 / THREAD_BYTES) as usize));
        let others = pool.threads() as u64 * THREAD_BYTES + io.memory.0 / TABLE_SHARE;
        let room = io.memory.0.saturating_sub(others);
        Ok(Self {
            io,
            checkpoint: CheckpointScope::NONE,
            pool,
            buffer: Buffer::new(0)?,
            spare: None,
            writing: None,
            most: (room / 2 / size_of::<R>() as u64).clamp(16, u32::MAX.into()) as usize,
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

    /// Hands over everything that was added, in order, in batches that are never empty. The sorter
    /// is then empty, and can be used again.
    pub fn drain(&mut self, sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        self.drain_from(0, sink)
    }

    /// The same, without the keys below `least`. Few of those are read.
    fn drain_from(&mut self, least: u64, mut sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        let mut sink = |batch: &[R]| match batch.last() {
            Some(last) if last.key() >= least => {
                sink(&batch[batch.partition_point(|record| record.key() < least)..])
            }
            _ => Ok(()),
        };
        self.spill_rest()?;
        let (mut spare, held) = (self.take_spare()?, mem::take(&mut self.held));
        let memory: [&mut [R]; 2] = [&mut self.buffer, &mut spare].map(|half| cast_slice_mut(half));
        let (io, pool) = (&self.io, &self.pool);
        self.spilled = 0;
        match self.scratch.take() {
            Some(Scratch::Parted(parts)) => parts.drain(least, memory, io, pool, &mut sink)?,
            Some(Scratch::Sorted(runs)) => runs.merge(least, memory, io, pool, &mut sink)?,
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

    /// The other half of the memory, once the run that it held is written.
    fn take_spare(&mut self) -> Result<Buffer> {
        match self.writing.take() {
            Some(writing) => writing.wait(),
            None => self.spare.take().map_or_else(|| Buffer::new(self.buffer.len()), Ok),
        }
    }

    /// Grows the buffer eightfold, so that the old one fits beside what is touched of the new, or
    /// spills it once it has all the memory.
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        let sizes = std::iter::successors(Some(self.most), |size| {
            Some(size / 8).filter(|&size| size >= FIRST_CAPACITY)
        });
        let Some(capacity) = sizes.take_while(|&size| size > self.capacity).last() else {
            return self.spill().and_then(|()| self.review());
        };
        self.spare = None;
        let (mut buffer, held) =
            (Buffer::new(capacity * size_of::<R>())?, self.held * size_of::<R>());
        buffer[..held].copy_from_slice(&self.buffer[..held]);
        (self.buffer, self.capacity) = (buffer, capacity);
        Ok(())
    }

    /// Makes a last run of the held records, unless all the records are held.
    fn spill_rest(&mut self) -> Result<()> {
        if self.scratch.is_some() && self.held > 0 { self.spill() } else { Ok(()) }
    }

    /// Arranges the held records as a run, and starts to write it.
    fn spill(&mut self) -> Result<()> {
        let (mut spare, held) = (self.take_spare()?, mem::take(&mut self.held));
        let scratch = self.scratch.take().map_or_else(|| self.first_scratch(held), Ok)?;
        let (io, pool) = (&self.io, &self.pool);
        let [records, room]: [&mut [R]; 2] =
            [&mut self.buffer, &mut spare].map(|half| &mut cast_slice_mut(half)[..held]);
        let file = match self.scratch.insert(scratch) {
            Scratch::Parted(parts) => {
                io.progress.advance(0)?;
                parts.add(&parts.buckets.part(records, room, pool));
                parts.file.clone()
            }
            Scratch::Sorted(runs) => {
                if radix::sort(records, room, pool, io.progress)? == Side::Same {
                    mem::swap(&mut self.buffer, &mut spare);
                }
                runs.add(held);
                runs.file.clone()
            }
        };
        let (at, len) = (self.spilled * size_of::<R>() as u64, held * size_of::<R>());
        self.writing = Some(pool.start(move || file.write_at(at, &spare[..len]).map(|()| spare)));
        self.spilled += held as u64;
        Ok(())
    }

    /// The first run chooses the buckets. If it is in order, the others are likely to follow on.
    fn first_scratch(&self, run: usize) -> Result<Scratch> {
        let (records, run): (&[R], _) = (&cast_slice(&self.buffer)[..run], run as u64);
        if size_of_val(records) < LEAST_PARTED_BYTES || records.is_sorted_by_key(R::key) {
            return Runs::new(&self.checkpoint, &self.io, run).map(Scratch::Sorted);
        }
        let file = self.checkpoint.child(Parts::NAME).file(self.io)?;
        Ok(Scratch::Parted(Parts::new(file, run, Buckets::over(records, &self.pool))))
    }

    /// The most parted runs whose tables have room.
    fn most_tables(&self, buckets: Buckets) -> usize {
        (self.io.memory.0 / TABLE_SHARE) as usize / 4 / (buckets.count() + 16)
    }

    /// Turns to sorted runs where buckets cut the keys badly, or their pieces have become too many.
    fn review(&mut self) -> Result<()> {
        let Some(Scratch::Parted(parts)) = &self.scratch else { return Ok(()) };
        let most = merge::fan_in(2 * self.buffer.len()).min(self.most_tables(parts.buckets));
        if !parts.is_lopsided() && parts.runs() < most {
            return Ok(());
        }
        self.rewrite(|scratch, memory, checkpoint, io, pool| {
            let Scratch::Parted(parts) = scratch else { return Ok(None) };
            let runs = Runs::new(checkpoint, io, parts.run)?;
            parts.sorted(0..parts.buckets.count(), runs, memory, io, pool).map(Some)
        })
        .map(drop)
    }

    /// Makes one pass towards runs that can be merged at once, and says whether that was needed.
    fn lengthen(&mut self) -> Result<bool> {
        self.rewrite(|scratch, memory, checkpoint, io, pool| match scratch {
            Scratch::Sorted(runs) => runs.lengthened(checkpoint, memory, io, pool),
            Scratch::Parted(_) => Ok(None),
        })
    }

    /// Puts any runs that `make` gives in place of those in scratch. No record is held.
    fn rewrite(
        &mut self,
        make: impl FnOnce(
            &Scratch,
            [&mut [R]; 2],
            &CheckpointScope,
            &IoContext<'_>,
            &WorkerPool,
        ) -> Result<Option<Runs>>,
    ) -> Result<bool> {
        let Some(scratch) = self.scratch.take() else { return Ok(false) };
        let mut spare = self.take_spare()?;
        let memory = [&mut self.buffer, &mut spare].map(|half| cast_slice_mut(half));
        let made = make(&scratch, memory, &self.checkpoint, &self.io, &self.pool)?;
        let is_made = made.is_some();
        (self.scratch, self.spare) = (Some(made.map_or(scratch, Scratch::Sorted)), Some(spare));
        Ok(is_made)
    }
}

impl<R: Record> fmt::Debug for Sorter<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorter").field("count", &self.count()).finish_non_exhaustive()
    }
}
