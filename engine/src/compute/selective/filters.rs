//! Sinks that choose among entries as those go by in row order, and pass the rest to another sink.
//!
//! Each may hold entries back until it is told that a later row has been [reached](EntrySink::reach).

use std::time::{Duration, Instant};

use spmill_kernels::cpu::selective::Best;
use spmill_matrix::{Dtype, Real, footprint};
use spmill_planner::schedule::SelectiveWork;
use spmill_storage::{Buffer, File, Result as StorageResult, checkpoint::CheckpointScope};

use super::Filter;
use crate::{
    Result,
    compute::spgemm::EntrySink,
    data::{cursor::EntryCursor, graph::Graph},
};

/// How the largest entries of each row are found.
#[derive(Clone, Copy)]
pub struct Ranking {
    /// The most entries that a row keeps.
    pub top_k: u64,
    /// The most entries that a row has to choose from.
    pub candidates: u64,
}

impl Ranking {
    /// Returns the ranking of a product's whole rows, if it has one.
    pub fn of(work: &SelectiveWork) -> Option<Self> {
        work.top_k.map(|top_k| Self { top_k, candidates: work.candidates_in(work.width) })
    }

    /// Returns the memory that it takes.
    pub fn bytes(&self) -> u64 {
        let keys = footprint::ranking_capacity(self.top_k, self.candidates);
        keys * footprint::ranking_key(Dtype::F64)
    }
}

/// Has `make` push so many `rows`, of which `sink` gets each row's largest entries, or all if there is
/// no `ranking`. Under a ranking, a row's entries may come in any order.
pub fn with_top_k(
    ranking: Option<Ranking>,
    rows: u64,
    sink: &mut dyn EntrySink,
    make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
) -> Result<()> {
    let Some(ranking) = ranking else { return make(sink) };
    let mut keys = Buffer::new(ranking.bytes() as usize)?;
    let best = Best::new(bytemuck::cast_slice_mut(&mut keys), ranking.top_k as usize, f64::LOWEST);
    Staged { stage: TopK { best, row: 0 }, next: sink }.take(rows, make)
}

/// Has `make` push the later columns of a matrix, and puts each row's `earlier` entries before them.
pub fn after(
    earlier: &Graph<'_>,
    sink: &mut dyn EntrySink,
    make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
) -> Result<()> {
    let stage = Earlier(EntryCursor::new(earlier, sink.first_row())?);
    Staged { stage, next: sink }.take(earlier.stats().rows, make)
}

/// Has `make` push so many `rows`, and lets `sink` save its state only now and then. A store's writer
/// saves all its buffers, which would soon outweigh a result that is small and slow to come.
pub fn saving_seldom(
    rows: u64,
    checkpoint: &CheckpointScope,
    sink: &mut dyn EntrySink,
    make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
) -> Result<()> {
    if sink.file().is_none() || checkpoint.fixed_wait().is_some() {
        return make(sink);
    }
    Staged { stage: Pacing { entries: 0, since: Instant::now() }, next: sink }.take(rows, make)
}

impl Filter<'_> {
    /// Has `make` push a full product of so many `rows`, computed as `T`. `sink` gets what passes.
    pub fn apply<T: Real>(
        &self,
        rows: u64,
        sink: &mut dyn EntrySink,
        make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
    ) -> Result<()> {
        let first_row = sink.first_row();
        let cursor = |pattern| EntryCursor::new(pattern, first_row);
        let stage = Dropping {
            excluded: self.excluded.iter().map(cursor).collect::<StorageResult<_>>()?,
            threshold: self.threshold_as::<T>().widen(),
            dropped: None,
        };
        Staged { stage, next: sink }.take(rows, |sink| match &self.mask {
            Some(mask) => Staged { stage: Masking(cursor(mask)?), next: sink }.take(rows, make),
            None => make(sink),
        })
    }

    /// Returns the threshold in the type of the values, as NumPy would compare it.
    pub(super) fn threshold_as<T: Real>(&self) -> T {
        self.threshold.map_or(T::LOWEST, T::round_from)
    }
}

/// One way of choosing entries.
trait Stage: Send {
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()>;

    /// Passes on all that it still owes of the rows before `row`.
    fn flush(&mut self, _row: u64, _next: &mut dyn EntrySink) -> StorageResult<()> {
        Ok(())
    }

    /// Returns whether the next sink is told of the row that has been reached.
    fn allows_saving(&mut self) -> bool {
        true
    }
}

/// A stage, with the sink that follows it.
struct Staged<'a, S> {
    stage: S,
    next: &'a mut dyn EntrySink,
}

impl<S: Stage> Staged<'_, S> {
    /// Takes all the `rows` that `make` pushes.
    fn take(
        mut self,
        rows: u64,
        make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
    ) -> Result<()> {
        make(&mut self)?;
        Ok(self.stage.flush(rows, self.next)?)
    }
}

impl<S: Stage> EntrySink for Staged<'_, S> {
    #[inline]
    fn push(&mut self, row: u32, column: u32, weight: f64) -> StorageResult<()> {
        self.stage.push((row, column, weight), self.next)
    }

    fn first_row(&self) -> u64 {
        self.next.first_row()
    }

    fn reach(&mut self, row: u64) -> StorageResult<()> {
        self.stage.flush(row, self.next)?;
        if self.stage.allows_saving() { self.next.reach(row) } else { Ok(()) }
    }

    fn file(&self) -> Option<&File> {
        self.next.file()
    }
}

/// Counts the entries and the time since the next sink could last save its state.
struct Pacing {
    entries: u64,
    since: Instant,
}

impl Pacing {
    /// Either of these is worth a save.
    const ENTRIES: u64 = 1 << 20;
    const TIME: Duration = Duration::from_secs(20);
}

impl Stage for Pacing {
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()> {
        self.entries += 1;
        next.push(entry.0, entry.1, entry.2)
    }

    fn allows_saving(&mut self) -> bool {
        let is_due = self.entries >= Self::ENTRIES || self.since.elapsed() >= Self::TIME;
        if is_due {
            *self = Self { entries: 0, since: Instant::now() };
        }
        is_due
    }
}

/// Keeps the largest entries of each row.
struct TopK<'a> {
    best: Best<'a, f64>,
    /// The row that `best` is of.
    row: u32,
}

impl Stage for TopK<'_> {
    #[inline]
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()> {
        let (row, column, weight) = entry;
        if row != self.row {
            self.flush(row.into(), next)?;
            self.row = row;
        }
        self.best.offer(column, weight);
        Ok(())
    }

    fn flush(&mut self, _: u64, next: &mut dyn EntrySink) -> StorageResult<()> {
        self.best.take().try_for_each(|(column, weight)| next.push(self.row, column, weight))
    }
}

/// Inserts the entries of earlier columns.
struct Earlier<'a>(EntryCursor<'a>);

impl Stage for Earlier<'_> {
    #[inline]
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()> {
        let (row, column, weight) = entry;
        self.flush(u64::from(row) + 1, next)?;
        next.push(row, column, weight)
    }

    fn flush(&mut self, row: u64, next: &mut dyn EntrySink) -> StorageResult<()> {
        while let Some((row, column, weight)) = self.0.next_before((row, 0))? {
            next.push(row, column, weight)?;
        }
        Ok(())
    }
}

/// Keeps exactly the entries of a mask. Those that nothing is pushed to are 0.
struct Masking<'a>(EntryCursor<'a>);

impl Stage for Masking<'_> {
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()> {
        let (row, column, weight) = entry;
        let end = (row.into(), u64::from(column) + 1);
        while let Some((own_row, own_column, _)) = self.0.next_before(end)? {
            let has_terms = (own_row, own_column) == (row, column);
            next.push(own_row, own_column, if has_terms { weight } else { 0.0 })?;
        }
        Ok(())
    }

    fn flush(&mut self, row: u64, next: &mut dyn EntrySink) -> StorageResult<()> {
        while let Some((row, column, _)) = self.0.next_before((row, 0))? {
            next.push(row, column, 0.0)?;
        }
        Ok(())
    }
}

/// Drops the positions of some patterns, and the values below a threshold.
struct Dropping<'a> {
    excluded: Vec<EntryCursor<'a>>,
    threshold: f64,
    /// The last position that was excluded. A mask may have it several times.
    dropped: Option<(u32, u32)>,
}

impl Stage for Dropping<'_> {
    fn push(&mut self, entry: (u32, u32, f64), next: &mut dyn EntrySink) -> StorageResult<()> {
        let (row, column, weight) = entry;
        for pattern in &mut self.excluded {
            let end = (row.into(), u64::from(column) + 1);
            while let Some((own_row, own_column, _)) = pattern.next_before(end)? {
                self.dropped = self.dropped.max(Some((own_row, own_column)));
            }
        }
        if self.dropped == Some((row, column)) || weight < self.threshold {
            return Ok(());
        }
        next.push(row, column, weight)
    }
}
