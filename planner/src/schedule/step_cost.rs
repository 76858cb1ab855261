//! The cost of steps that are not products, and of the work around any step: importing, sorting
//! and printing.

use spmill_matrix::{MAX_AXIS, SparseStats};

use super::{Forecast, Machine, Tiles};

/// The most memory that sorting takes for each entry: two directions, two buffers and a weight.
const SORT_BYTES_PER_ENTRY: u64 = 64;

/// The most that the buffers of a copy, an import or an export take, however large the budget.
const MOST_BUFFER_BYTES: u64 = 192 << 20;

/// Small results are held in memory between steps in one part in so many of the budget.
const HELD_SHARE: u64 = 16;

/// A smaller budget than this holds no results between steps.
const LEAST_TO_HOLD: u64 = 32 << 20;

/// Returns the memory to set aside for results that only later steps read.
pub fn memory_for_held_results(machine: &Machine) -> u64 {
    if machine.spare() >= LEAST_TO_HOLD { machine.spare() / HELD_SHARE } else { 0 }
}

/// Returns a budget that leaves `needed` bytes once memory is set aside for held results.
pub fn budget_with_held_results(needed: u64) -> u64 {
    needed + needed / (HELD_SHARE / 2)
}

/// Returns the likely size, and the least size, of so many values written as text.
pub fn text_bytes(values: u64) -> [u64; 2] {
    [12 * values, 2 * values]
}

/// Guesses the size of a file that lists so many edges.
pub fn likely_edge_list_bytes(edges: u64) -> u64 {
    16 * edges
}

/// Guesses the number of nodes of a graph that has so many edges.
pub fn likely_nodes(edges: u64) -> u64 {
    (edges / 16).clamp(1, MAX_AXIS)
}

/// Guesses the statistics of `count` rows that are chosen from a matrix.
pub fn likely_stats_of_rows(whole: &SparseStats, count: u64) -> SparseStats {
    let nnz = (whole.nnz as f64 * count as f64 / whole.rows.max(1) as f64) as u64;
    SparseStats::estimate(count, whole.columns, nnz, whole.weights)
}

/// The bytes of files that a piece of work reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The bytes that it reads.
    pub read: u64,
    /// The bytes that it writes.
    pub written: u64,
}

impl Forecast {
    /// Prices one pass over dense tiles, whose threads need `scratch` bytes beside the ring.
    pub fn of_tile_pass(machine: &Machine, tiles: &Tiles, scratch: u64, traffic: Traffic) -> Self {
        let host_bytes = machine.overhead() + tiles.ring.footprint() + scratch;
        let mut forecast = Self { host_bytes, ..Self::default() };
        forecast.add_transfer(machine, traffic.read, traffic.written, 0);
        forecast
    }

    /// Adds an earlier pass that reduces so many bytes to a `vector` in scratch. Its running
    /// totals take up to four times that vector's bytes.
    pub fn add_reduction(&mut self, machine: &Machine, read: u64, vector: u64) {
        self.add_transfer(machine, read, vector, 0);
        self.scratch_bytes += vector;
        self.host_bytes = self.host_bytes.saturating_add(4 * vector).min(machine.memory);
    }

    /// Prices a sweep over sparse rows, whose arithmetic takes one core so many `nanoseconds`.
    pub fn of_sweep(
        machine: &Machine,
        host_bytes: u64,
        nanoseconds: u64,
        traffic: Traffic,
    ) -> Self {
        let mut forecast = Self { host_bytes, ..Self::default() };
        forecast.add_arithmetic(machine, nanoseconds as f64 / 1e9);
        forecast.add_transfer(machine, traffic.read, traffic.written, 0);
        forecast
    }

    /// Adds the sorted runs that an import writes and reads back if its entries, with their rows, do
    /// not fit half of the budget.
    pub fn add_sorted_runs(&mut self, machine: &Machine, imported: &SparseStats) {
        let runs = imported.nnz.saturating_mul(if imported.weights.is_some() { 16 } else { 8 });
        if runs > machine.spare() / 2 {
            self.add_import(machine, runs, runs, 0);
            self.scratch_bytes = self.scratch_bytes.max(runs);
        }
    }

    /// Raises the peak memory to what the phases around a step may take: at least `floor` bytes, the
    /// buffers for its `traffic`, and the memory to sort so many entries.
    pub fn allow_for_buffers(
        &mut self,
        machine: &Machine,
        floor: u64,
        traffic: Traffic,
        sorted: u64,
    ) {
        let moved = traffic.read.saturating_add(traffic.written);
        let buffers = floor + moved.saturating_mul(8).min(MOST_BUFFER_BYTES);
        let phase = buffers.saturating_add(sorted.saturating_mul(SORT_BYTES_PER_ENTRY));
        self.host_bytes = self.host_bytes.max(machine.overhead() + phase.min(machine.spare()));
    }
}

/// The counts that decide how much memory a plan itself takes: its steps, their forecasts and reports,
/// and their open files.
#[derive(Clone, Copy, Debug)]
pub struct PlanSize {
    /// The number of steps.
    pub steps: u64,
    /// The number of operands, over all steps.
    pub operands: u64,
    /// The number of inputs.
    pub inputs: u64,
    /// The number of output files.
    pub outputs: u64,
}

impl PlanSize {
    /// What is resident for each of the plan's parts throughout a job, with all its copies.
    const STEP_BYTES: u64 = 2304;
    const OPERAND_BYTES: u64 = 256;
    const INPUT_BYTES: u64 = 2 << 10;
    const OUTPUT_BYTES: u64 = 3 << 10;

    /// The program's own share of the budget covers a plan of this size, which is about 800 steps.
    const ALLOWANCE: u64 = 2 << 20;

    /// Returns the memory that must be taken out of the budget of every step.
    pub fn bytes_beyond_allowance(&self) -> u64 {
        let bytes = Self::STEP_BYTES * self.steps
            + Self::OPERAND_BYTES * self.operands
            + Self::INPUT_BYTES * self.inputs
            + Self::OUTPUT_BYTES * self.outputs;
        bytes.saturating_sub(Self::ALLOWANCE)
    }
}
