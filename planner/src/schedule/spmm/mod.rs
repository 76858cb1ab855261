//! Chooses how one sparse-by-dense product, or one series of hops, is cut.
//!
//! [`fit`] turns a few choices into a schedule whose every buffer is sized and inside the budgets, or
//! into nothing. [`cost`] says how long that would take, and [`gpu_cache`] and [`host_cache`] spend the
//! memory that is left. The search tries the choices that the given counts leave open, and takes the fastest.

mod cost;
mod fit;
mod gpu_cache;
mod host_cache;
mod pruning;
#[cfg(test)]
mod tests;

pub use cost::pruning_pays;
use fit::Residence;
pub use host_cache::{HostCache, SHORT_JOB_SECONDS};
pub use pruning::MOST_PRUNED_HOPS;
use spmill_matrix::{Dtype, LINE, SparseStats, Split};

use super::{
    DenseLocation, Forecast, Machine, Problem, Resident, Ring, Summary, name, panel_counts,
    quickest,
};
use crate::{cut::Weights, job::Chunks};

/// What is to be computed: `hops` products of one sparse matrix, each with the one before.
#[derive(Clone, Copy, Debug)]
pub struct SpmmProblem {
    /// The sparse operand.
    pub graph: SparseStats,
    /// Whether it is the caller's own arrays.
    pub graph_in_memory: bool,
    /// The columns of the dense operand.
    pub width: u64,
    /// The dense operand.
    pub x: DenseLocation,
    /// Whether it is stored row by row, and not as a batch or in Fortran order.
    pub x_row_major: bool,
    /// The largest power of two, up to a cache line, that divides the address of its first value.
    pub x_alignment: usize,
    /// The results. Of several types, the widest; in memory only if all are.
    pub out: DenseLocation,
    /// The number of products.
    pub hops: u64,
    /// The 16-bit type to which their operands are rounded, if any. They are then computed in f32.
    pub hop_dtype: Option<Dtype>,
    /// How many of them are results.
    pub kept: u64,
    /// The rows that results have, if not all. The last product computes only these.
    pub picked: Option<u64>,
    /// Whether one result is a weighted sum of the hops.
    pub sums_hops: bool,
    /// Whether an arg is written too.
    pub arg: bool,
    /// Whether rows of the operand are scaled before they are used.
    pub scales_operand: bool,
    /// Whether rows of the result are.
    pub scales_result: bool,
    /// Whether each row gets the operand's own row added.
    pub adds_loops: bool,
    /// Whether each hop reads the rows of hop 0, to teleport to them or to fix them.
    pub revisits_x: bool,
    /// Whether a hop that could stay resident may go to scratch all the same, for a checkpoint.
    pub saves_hops: bool,
    /// Which of its dense matrices are never stored.
    pub fused: FusedEnds,
}

/// The ends of a product at which other steps share its passes.
#[derive(Clone, Copy, Debug, Default)]
pub struct FusedEnds {
    /// Whether the dense operand is computed as it is read, and so should be read only once.
    pub x: bool,
    /// Whether the result's rows are handed to other steps, and not written.
    pub out: bool,
}

impl SpmmProblem {
    /// One product of a store, with nothing added or scaled, whose operand is stored row by row.
    pub fn plain(graph: SparseStats, width: u64, x: DenseLocation, out: DenseLocation) -> Self {
        Self {
            graph,
            graph_in_memory: false,
            width,
            x,
            x_row_major: true,
            x_alignment: LINE,
            out,
            hops: 1,
            hop_dtype: None,
            kept: 1,
            picked: None,
            sums_hops: false,
            arg: false,
            scales_operand: false,
            scales_result: false,
            adds_loops: false,
            revisits_x: false,
            saves_hops: false,
            fused: FusedEnds::default(),
        }
    }

    /// Whether a hop is the sum of its terms, with nothing added, scaled or rounded.
    pub(super) fn is_plain(&self) -> bool {
        let is_scaled = self.scales_operand || self.scales_result;
        !(is_scaled || self.adds_loops || self.revisits_x || self.hop_dtype.is_some())
    }

    /// The bytes of the sparse operand in memory, with any subgraphs.
    pub(super) fn resident_graph_bytes(&self) -> u64 {
        let entries = self.graph.nnz.saturating_mul(4 + self.weight_bytes());
        self.with_subgraphs(entries.saturating_add(8 * (self.graph.rows + 1)))
    }

    /// The bytes of an entry's weight, if it has one, in the type that is computed in.
    fn weight_bytes(&self) -> u64 {
        self.graph.weights.map_or(0, |_| self.real().size() as u64)
    }

    /// Adds to the room for the `whole` graph that for the subgraphs of any chosen rows, which are
    /// seldom more than the whole.
    fn with_subgraphs(&self, whole: u64) -> u64 {
        if self.picked.is_some() && self.hops > 1 { whole.saturating_mul(2) } else { whole }
    }

    /// Whether a schedule streams the graph itself, and not its tiles, more than once.
    fn rereads_graph(&self, schedule: &Schedule) -> bool {
        let passes = self.hops * schedule.panels.parts();
        passes > 1 && matches!(schedule.traversal, Traversal::Panel { .. })
    }

    /// The cost of so many `hops` under a schedule that was made for one.
    pub(super) fn forecast_of_hops(
        &self,
        hops: u64,
        machine: &Machine,
        schedule: &Schedule,
    ) -> Forecast {
        cost::forecast(&Self { hops, ..*self }, machine, schedule)
    }

    /// The type that is computed in.
    pub fn real(&self) -> Dtype {
        match self.hop_dtype {
            Some(dtype) => dtype.real(),
            None if self.out.dtype == Dtype::F64 => Dtype::F64,
            None => self.x.dtype.real(),
        }
    }

    /// The type in which kernels read the operand. f16 stays as it is where nothing would round it.
    pub fn operand(&self) -> Dtype {
        let alone = self.hops == 1 && !self.scales_operand && !self.revisits_x && !self.sums_hops;
        let untouched = alone && self.x.dtype.is_element() && self.real() == self.x.dtype.real();
        self.hop_dtype.unwrap_or(if untouched { self.x.dtype } else { self.real() })
    }

    /// Whether the first hop can gather from the operand as it is stored.
    fn is_ready(&self) -> bool {
        let is_in_rows = self.x_row_major && !self.fused.x;
        is_in_rows && self.x.dtype == self.operand() && !self.scales_operand
    }

    /// Whether hops read the rows of hop 0 again, unscaled and in the type that is computed in.
    fn needs_origin(&self) -> bool {
        self.revisits_x || self.sums_hops
    }

    /// The bytes of the sparse operand as a raw store.
    fn graph_bytes(&self) -> f64 {
        8.0 * self.graph.rows as f64 + self.entry_bytes() * self.graph.nnz as f64
    }

    /// The bytes of the dense operand as it is stored.
    fn x_bytes(&self) -> u64 {
        self.graph.columns.saturating_mul(self.width).saturating_mul(self.x.dtype.size() as u64)
    }

    fn entry_bytes(&self) -> f64 {
        4.0 + self.graph.weights.map_or(0.0, |dtype| dtype.size() as f64)
    }

    /// The bytes of all the results.
    fn result_bytes(&self) -> u64 {
        let value_bytes = self.kept * self.out.dtype.size() as u64 + 8 * u64::from(self.arg);
        let rows = self.picked.unwrap_or(self.graph.rows);
        rows.saturating_mul(self.width).saturating_mul(value_bytes)
    }

    /// Whether writers work on finished rows, which then wait in their slot unrounded.
    fn reworks_rows(&self) -> bool {
        self.picked.is_some()
            || self.sums_hops
            || self.out.dtype.size() < 4 && !self.out.dtype.is_element()
    }
}

/// How a step runs.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The column chunks. A panel runs all its hops before the next starts.
    pub panels: Split,
    /// The row chunks.
    pub row_chunks: u64,
    /// What stays, and what streams past it.
    pub traversal: Traversal,
    /// How the operand is first laid out in panels, if it is.
    pub staging: Option<Staging>,
    /// Whether hops need a copy of it that is in panels and converted, but not scaled.
    pub stages_origin: bool,
    /// Whether results go to scratch in panels, and are put together at the end.
    pub assembles: bool,
    /// The slots and threads of the pipeline.
    pub ring: Ring,
    /// The back end's own buffers.
    pub resident: Resident,
    /// What the rest of the host's budget holds.
    pub cache: HostCache,
    /// What it will cost.
    pub forecast: Forecast,
}

/// The form in which the dense operand is laid out.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    /// The type of its values.
    pub dtype: Dtype,
    /// Whether its rows are scaled and rounded already. If not, that is done as they are placed in a panel.
    pub scaled: bool,
}

/// What stays on the device that computes, and what streams past it.
#[derive(Clone, Copy, Debug)]
pub enum Traversal {
    /// A panel of the operand stays. Row chunks of the graph and of the result stream past.
    Panel {
        /// The work by which rows are cut.
        weights: Weights,
    },
    /// A row chunk of sums stays. Windows of the operand stream past, each with its tiles.
    Inner(Grid),
}

/// How a row chunk is cut under inner chunks.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The inner chunks.
    pub windows: Split,
    /// The most entries in a tile.
    pub tile_entries: u64,
    /// The most rows that are finished at a time.
    pub finish_rows: u64,
}

impl Schedule {
    /// The number of inner chunks.
    pub fn inner_chunks(&self) -> u64 {
        match self.traversal {
            Traversal::Panel { .. } => 1,
            Traversal::Inner(grid) => grid.windows.parts(),
        }
    }

    /// Which of the three schedules it is.
    pub fn name(&self) -> &'static str {
        name(self.panels, matches!(self.traversal, Traversal::Inner(_)))
    }
}

impl Problem for SpmmProblem {
    type Schedule = Schedule;

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<Schedule> {
        // For one product, cutting an operand that fits can only add work. A file that cannot be used
        // where it lies is different, since it may be cheaper to stream than to hold.
        let is_at_hand =
            self.x.in_memory || self.is_ready() && self.x_bytes() <= machine.page_cache;
        if self.hops == 1 && is_at_hand && given.columns.or(given.inner).is_none() {
            let whole = self.fastest(machine, given.columns(1).inner(1));
            if whole.is_some() {
                return whole;
            }
        }
        quickest(self.candidates(machine, given), |schedule| &schedule.forecast)
    }

    fn candidates(&self, machine: &Machine, given: Chunks) -> impl Iterator<Item = Schedule> {
        let residences: &[Residence] = match given.inner.map(|inner| inner.min(self.graph.columns))
        {
            Some(..=1) => &Residence::ALL[..3],
            Some(_) => &[Residence::Sums],
            None => &Residence::ALL,
        };
        let line = (LINE / self.operand().size()) as u64;
        let mut counts = panel_counts(given.columns, self.width, line);
        // Cards that take a panel each can keep it for all its hops. Those that share one cannot.
        let cards = machine.cards();
        let is_wide = cards == 1 || self.hops > 1 && self.width >= cards * line;
        counts.retain(|&count| count >= cards || !is_wide || given.columns.is_some());
        let choices = counts.into_iter().flat_map(move |count| {
            let keeps_hops = is_wide && count >= cards;
            let allowed =
                move |&&residence: &&Residence| residence != Residence::TwoPanels || keeps_hops;
            residences.iter().filter(allowed).map(move |&residence| (count, residence))
        });
        let candidates = choices.flat_map(move |(count, residence)| {
            let panels = Split::grained(self.width, count, line);
            [false, true].map(|stages| fit::fit(self, machine, given, panels, residence, stages))
        });
        candidates.flatten()
    }

    fn summary(schedule: &Schedule) -> Summary {
        Summary {
            name: schedule.name(),
            chunks: [schedule.row_chunks, schedule.panels.parts(), schedule.inner_chunks()],
            sorts: matches!(schedule.traversal, Traversal::Inner(_)),
            forecast: schedule.forecast,
        }
    }
}
