//! Sizes a sweep that evaluates expressions on a sparse matrix's entries.
//!
//! Vectors that are read by column are held if they fit. Otherwise their values are first gathered for
//! every entry into scratch, a block of the vector at a time, and then stream with the entries.

use super::{BudgetError, Extent, Forecast, Machine, READER, SlabSchedule, SlabWork};

/// The nanoseconds of one core to move an entry, and to fill one register for it.
const ENTRY: u64 = 4;
const REGISTER: u64 = 1;

/// What a sweep over entries needs.
#[derive(Clone, Copy, Debug)]
pub struct EntryWork {
    /// The matrix's rows and entries, with their results.
    pub streamed: Extent,
    /// The matrix's columns.
    pub columns: u64,
    /// The bytes that all the vectors that are read by column have for each.
    pub column_bytes: u64,
    /// The registers of all the formulas.
    pub registers: u64,
    /// The bytes of each thread's scratch.
    pub scratch: u64,
    /// The memory in which a row's largest entries are found.
    pub ranking_bytes: u64,
}

/// How it runs.
#[derive(Clone, Copy, Debug)]
pub struct EntrySchedule {
    /// The sweep itself.
    pub sweep: SlabSchedule,
    /// The bytes of a vector that are held at a time to gather it, unless all are held whole.
    pub vector_block: Option<u64>,
    /// Its resident memory.
    pub host_bytes: u64,
}

impl EntryWork {
    /// Returns its time on one core, roughly.
    pub fn nanoseconds(&self) -> u64 {
        self.streamed.entries.saturating_mul(ENTRY + self.registers * REGISTER)
    }

    /// Returns the schedule with at least so many row chunks.
    pub fn plan(&self, machine: &Machine, rows: Option<u64>) -> Result<EntrySchedule, BudgetError> {
        let Self { streamed, scratch, .. } = *self;
        let nanoseconds = self.nanoseconds();
        let sweep = SlabWork { streamed, files: 2, scratch, nanoseconds, ..SlabWork::default() };
        let beside = |bytes: u64, vector_block: Option<u64>| {
            let sweep = machine.beside(bytes, |machine| sweep.plan(machine, [rows, None]))?;
            let gathering = vector_block.map_or(0, |_| machine.memory);
            let host_bytes = (sweep.host_bytes + bytes).max(gathering);
            Ok(EntrySchedule { sweep, vector_block, host_bytes })
        };
        let vectors = self.columns.saturating_mul(self.column_bytes);
        beside(self.ranking_bytes.saturating_add(vectors), None)
            .or_else(|_| beside(self.ranking_bytes, Some(machine.spare().saturating_sub(READER))))
    }

    /// Adds the cost of gathering vectors, if the schedule does that.
    pub fn add_gathering(
        &self,
        schedule: &EntrySchedule,
        machine: &Machine,
        forecast: &mut Forecast,
    ) {
        let Some(block) = schedule.vector_block else { return };
        let passes = (self.columns * self.column_bytes).div_ceil(block.max(1));
        let gathered = self.streamed.entries.saturating_mul(self.column_bytes);
        let columns = self.streamed.entries.saturating_mul(4);
        let [read, written] = [gathered.saturating_add(columns), gathered];
        forecast.add_transfer(
            machine,
            read.saturating_mul(passes),
            written.saturating_mul(passes),
            0,
        );
        forecast.scratch_bytes += gathered;
    }
}
