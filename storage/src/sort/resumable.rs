//! An external sort that a later run can resume, under any budget. It uses these checkpoint scopes:
//!
//! ```text
//! marks/N            the runs' layout, their number of records, and the position of their source
//! runs/N/parted      a series of partitioned runs, which all have one length
//! runs/N/LENGTH      the same runs once they are sorted, or merged into longer ones
//! ```
//!
//! Runs that are too long for a later budget are fed through the sorter again, as a new series.
//! That keeps the order of equal keys, and costs far less than reading their source again.

use bytemuck::cast_slice_mut;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Buckets, PartitionedRuns, Record, SortedRuns, Sorter, Spilled, read_records};
use crate::{
    checkpoint::{CheckpointScope, IoContext, ResumeLog},
    io::{Buffer, File, Result, TRANSIT, Unit},
};

/// Records in memory are lost with the process. The first run is therefore spilled early, once
/// `FIRST_RUN_CHECKPOINTS` checkpoints have passed and it holds more than one `FIRST_RUN_DIVISOR`th of the expected
/// records.
const FIRST_RUN_CHECKPOINTS: u64 = 4;
const FIRST_RUN_DIVISOR: u64 = 16;

/// A sort that cannot fit the memory spills as early, once it holds this much. Longer runs would only
/// touch more fresh pages, and leave the disk idle for longer.
const AMPLE_RUN_BYTES: usize = 64 << 20;

/// A checkpointed sorter, whose source can restart from a position of type `T`.
pub(crate) struct ResumableSorter<'a, R, T> {
    sorter: Sorter<'a, R>,
    resume_log: ResumeLog,
    series: u64,
    expected: u64,
    /// The number of records that the source has given. After a resume, the sorter may already hold
    /// more.
    received: u64,
    /// The source's last reported position, and the number of records before it.
    position: (T, u64),
    /// The layout in the last mark.
    marked: Option<RunLayout>,
}

#[derive(Serialize, Deserialize)]
struct SortMark<T> {
    layout: RunLayout,
    position: (T, u64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct RunLayout {
    series: u64,
    /// The buckets of partitioned runs. Sorted runs have none.
    buckets: Option<Buckets>,
    run: u64,
    records: u64,
    /// Whether the source has ended.
    sealed: bool,
}

impl RunLayout {
    /// The name of the runs' file, within the scope of their series.
    fn name(&self) -> String {
        if self.buckets.is_some() { PartitionedRuns::NAME.into() } else { self.run.to_string() }
    }
}

impl<'a, R: Record, T: Copy + Serialize + DeserializeOwned> ResumableSorter<'a, R, T> {
    /// Resumes the sort in `io.checkpoint`, and returns the position at which the source must go
    /// on. Without a checkpoint, that is `start`. About `expected` records are to come in all.
    pub fn resume(io: IoContext<'a>, expected: u64, start: T) -> Result<(Self, T)> {
        let runs = io.checkpoint.child("runs");
        let (resume_log, found) =
            ResumeLog::recover(io.checkpoint.child("marks"), |mark: SortMark<T>, _| {
                let series = runs.child(mark.layout.series);
                // Opening a file verifies it. Any longer runs that were begun are verified now, so that
                // their check does not interrupt a later phase.
                series
                    .children()
                    .iter()
                    .try_for_each(|checkpoint| checkpoint.file(io).map(drop))?;
                let file = series.child(mark.layout.name()).file(io)?;
                let is_whole = file.reach(0) >= mark.layout.records * size_of::<R>() as u64;
                Ok(is_whole.then_some((mark, file)))
            })?;
        let position = found.as_ref().map_or((start, 0), |(mark, _)| mark.position);
        let (sorter, received) = (Sorter::new(io)?, position.1);
        let mut resumed =
            Self { sorter, resume_log, series: 0, expected, received, position, marked: None };
        match found {
            Some((SortMark { layout, .. }, file)) if resumed.suits(&layout) => {
                resumed.adopt(layout, file)?
            }
            Some((SortMark { layout, .. }, file)) => resumed.sort_again(&file, layout.records)?,
            None => {
                runs.clear();
                resumed.begin_series();
            }
        }
        Ok((resumed, position.0))
    }

    /// The number of records that wait to be drained.
    pub fn count(&self) -> u64 {
        self.sorter.count()
    }

    /// Adds the source's next records, and skips those that a resumed sorter already holds.
    pub fn extend(&mut self, records: &[R]) -> Result<()> {
        let known = (self.count() - self.received).min(records.len() as u64) as usize;
        let spilled = self.sorter.spilled;
        self.received += records.len() as u64;
        self.sorter.extend(&records[known..])?;
        if self.sorter.spilled > spilled { self.mark(false) } else { Ok(()) }
    }

    /// Notes that the source can give the remaining records by restarting at `position`.
    pub fn reached(&mut self, position: T) {
        self.position = (position, self.received);
        let Sorter { scratch, held, max_capacity, .. } = &self.sorter;
        let is_enough = *held as u64 > self.expected / FIRST_RUN_DIVISOR;
        let must_spill = self.expected > *max_capacity as u64;
        let is_due = || {
            (must_spill && held * size_of::<R>() >= AMPLE_RUN_BYTES)
                || self.resume_log.checkpoints_since_mark() >= FIRST_RUN_CHECKPOINTS
        };
        if scratch.is_none() && is_enough && is_due() {
            // The buffer is now full, so the next record spills it.
            (self.sorter.max_capacity, self.sorter.capacity) = (*held, *held);
        }
    }

    /// Ends the input at `position`, and merges runs until one last pass can give the sorted order.
    pub fn seal(&mut self, position: T) -> Result<()> {
        self.position = (position, self.received);
        self.sorter.spill_rest()?;
        self.mark(true)?;
        while self.sorter.merge_pass()? {
            self.mark(true)?;
        }
        Ok(())
    }

    /// Hands over the records whose keys are `least` or more, as [`Sorter::drain`] does.
    pub fn drain(mut self, least: u64, sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        self.sorter.drain_from(least, sink)
    }

    /// Saves a resume point, if the runs have changed since the last one.
    fn mark(&mut self, sealed: bool) -> Result<()> {
        let (buckets, run) = match &self.sorter.scratch {
            Some(Spilled::Partitioned(parts)) => (Some(parts.buckets), parts.run),
            Some(Spilled::Sorted(runs)) => (None, runs.run),
            None => return Ok(()),
        };
        let layout =
            RunLayout { series: self.series, buckets, run, records: self.sorter.spilled, sealed };
        if self.marked == Some(layout) {
            return Ok(());
        }
        // A new file makes the previous one obsolete, so its last run must be written before the
        // previous one is cleared.
        let file_of = |layout: RunLayout| (layout.series, layout.name());
        let previous = self.marked.replace(layout);
        let is_new = previous.map(file_of) != Some(file_of(layout));
        if is_new {
            self.sorter.spare = Some(self.sorter.take_spare()?);
        }
        self.resume_log.append(&SortMark { layout, position: self.position });
        if is_new {
            self.runs().only_child(self.series).only_child(layout.name());
        }
        Ok(())
    }

    fn runs(&self) -> CheckpointScope {
        self.sorter.io.checkpoint.child("runs")
    }

    fn begin_series(&mut self) {
        self.series = self.resume_log.unused_number();
        self.sorter.checkpoint = self.runs().child(self.series);
        self.sorter.checkpoint.clear();
    }

    /// Whether the current budget can continue with runs of this layout. Once the input has ended,
    /// runs may have any length.
    fn suits(&self, &RunLayout { buckets, run, records, sealed, .. }: &RunLayout) -> bool {
        let runs = records.div_ceil(run) as usize;
        (sealed || run <= self.sorter.max_capacity as u64)
            && buckets.is_none_or(|buckets| runs <= self.sorter.max_partitioned_runs(buckets))
    }

    /// Continues with the runs that are in `file`.
    fn adopt(&mut self, layout: RunLayout, file: File) -> Result<()> {
        let RunLayout { series, buckets, run, records, .. } = layout;
        (self.series, self.marked, self.sorter.checkpoint) =
            (series, Some(layout), self.runs().only_child(series));
        let sorter = &mut self.sorter;
        // The buffer may be larger than a run, because draining is faster with more memory.
        let room = sorter.max_capacity.min(records as usize);
        sorter.buffer = Buffer::new(room.max(16) * size_of::<R>())?;
        sorter.max_capacity = room.min(run as usize);
        sorter.capacity = sorter.max_capacity;
        sorter.spilled = records;
        sorter.scratch = Some(match buckets {
            None => Spilled::Sorted(SortedRuns { file, run, len: records }),
            Some(buckets) => {
                let mut parts = PartitionedRuns::new(file, run, buckets);
                parts.recount::<R>(
                    records,
                    cast_slice_mut(&mut sorter.buffer),
                    sorter.io.progress,
                )?;
                Spilled::Partitioned(parts)
            }
        });
        Ok(())
    }

    /// Sorts the records of an earlier run's file again, as a new series. No prefix of them
    /// corresponds to a position in the source, so no mark is left until all are in.
    fn sort_again(&mut self, file: &File, records: u64) -> Result<()> {
        self.begin_series();
        let progress = self.sorter.io.progress;
        let step = TRANSIT / size_of::<R>();
        progress.begin("fitting the checkpoint to the budget", records, Unit::Entries);
        let mut piece = Vec::new();
        for at in (0..records).step_by(step) {
            piece.resize((records - at).min(step as u64) as usize, R::zeroed());
            read_records(file, at, &mut piece)?;
            self.sorter.extend(&piece)?;
            progress.advance(piece.len() as u64)?;
        }
        Ok(())
    }
}
