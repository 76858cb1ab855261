//! Sorted runs in a scratch file, and their merge.
//!
//! There is no tournament tree, whose comparisons would run on one thread. Each round takes from
//! every run the records that nothing unread can precede, lays them side by side in run order, and
//! gives them to the radix sort. That is stable, and its cost does not grow with the number of runs.
//! The caller takes one round while the next is read and sorted.

use std::{mem, ops::Range};

use spmill_matrix::try_first_where;

use super::{
    Record,
    radix::{self, Side},
};
use crate::{File, IoContext, Result, checkpoint::CheckpointScope, worker_pool::WorkerPool};

/// The memory holds the runs' heads, the round being gathered, and two sorted rounds.
const PARTS: usize = 4;
/// The least of a run that is worth reading at once. More runs than that allows take another pass.
const MIN_HEAD_BYTES: usize = 32 << 10;
/// Reading more gains nothing, and pushes a round out of the cache.
const MAX_HEAD_BYTES: usize = 1 << 20;

/// The most runs that can be read side by side in this much memory.
pub(super) fn fan_in(bytes: usize) -> usize {
    (bytes / PARTS / MIN_HEAD_BYTES).max(2)
}

/// Runs of one length, but for the last, end to end. So there is no list of them to grow.
pub(super) struct Runs {
    pub file: File,
    pub run: u64,
    pub len: u64,
}

impl Runs {
    /// None yet, though their file on `checkpoint` may have some.
    pub fn new(checkpoint: &CheckpointScope, io: &IoContext<'_>, run: u64) -> Result<Self> {
        Ok(Self { file: checkpoint.child(run).file(*io)?, run, len: 0 })
    }

    /// Its records, and those after them that an earlier sorter wrote.
    pub fn written<R>(&self) -> u64 {
        self.file.reach(self.len * size_of::<R>() as u64) / size_of::<R>() as u64
    }

    /// Counts records that the caller writes at the end of the file.
    pub fn add(&mut self, len: usize) {
        self.len += len as u64;
    }

    pub fn append<R: Record>(&mut self, records: &[R]) -> Result<()> {
        self.file.write_at(self.len * size_of::<R>() as u64, bytemuck::cast_slice(records))?;
        self.add(records.len());
        Ok(())
    }

    /// Hands the records from the key `least` on to `sink` in order, in as many passes as the memory
    /// calls for.
    pub fn merge<R: Record>(
        mut self,
        least: u64,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        while let Some(longer) =
            self.lengthened(&CheckpointScope::NONE, [records, spare], io, pool)?
        {
            self = longer;
        }
        self.merge_tails(self.tails::<R>(0..self.len, least)?, [records, spare], io, pool, sink)
    }

    /// Fewer and longer runs, on `checkpoint`, if these are too many to be merged at once.
    pub fn lengthened<R: Record>(
        &self,
        checkpoint: &CheckpointScope,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
    ) -> Result<Option<Self>> {
        let fan_in = fan_in(size_of_val(records) + size_of_val(spare)) as u64;
        if self.len.div_ceil(self.run) <= fan_in {
            return Ok(None);
        }
        let mut longer = Self::new(checkpoint, io, self.run * fan_in)?;
        for start in (0..self.len).step_by(longer.run as usize) {
            let end = self.len.min(start + longer.run);
            // A run that an earlier sorter began goes on from its last key.
            let last = (start..end.min(longer.written::<R>())).next_back();
            let tails =
                self.tails::<R>(start..end, last.map_or(Ok(0), |at| longer.key::<R>(at))?)?;
            longer.len = end - tails.iter().map(|tail| tail.end - tail.start).sum::<u64>();
            self.merge_tails(tails, [records, spare], io, pool, &mut |batch| longer.append(batch))?;
        }
        Ok(Some(longer))
    }

    /// Of each run in `group`, the part whose keys are `least` or more.
    fn tails<R: Record>(&self, group: Range<u64>, least: u64) -> Result<Vec<Range<u64>>> {
        let tail = |start: u64| {
            let end = group.end.min(start + self.run);
            let open = start..if least == 0 { start } else { end };
            Ok(try_first_where(open, |at| self.key::<R>(at).map(|key| key >= least))?..end)
        };
        group.clone().step_by(self.run as usize).map(tail).collect()
    }

    fn key<R: Record>(&self, at: u64) -> Result<u64> {
        let mut record = R::zeroed();
        self.file.read_at(at * size_of::<R>() as u64, bytemuck::bytes_of_mut(&mut record))?;
        Ok(record.key())
    }

    fn merge_tails<R: Record>(
        &self,
        tails: Vec<Range<u64>>,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let runs = tails.len();
        let room = (2 * records.len() / PARTS / runs).min(MAX_HEAD_BYTES / size_of::<R>());
        let mut parts = [records, spare]
            .into_iter()
            .flat_map(|half| half.chunks_mut(runs * room).take(PARTS / 2));
        let [buffers, mut batch, mut next, mut sorted] =
            [(); PARTS].map(|()| parts.next().expect("room"));
        let heads = buffers.chunks_mut(room).zip(tails);
        let mut heads: Vec<_> =
            heads.map(|(buffer, unread)| Head { buffer, held: 0..0, unread }).collect();

        let mut len = 0;
        loop {
            let prepare = || {
                let len = self.gather(&mut heads, batch, pool)?;
                if radix::sort(&mut batch[..len], next, pool, io.progress)? == Side::Same {
                    mem::swap(&mut batch, &mut next);
                }
                Ok(len)
            };
            let (taken, prepared) = pool.beside(|| sink(&sorted[..len]), prepare);
            len = taken.and(prepared)?;
            if len == 0 {
                return Ok(());
            }
            mem::swap(&mut sorted, &mut next);
        }
    }

    /// Moves the next round's records to `batch`, and counts them. Only at the end are there none.
    fn gather<R: Record>(
        &self,
        heads: &mut [Head<'_, R>],
        batch: &mut [R],
        pool: &WorkerPool,
    ) -> Result<usize> {
        let low = heads.iter_mut().filter(|head| head.is_low());
        pool.map(low, |head| head.refill(&self.file)).into_iter().collect::<Result<()>>()?;
        // Equal keys go in run order, so records are ordered by key and then by run.
        let limit =
            heads.iter().zip(0..).filter_map(|(head, run)| Some((head.limit()?, run))).min();
        let mut len = 0;
        for (head, run) in heads.iter_mut().zip(0..) {
            let taken = head.take_while(|key| limit.is_none_or(|limit| (key, run) <= limit));
            batch[len..][..taken.len()].copy_from_slice(taken);
            len += taken.len();
        }
        Ok(len)
    }
}

/// The front of a run.
struct Head<'a, R> {
    buffer: &'a mut [R],
    held: Range<usize>,
    unread: Range<u64>,
}

impl<R: Record> Head<'_, R> {
    fn is_low(&self) -> bool {
        self.held.len() <= self.buffer.len() / 2 && !self.unread.is_empty()
    }

    fn refill(&mut self, file: &File) -> Result<()> {
        let kept = self.held.len();
        self.buffer.copy_within(self.held.clone(), 0);
        let count = (self.unread.end - self.unread.start).min((self.buffer.len() - kept) as u64);
        self.held = 0..kept + count as usize;
        let room = bytemuck::cast_slice_mut(&mut self.buffer[kept..self.held.end]);
        file.read_at(self.unread.start * size_of::<R>() as u64, room)?;
        self.unread.start += count;
        Ok(())
    }

    /// The least key that an unread record can have, if any is unread.
    fn limit(&self) -> Option<u64> {
        (!self.unread.is_empty()).then(|| self.buffer[self.held.end - 1].key())
    }

    fn take_while(&mut self, due: impl Fn(u64) -> bool) -> &[R] {
        let held = &self.buffer[self.held.clone()];
        let count = held.partition_point(|record| due(record.key()));
        self.held.start += count;
        &held[..count]
    }
}
