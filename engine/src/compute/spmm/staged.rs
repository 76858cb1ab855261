//! The dense operand of the first hop: as it was given, or laid out in panels in scratch and in memory.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Mutex,
};

use spmill_matrix::{Dtype, Shape, lock};
use spmill_storage::{Progress, dense::Dense};

use super::column_slice::ColumnSlice;
use crate::{Error, Result, data::row_values::RowValues};

/// A panel is read ahead this many bytes at a time.
const READ_BYTES: u64 = 4 << 20;

pub struct DenseOperand<'a> {
    pub x: Dense<'a>,
    pub staged: Option<StagedPanels>,
    /// The scales that its rows still lack.
    pub scales: Option<RowValues>,
    /// Hop 0, unscaled, unless the operand itself serves as that.
    pub origin: Option<Dense<'a>>,
}

impl<'a> DenseOperand<'a> {
    /// Some columns of the first hop's operand, which lie in one of the schedule's panels.
    pub fn slice(&self, columns: &Range<u64>) -> ColumnSlice<'a> {
        match &self.staged {
            Some(staged) => staged.slice(columns),
            None => ColumnSlice::of(&self.x, columns),
        }
    }
}

/// Panels in a scratch file, of which some are in memory instead.
pub struct StagedPanels {
    file: Dense<'static>,
    cache: Mutex<PanelCache>,
}

struct PanelCache {
    /// The panels in memory, by their numbers.
    held: BTreeMap<u64, Dense<'static>>,
    /// How many more there is room for.
    free: usize,
    /// The panels in the file that are worth reading ahead, in the order of their use.
    upcoming: VecDeque<u64>,
}

impl StagedPanels {
    /// Takes the panels that are `held`. The `spilled` ones are in the `file`.
    pub fn new(
        file: Dense<'static>,
        held: BTreeMap<u64, Dense<'static>>,
        spilled: impl Iterator<Item = u64>,
    ) -> Self {
        // A lone panel's room is free only once the next panel is wanted, which is too late.
        let reads_ahead = held.len() >= 2 && file.file().is_some_and(|file| file.reads_directly());
        let upcoming = spilled.filter(|_| reads_ahead).collect();
        Self { file, cache: Mutex::new(PanelCache { held, free: 0, upcoming }) }
    }

    /// Zeros in memory, for the panel of these `columns`.
    pub fn allocate(rows: u64, columns: &Range<u64>, dtype: Dtype) -> Result<Dense<'static>> {
        let shape = Shape::new(&[rows, columns.end - columns.start]).map_err(Error::job)?;
        Ok(Dense::held(shape, dtype)?)
    }

    fn slice(&self, columns: &Range<u64>) -> ColumnSlice<'static> {
        let (number, start) = self.file.panels().locate(columns.start);
        let mut cache = lock(&self.cache);
        cache.upcoming.retain(|&later| later > number);
        match cache.held.get(&number) {
            Some(panel) => ColumnSlice::of(panel, &(start..start + (columns.end - columns.start))),
            None => ColumnSlice::of(&self.file, columns),
        }
    }

    /// Frees the panel that ends with these columns, whose hops are all done.
    pub fn release(&self, columns: &Range<u64>) {
        let (number, _) = self.file.panels().locate(columns.start);
        let mut cache = lock(&self.cache);
        if self.file.panels().part(number).end == columns.end {
            cache.free += usize::from(cache.held.remove(&number).is_some());
        }
    }

    /// Takes the number of the next panel to read ahead, if there is one and there is room for it.
    pub fn claim_upcoming(&self) -> Option<u64> {
        let mut cache = lock(&self.cache);
        let free = cache.free.checked_sub(1)?;
        let number = cache.upcoming.pop_front()?;
        cache.free = free;
        Some(number)
    }

    /// Brings a panel that was claimed into memory.
    pub fn read_ahead(&self, number: u64, progress: &dyn Progress) -> Result<()> {
        let (rows, columns) = (self.file.shape().rows(), self.file.panels().part(number));
        let panel = Self::allocate(rows, &columns, self.file.dtype())?;
        let width = columns.end - columns.start;
        let step = READ_BYTES.div_ceil(width * self.file.dtype().size() as u64);
        for rows in crate::ranges(0..rows, step) {
            let mut into = panel.claim(rows.clone(), 0..width).expect("the panel is in memory");
            self.file.read([rows.start, columns.start], &mut into.view_mut())?;
            progress.advance(0)?;
        }
        lock(&self.cache).held.insert(number, panel);
        Ok(())
    }
}
