//! SpMM: runs the schedule of a sparse-by-dense product, or of a series of hops.
//!
//! 1. One pass over the graph sums its degrees ([`normalization`]) and takes the chosen rows ([`subgraph`]).
//! 2. Each hop gets its graph, pruned and tiled ([`hop_plan`]). Meanwhile X is laid out in panels ([`layout`]).
//! 3. Each panel is taken through its hops ([`runner`]), from wherever an earlier run left it ([`panel_run`]).
//! 4. The results' panels are put together ([`result`]).

mod checkpoint_policy;
mod column_slice;
mod epilogue;
mod gpu_cache;
mod hop;
mod hop_plan;
mod inner_pass;
mod layout;
mod normalization;
mod panel_load;
mod panel_pass;
mod panel_run;
mod pruning;
mod repeated;
mod result;
mod row_norms;
mod runner;
mod saved_hops;
mod staged;
mod subgraph;
mod tiles;
mod tiling;
mod view;

use std::{collections::BTreeMap, ops::Range, time::Duration};

use hop_plan::HopPlans;
use layout::Layout;
pub use normalization::Scaling;
use normalization::{Degrees, Normalization};
pub use repeated::RepeatedSpmm;
pub use result::SpmmOutput;
use result::{PanelledResult, Results};
use runner::{HopRunner, HopSettings};
use saved_hops::SavedHops;
use spmill_kernels::Blend;
use spmill_matrix::{Bytes, Reduce};
use spmill_planner::schedule::{SHORT_JOB_SECONDS, Schedule, SpmmProblem, pruning_pays};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};
use staged::DenseOperand;
use subgraph::Subgraph;
pub use view::{materialize, with_loops};

use super::select::RowSelection;
use crate::{
    Result,
    data::{graph::Graph, row_values::RowValues},
    exec::{
        host::ExecContext,
        overlap::{LEAST_TO_OVERLAP, overlap},
    },
};

/// The most memory that laying out X has use for.
const MOST_FOR_LAYOUT: u64 = 64 << 20;

/// What is multiplied.
pub struct Spmm<'a> {
    pub graph: Graph<'a>,
    pub scaling: Scaling<'a>,
    pub reduce: Reduce,
    pub blend: Blend,
    /// For each row, whether it is reset to `x` after each hop.
    pub fixed: Option<RowValues>,
    pub x: Dense<'a>,
    /// The rows that results have, if not all.
    pub picks: Option<&'a RowSelection>,
    /// The weight of each hop from 0, if the hops are summed.
    pub weights: Option<Vec<f64>>,
    /// Where the product keeps its work.
    pub checkpoint: CheckpointScope,
}

/// A product with the schedule that it runs under.
struct Scheduled<'s, 'a> {
    spmm: &'s Spmm<'a>,
    problem: &'s SpmmProblem,
    schedule: &'s Schedule,
    exec: &'s ExecContext<'s>,
}

/// What one pass over the whole graph finds.
struct FirstPass {
    normalization: Normalization,
    /// The chosen rows, if there are any.
    last_hop: Option<Subgraph>,
}

impl<'a> Spmm<'a> {
    /// Fills whatever the `drafts` of its results still lack.
    pub fn run(
        &self,
        mut drafts: BTreeMap<SpmmOutput, Dense<'a>>,
        problem: &SpmmProblem,
        schedule: &Schedule,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let hop_0 = drafts.remove(&SpmmOutput::Hop(0));
        let mut results = Results::open(drafts, &self.checkpoint.child("mosaics"), exec.io)?;
        let lacking: Vec<_> = schedule.panels.iter().filter(|panel| results.lack(panel)).collect();
        if !lacking.is_empty() {
            let scheduled = Scheduled { spmm: self, problem, schedule, exec };
            scheduled.multiply(&lacking, hop_0.as_ref(), &mut results)?;
        } else if let Some(hop_0) = &hop_0 {
            layout::copy_hop_0(exec, &self.x, self.picks, hop_0)?;
        }
        for name in ["hops", "staged", "tiles"] {
            self.checkpoint.child(name).clear();
        }
        results.assemble(&exec.with_less_memory(schedule.cache.result_bytes))
    }
}

impl<'s, 'a> Scheduled<'s, 'a> {
    /// Computes the `lacking` panels of the results.
    fn multiply(
        &self,
        lacking: &[Range<u64>],
        hop_0: Option<&Dense<'a>>,
        results: &mut Results<'a>,
    ) -> Result<()> {
        let &Self { spmm, problem, schedule, exec } = self;
        let (normalization, mut plans, operand) = self.prepare(lacking, hop_0)?;

        let sum_rows = results.get(SpmmOutput::Sum).map(PanelledResult::rows);
        let saved = SavedHops::new(&spmm.checkpoint.child("hops"), problem, &plans, sum_rows);
        let mut runs = panel_run::remaining(problem, schedule, results, &saved, exec.io)?;
        let beside_panels = exec.with_less_memory(schedule.cache.panel_bytes);
        let scales = normalization.operand_scales.as_ref();
        panel_run::restage(&mut runs, scales, problem.operand(), &beside_panels)?;

        // A short fixed time between checkpoints asks for every finished panel to be kept.
        let is_long = |wait: Duration| wait.as_secs_f64() > SHORT_JOB_SECONDS;
        let in_memory =
            schedule.cache.result_bytes > 0 && spmm.checkpoint.fixed_wait().is_none_or(is_long);
        results.make_room(runs.iter().map(|run| &run.columns), in_memory, exec.io)?;
        plans.cache_graphs(schedule.cache.graph_bytes, problem.real(), exec.io)?;

        let settings = HopSettings {
            reduce: spmm.reduce,
            blend: spmm.blend,
            adds_loops: normalization.adds_loops,
            picks: spmm.picks,
            sum_weights: spmm.weights.as_deref(),
        };
        let (plans, operand, saved) = (&plans, &operand, &saved);
        HopRunner { settings, problem, schedule, exec, plans, operand, results, saved }.run(&runs)
    }

    /// Sums the degrees and takes the subgraph of the chosen rows, in one pass over the graph.
    fn first_pass(&self, io: IoContext<'_>) -> Result<FirstPass> {
        let Self { spmm, problem, .. } = self;
        let mut degrees = Degrees::new(&spmm.graph, &spmm.scaling, problem.real(), io)?;
        let last_hop = match spmm.picks {
            Some(picks) => {
                let wanted = subgraph::Wanted { shifts: problem.arg, reads: problem.hops > 1 };
                Some(Subgraph::extract(&spmm.graph, picks, wanted, Some(&mut degrees), io)?)
            }
            None => degrees.sum(io).map(|()| None)?,
        };
        Ok(FirstPass { normalization: degrees.finish(io)?, last_hop })
    }

    /// Gives each hop its graph, pruned as far as that pays, and its tasks.
    fn plan_hops(
        &self,
        first: FirstPass,
        io: IoContext<'_>,
    ) -> Result<(Normalization, HopPlans<'a>)> {
        let (&Self { spmm, problem, schedule, exec }, normalization) = (self, first.normalization);
        let pays = |rows, entries| pruning_pays(problem, &exec.machine, schedule, rows, entries);
        let pruned = match first.last_hop {
            Some(last) => pruning::prune(&spmm.graph, last, problem.hops, pays, io)?,
            None => Vec::new(),
        };
        let io = IoContext { checkpoint: &spmm.checkpoint.child("tiles"), ..io };
        let factors = normalization.row_factors(spmm.fixed.clone());
        let plans =
            HopPlans::new(&spmm.graph, factors, spmm.picks, pruned, (problem, schedule), io)?;
        Ok((normalization, plans))
    }

    /// Prepares the graph and lays out X. The first keeps a core busy and the second the disk, so they
    /// run side by side where the memory allows.
    fn prepare(
        &self,
        lacking: &[Range<u64>],
        hop_0: Option<&Dense<'a>>,
    ) -> Result<(Normalization, HopPlans<'a>, DenseOperand<'a>)> {
        let &Self { spmm, problem, schedule, exec } = self;
        // A layout that scales the rows of X has to wait for the degrees.
        let is_scaled = layout::scales_rows(schedule);
        let early = is_scaled.then(|| self.first_pass(exec.io)).transpose()?;
        let scales = early.as_ref().and_then(|first| first.normalization.operand_scales.clone());
        let prepare_graph = |io: IoContext<'_>| {
            let first = early.map_or_else(|| self.first_pass(io), Ok)?;
            self.plan_hops(first, io)
        };
        let layout = Layout {
            x: &spmm.x,
            scales: scales.as_ref(),
            picks: spmm.picks,
            hop_0,
            lacking,
            problem,
            schedule,
            checkpoint: spmm.checkpoint.child("staged"),
        };

        let beside_panels = exec.with_less_memory(schedule.cache.panel_bytes);
        let spare = beside_panels.machine.spare();
        let memory = beside_panels.io.memory.0.min(spare);
        let for_layout = (memory / 3).min(MOST_FOR_LAYOUT);
        let ((normalization, plans), mut operand) =
            if memory >= LEAST_TO_OVERLAP.0 && layout.can_overlap(for_layout) {
                let for_graph = IoContext { memory: Bytes(memory - for_layout), ..exec.io };
                let lay_out = || layout.run(&beside_panels.with_less_memory(spare - for_layout));
                overlap(for_graph, prepare_graph, lay_out)?
            } else {
                (prepare_graph(exec.io)?, layout.run(&beside_panels)?)
            };
        operand.scales = normalization.operand_scales.clone().filter(|_| !is_scaled);
        Ok((normalization, plans, operand))
    }
}
