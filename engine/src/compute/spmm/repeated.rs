//! One hop that is taken again and again, by a method that works on its result in between.
//! The degrees are summed and the tiles are cut once.

use spmill_kernels::Blend;
use spmill_matrix::{Csr, Reduce, Split};
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::{
    hop_plan::HopPlans,
    layout::{Layout, scales_rows},
    normalization::{Degrees, Normalization, Scaling},
    panel_run::PanelRun,
    result::{Results, SpmmOutput},
    runner::{HopRunner, HopSettings},
    saved_hops::SavedHops,
};
use crate::{
    Result,
    data::{graph::Graph, row_values::RowValues},
    exec::host::ExecContext,
};

pub struct RepeatedSpmm<'a> {
    problem: SpmmProblem,
    schedule: Schedule,
    blend: Blend,
    normalization: Normalization,
    plans: HopPlans<'a>,
}

impl<'a> RepeatedSpmm<'a> {
    /// Prepares a hop, whose `fixed` rows are reset to hop 0. The graph is read into memory if it fits
    /// `graph_bytes`.
    pub fn new(
        graph: &Graph<'a>,
        (scaling, blend, fixed): (&Scaling<'_>, Blend, Option<RowValues>),
        (problem, schedule, graph_bytes): (&SpmmProblem, &Schedule, u64),
        io: IoContext<'_>,
    ) -> Result<Self> {
        let unsaved = IoContext { checkpoint: const { &CheckpointScope::NONE }, ..io };
        let mut degrees = Degrees::new(graph, scaling, problem.real(), unsaved)?;
        degrees.sum(unsaved)?;
        let normalization = degrees.finish(unsaved)?;
        let factors = normalization.row_factors(fixed);
        let mut plans = HopPlans::new(graph, factors, None, Vec::new(), (problem, schedule), io)?;
        plans.cache_graphs(graph_bytes, problem.real(), io)?;
        Ok(Self { problem: *problem, schedule: schedule.clone(), blend, normalization, plans })
    }

    /// Returns the graph if it is in memory, and a hop does not clamp. The planner has ruled out all else
    /// that a hop may do beside multiplying, wherever it leaves room for layouts.
    pub fn plain_matrix(&self) -> Option<Csr<'_>> {
        match self.plans.of(1).graph() {
            Graph::Borrowed(matrix) if self.blend.clamp.is_none() => Some(matrix),
            _ => None,
        }
    }

    /// Sets `out` to the hop from `x`, which may be narrower than was planned if that was one panel.
    /// `origin` is hop 0, if the hop reads that.
    pub fn multiply(
        &self,
        x: &Dense<'_>,
        origin: Option<&Dense<'_>>,
        out: &Dense<'_>,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let (width, unsaved) = (x.shape().columns(), CheckpointScope::NONE);
        let problem = &SpmmProblem { width, ..self.problem };
        let mut schedule = self.schedule.clone();
        if width < self.problem.width {
            schedule.panels = Split::even(width, 1);
        }
        let (schedule, panels) = (&schedule, Vec::from_iter(schedule.panels.iter()));

        let scales = self.normalization.operand_scales.as_ref();
        let is_scaled = scales_rows(schedule);
        let layout = Layout {
            x,
            scales: scales.filter(|_| is_scaled),
            picks: None,
            hop_0: None,
            lacking: &panels,
            problem,
            schedule,
            checkpoint: unsaved.clone(),
        };
        let mut operand = layout.run(&exec.with_less_memory(schedule.cache.panel_bytes))?;
        (operand.scales, operand.origin) =
            (scales.filter(|_| !is_scaled).cloned(), origin.cloned());

        let drafts = [(SpmmOutput::Hop(1), out.clone())].into();
        let mut results = Results::open(drafts, &unsaved, exec.io)?;
        results.make_room(panels.iter(), schedule.cache.result_bytes > 0, exec.io)?;
        let run_of = |columns| PanelRun { columns, start: None, last: 1 };
        let runs = Vec::from_iter(panels.iter().cloned().map(run_of));
        let runner = HopRunner {
            settings: HopSettings {
                reduce: Reduce::Sum,
                blend: self.blend,
                adds_loops: self.normalization.adds_loops,
                picks: None,
                sum_weights: None,
            },
            problem,
            schedule,
            exec,
            plans: &self.plans,
            operand: &operand,
            results: &results,
            saved: &SavedHops::new(&unsaved, problem, &self.plans, None),
        };
        runner.run(&runs)?;
        drop(operand);
        results.assemble(&exec.with_less_memory(schedule.cache.result_bytes))
    }
}
