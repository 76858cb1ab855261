//! The cost of steps that are not products, and of the work around any step: importing, sorting
//! and printing.

mod guesses;
mod set_aside;

pub use guesses::{likely_edge_list_bytes, likely_nodes, likely_stats_of_rows, text_bytes};
pub use set_aside::{PlanSize, budget_with_held_results, memory_for_held_results};
use spmill_matrix::SparseStats;

use super::{Forecast, Machine, Tiles};

/// The most memory that sorting takes for each entry: two directions, two buffers and a weight.
const SORT_BYTES_PER_ENTRY: u64 = 64;

/// The most that the buffers of a copy, an import or an export take, however large the budget.
const MOST_BUFFER_BYTES: u64 = 192 << 20;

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
