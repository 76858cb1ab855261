//! Block Lanczos for the SVD. Its basis is on the *near* side, which is the shorter axis of the matrix.

use spmill_matrix::Dtype;

use super::{Holding, Repeated, RepeatedSchedule, VectorPasses, beside};
use crate::{
    job::Chunks,
    schedule::{Machine, Problem, Summary, dense::CORE_TERMS, quickest},
};

/// A block's rows are whole cache lines.
const GRAIN: u64 = 16;

/// A wider block gains nothing in its products.
const WIDEST_BLOCK: u64 = 128;

/// The basis is restarted at so many blocks, or so many columns, unless the rank needs more. Its cost
/// grows with the square of its size, and that of the projection's eigenvectors with the cube.
const MOST_BLOCKS: u64 = 16;
const MOST_COLUMNS: u64 = 1024;

/// The blocks that a restart needs beyond those of the rank: one more to keep, and two to grow by.
const SPARE_BLOCKS: u64 = 3;

/// The blocks of each side that a step works on, beside those that it keeps.
const WORKING_BLOCKS: u64 = 3;

/// The copies of the projection that its eigenvectors take for a moment.
const SOLVER_COPIES: u64 = 3;

/// Seconds that a core takes for those, for each cubed column.
const SOLVER_SECONDS: f64 = 2.5e-9;

/// What is to be factored.
#[derive(Clone, Copy, Debug)]
pub struct SvdWork {
    /// The product from the near side to the far one, and the product back. Each is of one block.
    pub products: [Repeated; 2],
    /// The lengths of the near axis and of the far one.
    pub lengths: [u64; 2],
    /// The number of singular values.
    pub rank: u64,
    /// The columns of a block.
    pub block: u64,
    /// The type that is computed in.
    pub real: Dtype,
}

/// How an SVD runs.
#[derive(Clone, Debug)]
pub struct SvdSchedule {
    /// How each of the two products runs.
    pub products: [RepeatedSchedule; 2],
    /// The number of blocks at which the basis is restarted.
    pub capacity: u64,
    /// What stays in memory.
    pub holding: Holding,
    /// The bytes of that, and of the projection.
    pub held_bytes: u64,
    summary: Summary,
}

impl SvdWork {
    /// The rows whose overlaps are summed on their own.
    pub const STRIP_ROWS: u64 = 512;

    /// The width of block that is fastest for a rank. A narrower one needs a smaller basis, and a wider
    /// one fewer passes over the matrix.
    pub fn quick_block(rank: u64) -> u64 {
        rank.div_ceil(2).min(WIDEST_BLOCK).next_multiple_of(GRAIN)
    }

    /// The width of block that finds every copy of a repeated singular value.
    pub fn safe_block(rank: u64) -> u64 {
        rank.next_multiple_of(GRAIN)
    }

    /// The blocks that hold the wanted vectors.
    pub fn wanted_blocks(&self) -> u64 {
        self.rank.div_ceil(self.block)
    }

    /// The blocks that a restart keeps of a basis with this `capacity`.
    pub fn kept_blocks(&self, capacity: u64) -> u64 {
        (self.wanted_blocks() + capacity) / 2
    }

    /// The number of steps that is typical of a graph.
    pub fn likely_steps(&self) -> u64 {
        (4 * self.wanted_blocks() + 6).min(self.lengths[0].div_ceil(self.block))
    }

    /// The capacities that are worth trying, from the largest. One that nearly spans the axis spans it.
    fn capacities(&self) -> impl Iterator<Item = u64> + use<> {
        let (wanted, whole) = (self.wanted_blocks(), self.lengths[0].div_ceil(self.block));
        let least = wanted + SPARE_BLOCKS;
        let most = MOST_BLOCKS.min(MOST_COLUMNS / self.block).max(3 * wanted).max(least);
        (least.min(whole)..=most.min(whole))
            .rev()
            .map(move |blocks| if blocks + 1 >= whole { whole } else { blocks })
    }

    fn fit(
        &self,
        machine: &Machine,
        given: Chunks,
        holding: Holding,
        capacity: u64,
    ) -> Option<SvdSchedule> {
        let (columns, row_bytes) = (capacity * self.block, self.block * self.real.size() as u64);
        let [near, far] = self.lengths.map(|length| length.saturating_mul(row_bytes));
        let near_blocks = capacity + self.kept_blocks(capacity) + WORKING_BLOCKS;
        let far_blocks = 2 * self.wanted_blocks() + WORKING_BLOCKS;
        let footprint =
            near.saturating_mul(near_blocks).saturating_add(far.saturating_mul(far_blocks));

        let graph_bytes = self.products.iter().map(|product| product.held_bytes(holding));
        let large =
            graph_bytes.fold(if holding.vectors { footprint } else { 0 }, u64::saturating_add);
        let projection = columns.saturating_mul(columns).saturating_mul(8);
        let mut left = beside(machine, large)?;
        left.require(projection.saturating_mul(1 + SOLVER_COPIES).min(1 << 60)).ok()?;
        // The eigenvectors, and the weights that are made of them, outlast the solver.
        left.memory -= 2 * projection;
        let held_bytes = large + 2 * projection;

        let steps = self.likely_steps();
        let (out, mut summary) =
            self.products[0].schedule(holding, &left, given, steps + self.wanted_blocks())?;
        let (back, of_back) = self.products[1].schedule(holding, &left, given, steps)?;
        summary.forecast.add_later(&of_back.forecast);

        // Each step reads the basis twice, and works on a few blocks more.
        let blocks_read = (steps * (steps.min(capacity) + 8)) as f64;
        let terms = blocks_read * self.lengths[0] as f64 * self.block.pow(2) as f64;
        let solver_seconds = SOLVER_SECONDS * ((steps.min(capacity) * self.block) as f64).powi(3);
        let passes = VectorPasses {
            read: blocks_read * near as f64,
            written: (2 * steps) as f64 * near as f64,
            core_seconds: terms / CORE_TERMS + solver_seconds * machine.threads as f64,
            footprint,
            strip_bytes: (Self::STRIP_ROWS * near_blocks * row_bytes)
                .saturating_add(8 * (columns + self.block) * self.block),
        };
        summary.forecast = passes.add_to(summary.forecast, holding, (&left, held_bytes))?;
        summary.sorts = true;
        Some(SvdSchedule { products: [out, back], capacity, holding, held_bytes, summary })
    }
}

impl Problem for SvdWork {
    type Schedule = SvdSchedule;

    fn candidates(&self, machine: &Machine, given: Chunks) -> impl Iterator<Item = SvdSchedule> {
        // A smaller basis needs more products, so only the largest that can run at all is tried.
        let all_with = move |capacity| {
            let fit = |holding| self.fit(machine, given, holding, capacity);
            Vec::from_iter(Holding::choices(machine).filter_map(fit))
        };
        self.capacities().map(all_with).find(|all| !all.is_empty()).into_iter().flatten()
    }

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<SvdSchedule> {
        quickest(self.candidates(machine, given), |schedule| &schedule.summary.forecast)
    }

    fn summary(schedule: &SvdSchedule) -> Summary {
        schedule.summary
    }
}
