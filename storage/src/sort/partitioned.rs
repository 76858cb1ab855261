//! Runs in a scratch file that are not sorted, but only partitioned into the same buckets.
//!
//! A bucket is sorted once, when its pieces have been gathered from all the runs, so nothing is
//! merged. The caller consumes one round of buckets while the next is read and sorted.

use std::{mem, ops::Range};

use super::{
    Record,
    merge::SortedRuns,
    radix::{self, Buckets, Side},
    read_records,
};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    io::{File, Progress, Result, Unit, WorkerPool},
};

/// A round is made large enough to read this many bytes of each run at once. Beyond that it is kept
/// small, to stay in the CPU's cache.
const READ_BYTES: usize = 256 << 10;

/// The same for runs that come straight from the disk, where each request is dear.
const DIRECT_READ_BYTES: usize = 1 << 20;

pub(super) struct PartitionedRuns {
    pub file: File,
    pub buckets: Buckets,
    /// The number of records in each run but the last.
    pub run: u64,
    /// For each run, the offset of each bucket within it, followed by the end of the last bucket.
    starts: Vec<Vec<u32>>,
    /// The number of records in each bucket, over all the runs.
    totals: Vec<u64>,
}

impl PartitionedRuns {
    /// The name of the checkpoint scope that holds the file.
    pub const NAME: &str = "parted";

    pub fn new(file: File, run: u64, buckets: Buckets) -> Self {
        Self { file, buckets, run, starts: Vec::new(), totals: vec![0; buckets.count()] }
    }

    /// Rebuilds the bucket offsets after a resume, by reading the file's first `len` records.
    pub fn recount<R: Record>(
        &mut self,
        len: u64,
        room: &mut [R],
        progress: &dyn Progress,
    ) -> Result<()> {
        progress.begin("reading the checkpoint", len, Unit::Entries);
        let step = room.len().min(READ_BYTES / size_of::<R>());
        for start in (0..len).step_by(self.run as usize) {
            let end = len.min(start + self.run);
            let mut sizes = vec![0; self.buckets.count()];
            for at in (start..end).step_by(step) {
                let mut piece = &mut room[..(end - at).min(step as u64) as usize];
                read_records(&self.file, at, piece)?;
                progress.advance(piece.len() as u64)?;
                while let Some(bucket) = piece.first().map(|first| self.buckets.of(first.key())) {
                    let size = piece.partition_point(|each| self.buckets.of(each.key()) == bucket);
                    sizes[bucket] += size;
                    piece = &mut piece[size..];
                }
            }
            self.add(&sizes);
        }
        Ok(())
    }

    pub fn runs(&self) -> usize {
        self.starts.len()
    }

    /// Records a run whose buckets have these sizes.
    pub fn add(&mut self, sizes: &[usize]) {
        self.totals.iter_mut().zip(sizes).for_each(|(total, &size)| *total += size as u64);
        let mut starts = Vec::with_capacity(sizes.len() + 1);
        starts.push(0);
        sizes.iter().for_each(|&size| starts.push(starts[starts.len() - 1] + size as u32));
        self.starts.push(starts);
    }

    /// Whether one bucket has half the records, as when keys drift away from those of the first
    /// run.
    pub fn is_unbalanced(&self) -> bool {
        let all: u64 = self.totals.iter().sum();
        self.totals.iter().any(|&total| total >= all / 2)
    }

    /// Passes the records to `sink` in order, starting with the bucket of the key `least`.
    pub fn drain<R: Record>(
        &self,
        least: u64,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let count = self.totals.len();
        let room = records.len() as u64 / 2;
        let mut first = self.buckets.of(least);
        for large in (first..count).filter(|&bucket| self.totals[bucket] > room) {
            self.rounds(first..large, [records, spare], io, pool, sink)?;
            let runs = SortedRuns::new(&CheckpointScope::NONE, io, records.len() as u64)?;
            let runs = self.sorted(large..large + 1, runs, [records, spare], io, pool)?;
            runs.merge(least, [records, spare], io, pool, sink)?;
            first = large + 1;
        }
        self.rounds(first..count, [records, spare], io, pool, sink)
    }

    /// Sorts the records of some buckets into `runs`, which are empty and whose run length fits
    /// `records`.
    pub fn sorted<R: Record>(
        &self,
        buckets: Range<usize>,
        mut runs: SortedRuns,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
    ) -> Result<SortedRuns> {
        let mut pieces = (0..self.runs()).map(|run| self.piece(run, &buckets));
        let mut left = self.totals[buckets.clone()].iter().sum::<u64>();
        let mut unread = 0..0;
        while left > 0 {
            let len = left.min(runs.run) as usize;
            let mut room = &mut records[..len];
            let is_written = runs.written::<R>() >= runs.len + len as u64;
            while !room.is_empty() {
                if unread.is_empty() {
                    unread = pieces.next().expect("the totals count the pieces");
                }
                let count = (unread.end - unread.start).min(room.len() as u64);
                let into = room.split_off_mut(..count as usize).expect("it fits");
                if !is_written {
                    read_records(&self.file, unread.start, into)?;
                }
                unread.start += count;
            }
            if is_written {
                runs.add(len);
            } else {
                runs.append(match radix::sort(&mut records[..len], spare, pool, io.progress)? {
                    Side::Same => &records[..len],
                    Side::Spare => &spare[..len],
                })?;
            }
            left -= len as u64;
        }
        Ok(runs)
    }

    /// Drains buckets that each fit half of `records`.
    fn rounds<R: Record>(
        &self,
        mut buckets: Range<usize>,
        [records, spare]: [&mut [R]; 2],
        io: &IoContext<'_>,
        pool: &WorkerPool,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let (mut sorted, mut next) = records.split_at_mut(records.len() / 2);
        let read_bytes = if self.file.reads_directly() { DIRECT_READ_BYTES } else { READ_BYTES };
        let wanted = (self.runs() * read_bytes).max(radix::ROUND_BYTES) / size_of::<R>();
        let (room, mut len) = (wanted.min(sorted.len()) as u64, 0);
        while len > 0 || !buckets.is_empty() {
            let (first, mut held) = (buckets.start, 0);
            while !buckets.is_empty() && (held == 0 || held + self.totals[buckets.start] <= room) {
                held += self.totals[buckets.start];
                buckets.start += 1;
            }
            let round = first..buckets.start;
            let into = &mut next[..held as usize];
            let (taken, prepared) =
                pool.beside(|| sink(&sorted[..len]), || self.gather(round, into, spare, io, pool));
            taken.and(prepared)?;
            mem::swap(&mut sorted, &mut next);
            len = held as usize;
        }
        Ok(())
    }

    /// Reads the buckets of one round into `into`, and sorts them.
    fn gather<R: Record>(
        &self,
        round: Range<usize>,
        into: &mut [R],
        spare: &mut [R],
        io: &IoContext<'_>,
        pool: &WorkerPool,
    ) -> Result<()> {
        io.progress.advance(0)?;
        let pieces = (0..self.runs()).map(|run| self.piece(run, &round));
        let lengths = pieces.clone().map(|piece| (piece.end - piece.start) as usize);
        let reads = pieces.zip(radix::cut(spare, lengths));
        let read = pool.map(reads, |(piece, room)| {
            read_records(&self.file, piece.start, room).map(|()| &*room)
        });
        let read = read.into_iter().collect::<Result<Vec<_>>>()?;

        let sizes = self.totals[round.clone()].iter().map(|&total| total as usize);
        pool.map(round.clone().zip(radix::cut(into, sizes.clone())), |(bucket, mut room)| {
            for (records, starts) in read.iter().zip(&self.starts) {
                let [from, to] =
                    [bucket, bucket + 1].map(|at| (starts[at] - starts[round.start]) as usize);
                room.split_off_mut(..to - from)
                    .expect("counted")
                    .copy_from_slice(&records[from..to]);
            }
        });
        radix::sort_each(into, spare, sizes, Side::Same, pool, io.progress)
    }

    /// The range of records in the file that holds some buckets of one run.
    fn piece(&self, run: usize, buckets: &Range<usize>) -> Range<u64> {
        let at = |bucket: usize| run as u64 * self.run + u64::from(self.starts[run][bucket]);
        at(buckets.start)..at(buckets.end)
    }
}
