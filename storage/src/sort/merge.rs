//! Sorted runs in a scratch file, and their merge.
//!
//! The merge has no tournament tree, whose comparisons would run on one thread. Each round takes
//! from every run the records that no unread record can precede, concatenates them in run order,
//! and radix-sorts them. That is stable, and its cost does not grow with the number of runs. The
//! caller consumes one round while the next is read and sorted.

use std::{mem, ops::Range};

use spmill_matrix::try_first_where;

use super::{
    Record,
    radix::{self, Side},
    read_records,
};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    io::{File, Result, WorkerPool},
};

/// The memory is cut into this many buffers: one for the runs' heads, one for the round being
/// gathered, and two for sorted rounds.
const BUFFERS: usize = 4;
/// The smallest read from a run that is efficient. If there are too many runs for that, the merge
/// takes another pass.
const MIN_HEAD_BYTES: usize = 32 << 10;
/// The largest read from a run. A larger one gains nothing, and pushes a round out of the CPU's
/// cache.
const MAX_HEAD_BYTES: usize = 1 << 20;

/// The most runs that can be merged at once in `bytes` of memory.
pub(super) fn fan_in(bytes: usize) -> usize {
    (bytes / BUFFERS / MIN_HEAD_BYTES).max(2)
}

/// Sorted runs, stored end to end. Each but the last has `run` records, and there are `len` records
/// in all, so no list of runs is needed.
pub(super) struct SortedRuns {
    pub file: File,
    pub run: u64,
    pub len: u64,
}

impl SortedRuns {
    /// Begins an empty series of runs in `checkpoint`. Their file may already hold records from
    /// before a resume.
    pub fn new(checkpoint: &CheckpointScope, io: &IoContext<'_>, run: u64) -> Result<Self> {
        Ok(Self { file: checkpoint.child(run).file(*io)?, run, len: 0 })
    }

    /// The number of records in the file, including those past `len` that were written before a
    /// resume.
    pub fn written<R>(&self) -> u64 {
        self.file.reach(self.len * size_of::<R>() as u64) / size_of::<R>() as u64
    }

    /// Counts `len` records that the caller writes at the end of the file.
    pub fn add(&mut self, len: usize) {
        self.len += len as u64;
    }

    pub fn append<R: Record>(&mut self, records: &[R]) -> Result<()> {
        self.file.write_at(self.len * size_of::<R>() as u64, bytemuck::cast_slice(records))?;
        self.add(records.len());
        Ok(())
    }

    /// Passes the records whose keys are at least `least` to `sink`, in order. It takes as many
    /// merge passes as the memory calls for.
    pub fn merge<R: Record>(
        mut self,
        least: u64,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        while let Some(longer) =
            self.merge_pass(&CheckpointScope::NONE, [records, spare], io, pool)?
        {
            self = longer;
        }
        self.merge_tails(self.tails::<R>(0..self.len, least)?, [records, spare], io, pool, sink)
    }

    /// Makes one merge pass into fewer and longer runs in `checkpoint`. Returns `None` if the runs
    /// can already be merged at once.
    pub fn merge_pass<R: Record>(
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
            // An output run that was begun before a resume continues from its last key.
            let written = end.min(longer.written::<R>());
            let last_key = if written > start { longer.key::<R>(written - 1)? } else { 0 };
            let tails = self.tails::<R>(start..end, last_key)?;
            longer.len = end - tails.iter().map(|tail| tail.end - tail.start).sum::<u64>();
            self.merge_tails(tails, [records, spare], io, pool, &mut |batch| longer.append(batch))?;
        }
        Ok(Some(longer))
    }

    /// For each run in `group`, the range of its records whose keys are at least `least`.
    fn tails<R: Record>(&self, group: Range<u64>, least: u64) -> Result<Vec<Range<u64>>> {
        let tail = |start: u64| {
            let end = group.end.min(start + self.run);
            if least == 0 {
                return Ok(start..end);
            }
            let first =
                try_first_where(start..end, |at| self.key::<R>(at).map(|key| key >= least))?;
            Ok(first..end)
        };
        group.clone().step_by(self.run as usize).map(tail).collect()
    }

    fn key<R: Record>(&self, at: u64) -> Result<u64> {
        let mut record = [R::zeroed()];
        read_records(&self.file, at, &mut record)?;
        Ok(record[0].key())
    }

    /// Merges the ranges `tails`, each of which is sorted, into `sink`.
    fn merge_tails<R: Record>(
        &self,
        tails: Vec<Range<u64>>,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let runs = tails.len();
        let room = (2 * records.len() / BUFFERS / runs).min(MAX_HEAD_BYTES / size_of::<R>());
        let mut parts = [records, spare]
            .into_iter()
            .flat_map(|half| half.chunks_mut(runs * room).take(BUFFERS / 2));
        let [buffers, mut batch, mut next, mut sorted] =
            [(); BUFFERS].map(|()| parts.next().expect("room"));
        let heads = buffers.chunks_mut(room).zip(tails);
        let mut heads: Vec<_> =
            heads.map(|(buffer, unread)| RunHead { buffer, held: 0..0, unread }).collect();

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

    /// Moves the next round's records to `batch`, and returns their number. It is 0 only at the
    /// end.
    fn gather<R: Record>(
        &self,
        heads: &mut [RunHead<'_, R>],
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

/// The buffered front of a run.
struct RunHead<'a, R> {
    buffer: &'a mut [R],
    held: Range<usize>,
    unread: Range<u64>,
}

impl<R: Record> RunHead<'_, R> {
    fn is_low(&self) -> bool {
        self.held.len() <= self.buffer.len() / 2 && !self.unread.is_empty()
    }

    fn refill(&mut self, file: &File) -> Result<()> {
        let kept = self.held.len();
        self.buffer.copy_within(self.held.clone(), 0);
        let count = (self.unread.end - self.unread.start).min((self.buffer.len() - kept) as u64);
        self.held = 0..kept + count as usize;
        read_records(file, self.unread.start, &mut self.buffer[kept..self.held.end])?;
        self.unread.start += count;
        Ok(())
    }

    /// A lower bound on the keys of the run's unread records, if it has any.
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
