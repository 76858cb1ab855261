//! A sort that a later run can take up, under any budget.
//!
//! ```text
//! marks/N            how the runs lie, how many records they hold, and where their source was
//! runs/N/parted      a series of runs, which all have one length
//! runs/N/LENGTH      the same once they are sorted, or merged into longer ones
//! ```
//!
//! Runs that are too long for a later budget are fed through the sorter again, as a new series.
//! That keeps the order of equal keys, and costs far less than reading their source.

use bytemuck::cast_slice_mut;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Buckets, Parts, Record, Runs, Scratch, Sorter};
use crate::{
    Buffer, File, IoContext, Result, Unit,
    checkpoint::{CheckpointScope, Trail},
    dense::TRANSIT,
};

/// Records in memory are lost with the process. So the first run ends early, if it has taken this
/// many checkpoints and holds this share of what is expected.
const PATIENCE: u64 = 4;
const RUN_SHARE: u64 = 16;

/// A sorter whose source can start again from a position, of type `T`.
pub(crate) struct KeptSorter<'a, R, T> {
    sorter: Sorter<'a, R>,
    trail: Trail,
    series: u64,
    expected: u64,
    /// The records that the source has given. After a resume, the sorter may have more.
    given: u64,
    /// The source's last position, and the records before it.
    position: (T, u64),
    /// What the last mark said.
    marked: Option<Layout>,
}

#[derive(Serialize, Deserialize)]
struct Mark<T> {
    layout: Layout,
    position: (T, u64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Layout {
    series: u64,
    /// Runs without any are sorted.
    buckets: Option<Buckets>,
    run: u64,
    records: u64,
    /// Whether the source has ended.
    sealed: bool,
}

impl Layout {
    /// The name of its file, on the shelf of its series.
    fn name(&self) -> String {
        if self.buckets.is_some() { Parts::NAME.into() } else { self.run.to_string() }
    }
}

impl<'a, R: Record, T: Copy + Serialize + DeserializeOwned> KeptSorter<'a, R, T> {
    /// Takes up what is on `io.checkpoint`, and says where the source is to go on: with nothing there,
    /// at `start`. About `expected` records are to come in all.
    pub fn resume(io: IoContext<'a>, expected: u64, start: T) -> Result<(Self, T)> {
        let runs = io.checkpoint.child("runs");
        let (trail, found) = Trail::follow(io.checkpoint.child("marks"), |mark: Mark<T>, _| {
            let series = runs.child(mark.layout.series);
            // A file that was begun from this one is checked now too, and not amid another phase.
            series.children().iter().try_for_each(|checkpoint| checkpoint.file(io).map(drop))?;
            let file = series.child(mark.layout.name()).file(io)?;
            let is_whole = file.reach(0) >= mark.layout.records * size_of::<R>() as u64;
            Ok(is_whole.then_some((mark, file)))
        })?;
        let position = found.as_ref().map_or((start, 0), |(mark, _)| mark.position);
        let (sorter, given) = (Sorter::new(io)?, position.1);
        let mut kept = Self { sorter, trail, series: 0, expected, given, position, marked: None };
        match found {
            Some((Mark { layout, .. }, file)) if kept.suits(&layout) => kept.adopt(layout, file)?,
            Some((Mark { layout, .. }, file)) => kept.feed_again(&file, layout.records)?,
            None => {
                runs.clear();
                kept.begin_series();
            }
        }
        Ok((kept, position.0))
    }

    /// The number of records that wait to be drained.
    pub fn count(&self) -> u64 {
        self.sorter.count()
    }

    /// Adds the records that follow those that the source has given.
    pub fn extend(&mut self, records: &[R]) -> Result<()> {
        let known = (self.count() - self.given).min(records.len() as u64) as usize;
        let spilled = self.sorter.spilled;
        self.given += records.len() as u64;
        self.sorter.extend(&records[known..])?;
        if self.sorter.spilled > spilled { self.mark(false) } else { Ok(()) }
    }

    /// Notes that the records that are still to come can be had from `position`.
    pub fn reached(&mut self, position: T) {
        self.position = (position, self.given);
        let Sorter { scratch, held, .. } = &self.sorter;
        let is_enough = *held as u64 > self.expected / RUN_SHARE;
        if scratch.is_none() && is_enough && self.trail.age() >= PATIENCE {
            (self.sorter.most, self.sorter.capacity) = (*held, *held);
        }
    }

    /// Ends the input at `position`, and does all that must precede the first sorted record.
    pub fn seal(&mut self, position: T) -> Result<()> {
        self.position = (position, self.given);
        self.sorter.spill_rest()?;
        self.mark(true)?;
        while self.sorter.lengthen()? {
            self.mark(true)?;
        }
        Ok(())
    }

    /// Hands over the records whose keys are `least` or more, as [`Sorter::drain`] does.
    pub fn drain(mut self, least: u64, sink: impl FnMut(&[R]) -> Result<()>) -> Result<()> {
        self.sorter.drain_from(least, sink)
    }

    fn mark(&mut self, sealed: bool) -> Result<()> {
        let (buckets, run) = match &self.sorter.scratch {
            Some(Scratch::Parted(parts)) => (Some(parts.buckets), parts.run),
            Some(Scratch::Sorted(runs)) => (None, runs.run),
            None => return Ok(()),
        };
        let layout =
            Layout { series: self.series, buckets, run, records: self.sorter.spilled, sealed };
        if self.marked == Some(layout) {
            return Ok(());
        }
        // The last run may be on its way, and the mark before stands in only while its file is kept.
        let file_of = |layout: Layout| (layout.series, layout.name());
        let is_new = self.marked.replace(layout).map(file_of) != Some(file_of(layout));
        if is_new {
            self.sorter.spare = Some(self.sorter.take_spare()?);
        }
        self.trail.leave(&Mark { layout, position: self.position });
        if is_new {
            self.runs().only_child(self.series).only_child(layout.name());
        }
        Ok(())
    }

    fn runs(&self) -> CheckpointScope {
        self.sorter.io.checkpoint.child("runs")
    }

    fn begin_series(&mut self) {
        self.series = self.trail.number();
        self.sorter.checkpoint = self.runs().child(self.series);
        self.sorter.checkpoint.clear();
    }

    /// Whether this budget can go on with such runs. Merging alone takes runs of any length.
    fn suits(&self, &Layout { buckets, run, records, sealed, .. }: &Layout) -> bool {
        let runs = records.div_ceil(run) as usize;
        (sealed || run <= self.sorter.most as u64)
            && buckets.is_none_or(|buckets| runs <= self.sorter.most_tables(buckets))
    }

    fn adopt(&mut self, layout: Layout, file: File) -> Result<()> {
        let Layout { series, buckets, run, records, .. } = layout;
        (self.series, self.marked, self.sorter.checkpoint) =
            (series, Some(layout), self.runs().only_child(series));
        let sorter = &mut self.sorter;
        // Draining has a use for more memory than a run takes.
        let room = sorter.most.min(records as usize);
        sorter.buffer = Buffer::new(room.max(16) * size_of::<R>())?;
        sorter.most = room.min(run as usize);
        (sorter.capacity, sorter.spilled) = (sorter.most, records);
        sorter.scratch = Some(match buckets {
            None => Scratch::Sorted(Runs { file, run, len: records }),
            Some(buckets) => {
                let mut parts = Parts::new(file, run, buckets);
                parts.recount::<R>(
                    records,
                    cast_slice_mut(&mut sorter.buffer),
                    sorter.io.progress,
                )?;
                Scratch::Parted(parts)
            }
        });
        Ok(())
    }

    /// A part of these records is no part of the source, so no mark is left until all are in.
    fn feed_again(&mut self, file: &File, records: u64) -> Result<()> {
        self.begin_series();
        let (progress, step) = (self.sorter.io.progress, TRANSIT / size_of::<R>());
        progress.begin("fitting the checkpoint to the budget", records, Unit::Entries);
        let mut piece = Vec::new();
        for at in (0..records).step_by(step) {
            piece.resize((records - at).min(step as u64) as usize, R::zeroed());
            file.read_at(at * size_of::<R>() as u64, cast_slice_mut(&mut piece))?;
            self.sorter.extend(&piece)?;
            progress.advance(piece.len() as u64)?;
        }
        Ok(())
    }
}
