//! The one stable external sort, behind import, transposition and tiling.
//!
//! Records fill one half of the memory and are radix-sorted into the other. If they all fit, no
//! file is touched; if not, each half-full becomes a run in a scratch file, and the runs are merged.

mod merge;
mod radix;

use std::{fmt, marker::PhantomData};

use self::{merge::Runs, radix::Side};
use crate::{Buffer, Result, Site, crew::Crew};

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
    site: Site<'a>,
    crew: Crew,
    buffer: Buffer,
    /// The records that half of the buffer may come to hold, that it holds, and that are there now.
    most: usize,
    capacity: usize,
    held: usize,
    runs: Option<Runs>,
    record: PhantomData<R>,
}

impl<'a, R: Record> Sorter<'a, R> {
    /// A sorter that lives in `site.memory`, which may be as little as 2 MiB, and takes only what
    /// it needs of that. It reports no progress, but stops if the work is cancelled.
    pub fn new(site: Site<'a>) -> Result<Self> {
        let crew = Crew::new(site.threads.min((site.memory.0 / 8 / THREAD_BYTES) as usize));
        let room = site.memory.0.saturating_sub(crew.threads() as u64 * THREAD_BYTES);
        let most = (room / 2 / size_of::<R>() as u64).clamp(16, u32::MAX.into()) as usize;
        let buffer = Buffer::new(0)?;
        Ok(Self { site, crew, buffer, most, capacity: 0, held: 0, runs: None, record: PhantomData })
    }

    /// The number of records that wait to be drained.
    pub fn count(&self) -> u64 {
        self.runs.as_ref().map_or(0, Runs::len) + self.held as u64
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
    pub fn drain(&mut self, mut sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        let mut sink = |batch: &[R]| if batch.is_empty() { Ok(()) } else { sink(batch) };
        if self.runs.is_none() {
            return sink(self.sort_held()?);
        }
        self.spill()?;
        let runs = self.runs.take().expect("spilled");
        runs.merge(bytemuck::cast_slice_mut(&mut self.buffer), &self.site, &self.crew, &mut sink)
    }

    #[inline]
    fn put(&mut self, records: &[R]) {
        let bytes: &[u8] = bytemuck::cast_slice(records);
        self.buffer[self.held * size_of::<R>()..][..bytes.len()].copy_from_slice(bytes);
        self.held += records.len();
    }

    /// Takes the records out of the buffer, in order.
    fn sort_held(&mut self) -> Result<&[R]> {
        let held = std::mem::take(&mut self.held);
        let (records, spare) = bytemuck::cast_slice_mut(&mut self.buffer).split_at_mut(held);
        Ok(match radix::sort(records, spare, &self.crew, self.site.progress)? {
            Side::Same => records,
            Side::Spare => &spare[..held],
        })
    }

    /// Grows the buffer eightfold, so that the old one fits beside what is touched of the new, or
    /// spills it once it has all the memory.
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        let sizes = std::iter::successors(Some(self.most), |size| {
            Some(size / 8).filter(|&size| size >= FIRST_CAPACITY)
        });
        let Some(capacity) = sizes.take_while(|&size| size > self.capacity).last() else {
            return self.spill();
        };
        let (mut buffer, held) =
            (Buffer::new(2 * capacity * size_of::<R>())?, self.held * size_of::<R>());
        buffer[..held].copy_from_slice(&self.buffer[..held]);
        (self.buffer, self.capacity) = (buffer, capacity);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut runs = match self.runs.take() {
            Some(runs) => runs,
            None => Runs::new(&self.site, self.capacity as u64)?,
        };
        runs.append(self.sort_held()?)?;
        self.runs = Some(runs);
        Ok(())
    }
}

impl<R: Record> fmt::Debug for Sorter<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorter").field("count", &self.count()).finish_non_exhaustive()
    }
}
