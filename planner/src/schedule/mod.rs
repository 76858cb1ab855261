//! Chooses how each step is cut, so that it fits the budgets and takes the least time.

mod budget;
mod chain;
mod choice;
mod dense;
mod dense_by_sparse;
mod distribution;
mod entries;
mod forecast;
pub mod gpus;
mod iterative;
mod rates;
mod ring;
mod selective;
pub mod shards;
mod slabs;
mod spmm;
pub mod step_cost;
pub mod sweep_cost;
mod tiles;

use std::iter::successors;

pub use budget::{BudgetError, PROGRAM};
pub use chain::{ChainRoom, ChainSize, ChainWork};
use choice::quickest;
pub use choice::{Problem, Summary, Verdict, plan, verdict};
pub use dense::{DenseSchedule, DenseWork};
pub use dense_by_sparse::{DenseBySparse, DenseBySparseSchedule};
pub use distribution::{Distribution, GradientSchedule, GradientWork, LEAST_QUEUE_PAGE, Pointers};
pub use entries::{EntrySchedule, EntryWork};
pub use forecast::{Busy, Forecast};
pub use iterative::{
    FixedPointSchedule, FixedPointWork, Holding, Repeated, RepeatedSchedule, SvdSchedule, SvdWork,
};
pub use rates::Rates;
pub use ring::{READER, Ring, WRITER};
pub use selective::{STRIPS_AT_ONCE, SelectiveFactors, SelectiveSchedule, SelectiveWork};
pub use slabs::{Extent, Quota, SlabSchedule, SlabWork};
use spmill_matrix::{Dtype, Split, footprint::Processor};
pub use spmm::{
    FusedEnds, Grid, HostCache, MOST_PRUNED_HOPS, SHORT_JOB_SECONDS, Schedule, SpmmProblem,
    Staging, Traversal, pruning_pays,
};
pub use tiles::{Demand, Tile, Tiles};

/// The type and whereabouts of a dense matrix.
#[derive(Clone, Copy, Debug)]
pub struct DenseLocation {
    /// The type of its values.
    pub dtype: Dtype,
    /// Whether it is in memory, and not in a file.
    pub in_memory: bool,
}

/// What a step may use.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Resident memory, with [`PROGRAM`] in it and without any GPU's context.
    pub memory: u64,
    /// File cache that can be counted on.
    pub page_cache: u64,
    /// Threads that compute.
    pub threads: usize,
    /// The GPU that computes, if one does.
    pub gpu: Option<GpuBudget>,
    /// How fast it is.
    pub rates: Rates,
}

/// A GPU, as far as planning goes.
#[derive(Clone, Copy, Debug)]
pub struct GpuBudget {
    /// Bytes that may be allocated on it.
    pub memory: u64,
    /// Streams that run kernels.
    pub streams: usize,
    /// The cards that share the work, each with that memory and those streams.
    pub cards: usize,
    /// What it costs to begin.
    pub setup: gpus::GpuSetup,
}

impl Machine {
    /// Who computes.
    pub fn processor(&self) -> Processor {
        if self.gpu.is_some() { Processor::Gpu } else { Processor::Cpu }
    }

    /// The devices that share the work.
    fn cards(&self) -> u64 {
        self.gpu.map_or(1, |gpu| gpu.cards) as u64
    }

    /// Returns the size of a task that is long enough to hide its overhead.
    fn ideal_task_bytes(&self) -> u64 {
        if self.gpu.is_some() { 16 << 20 } else { self.threads.max(2) as u64 * (2 << 20) }
    }

    /// Lists the numbers of threads to try for a sweep, from as many as are `useful` down to one.
    fn team_sizes(&self, useful: u64) -> impl Iterator<Item = u64> + Clone + use<> {
        let fewer = |&threads: &u64| (threads > 1).then_some(threads * 3 / 4);
        successors(Some(useful.clamp(1, self.threads as u64)), fewer)
    }
}

/// The buffers that a back end keeps for a whole step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resident {
    /// The panels. With none, the operand is read where it lies; with two, hops go to and fro.
    pub panels: usize,
    /// Bytes in each.
    pub panel_bytes: u64,
    /// Bytes in which a GPU keeps chunks of the graph from pass to pass.
    pub graph_bytes: u64,
    /// Bytes of sums that outlive a task: a row chunk's, under inner chunks.
    pub sums_bytes: u64,
    /// Bytes of sums for the long rows of one task. Each stream has its own.
    pub partial_bytes: u64,
    /// Bytes in which each CPU thread multiplies dense tiles.
    pub worker_bytes: u64,
}

fn name(panels: Split, sums_stay: bool) -> &'static str {
    match (panels.parts(), sums_stay) {
        (_, true) => "inner chunks",
        (1, _) => "whole",
        _ => "panels",
    }
}

/// Lists counts from `fewest` up to `most`, each about a third more than the one before.
fn growing_counts(fewest: u64, most: u64) -> impl Iterator<Item = u64> {
    let more = move |&count: &u64| (count < most).then(|| most.min(count + count.div_ceil(3)));
    successors(Some(fewest), more)
}

/// Returns the `given` count of panels, or else those that are worth trying: panels of whole cache
/// lines, ever narrower, then of less.
fn panel_counts(given: Option<u64>, width: u64, line: u64) -> Vec<u64> {
    if let Some(count) = given {
        return vec![count];
    }
    let lines = width.div_ceil(line);
    let whole = successors(Some(1), |&count: &u64| Some(count + count.div_ceil(8)));
    let narrow = (1..=line).rev().map(|columns| width.div_ceil(columns));
    let mut counts: Vec<u64> = whole.take_while(|&count| count < lines).chain(narrow).collect();
    counts.dedup();
    counts
}
