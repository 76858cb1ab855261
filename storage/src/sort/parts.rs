//! Runs in a scratch file that are not sorted, but only parted into the same buckets.
//!
//! A bucket is sorted once, when its pieces have been gathered from all the runs, and nothing is
//! merged. The caller takes one round of buckets while the next is read and sorted.

use std::{mem, ops::Range};

use super::{
    Record,
    merge::Runs,
    radix::{self, Buckets, Side},
};
use crate::{File, Result, Site, crew::Crew};

/// A round is large enough to read this much of each run at once, and otherwise stays in the cache.
const READ_BYTES: usize = 256 << 10;

pub(super) struct Parts {
    pub file: File,
    pub buckets: Buckets,
    /// The records in each run but the last.
    run: u64,
    /// For each run, where in it each bucket starts, and where the last ends.
    starts: Vec<Vec<u32>>,
    /// Each bucket's records, in all the runs.
    totals: Vec<u64>,
}

impl Parts {
    pub fn new(site: &Site<'_>, run: u64, buckets: Buckets) -> Result<Self> {
        let totals = vec![0; buckets.count()];
        Ok(Self { file: site.scratch_file()?, buckets, run, starts: Vec::new(), totals })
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

    /// Whether most records are in one bucket, as when keys drift away from those of the first run.
    pub fn is_lopsided(&self) -> bool {
        let all: u64 = self.totals.iter().sum();
        self.totals.iter().any(|&total| total >= all / 2)
    }

    /// Hands all the records to `sink` in order.
    pub fn drain<R: Record>(
        &self,
        [records, spare]: [&mut [R]; 2],
        site: &Site<'_>,
        crew: &Crew,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let (count, room, mut first) = (self.totals.len(), records.len() as u64 / 2, 0);
        for large in (0..count).filter(|&bucket| self.totals[bucket] > room) {
            self.rounds(first..large, [records, spare], site, crew, sink)?;
            let runs = self.sorted(large..large + 1, [records, spare], site, crew)?;
            runs.merge([records, spare], site, crew, sink)?;
            first = large + 1;
        }
        self.rounds(first..count, [records, spare], site, crew, sink)
    }

    /// Some buckets' records as sorted runs, in a file of their own.
    pub fn sorted<R: Record>(
        &self,
        buckets: Range<usize>,
        [records, spare]: [&mut [R]; 2],
        site: &Site<'_>,
        crew: &Crew,
    ) -> Result<Runs> {
        let mut runs = Runs::new(site, records.len() as u64)?;
        let mut pieces = (0..self.runs()).map(|run| self.piece(run, &buckets));
        let (mut left, mut unread) = (self.totals[buckets.clone()].iter().sum::<u64>(), 0..0);
        while left > 0 {
            let len = left.min(records.len() as u64) as usize;
            let mut room = &mut records[..len];
            while !room.is_empty() {
                if unread.is_empty() {
                    unread = pieces.next().expect("the totals count the pieces");
                }
                let count = (unread.end - unread.start).min(room.len() as u64);
                self.read(unread.start, room.split_off_mut(..count as usize).expect("it fits"))?;
                unread.start += count;
            }
            runs.append(match radix::sort(&mut records[..len], spare, crew, site.progress)? {
                Side::Same => &records[..len],
                Side::Spare => &spare[..len],
            })?;
            left -= len as u64;
        }
        Ok(runs)
    }

    /// Drains buckets that each fit half of `records`.
    fn rounds<R: Record>(
        &self,
        mut buckets: Range<usize>,
        [records, spare]: [&mut [R]; 2],
        site: &Site<'_>,
        crew: &Crew,
        sink: &mut dyn FnMut(&[R]) -> Result<()>,
    ) -> Result<()> {
        let (mut sorted, mut next) = records.split_at_mut(records.len() / 2);
        let wanted = (self.runs() * READ_BYTES).max(radix::ROUND_BYTES) / size_of::<R>();
        let (room, mut len) = (wanted.min(sorted.len()) as u64, 0);
        while len > 0 || !buckets.is_empty() {
            let (first, mut held) = (buckets.start, 0);
            while !buckets.is_empty() && (held == 0 || held + self.totals[buckets.start] <= room) {
                held += self.totals[buckets.start];
                buckets.start += 1;
            }
            let (round, into) = (first..buckets.start, &mut next[..held as usize]);
            let (taken, prepared) = crew
                .beside(|| sink(&sorted[..len]), || self.gather(round, into, spare, site, crew));
            taken.and(prepared)?;
            mem::swap(&mut sorted, &mut next);
            len = held as usize;
        }
        Ok(())
    }

    /// Fills `into` with a round's records, in order.
    fn gather<R: Record>(
        &self,
        round: Range<usize>,
        into: &mut [R],
        spare: &mut [R],
        site: &Site<'_>,
        crew: &Crew,
    ) -> Result<()> {
        site.progress.advance(0)?;
        let pieces = (0..self.runs()).map(|run| self.piece(run, &round));
        let lengths = pieces.clone().map(|piece| (piece.end - piece.start) as usize);
        let reads = pieces.zip(radix::cut(spare, lengths));
        let read = crew.map(reads, |(piece, room)| self.read(piece.start, room).map(|()| &*room));
        let read = read.into_iter().collect::<Result<Vec<_>>>()?;

        let sizes = self.totals[round.clone()].iter().map(|&total| total as usize);
        crew.map(round.clone().zip(radix::cut(into, sizes.clone())), |(bucket, mut room)| {
            for (records, starts) in read.iter().zip(&self.starts) {
                let [from, to] =
                    [bucket, bucket + 1].map(|at| (starts[at] - starts[round.start]) as usize);
                room.split_off_mut(..to - from)
                    .expect("counted")
                    .copy_from_slice(&records[from..to]);
            }
        });
        radix::sort_each(into, spare, sizes, Side::Same, crew, site.progress)
    }

    /// Where some buckets of a run lie in the file, in records.
    fn piece(&self, run: usize, buckets: &Range<usize>) -> Range<u64> {
        let at = |bucket: usize| run as u64 * self.run + u64::from(self.starts[run][bucket]);
        at(buckets.start)..at(buckets.end)
    }

    fn read<R: Record>(&self, at: u64, into: &mut [R]) -> Result<()> {
        self.file.read_at(at * size_of::<R>() as u64, bytemuck::cast_slice_mut(into))
    }
}
