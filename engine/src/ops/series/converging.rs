//! A series with a tolerance, whose length is found as it runs.

use spmill_kernels::Blend;
use spmill_matrix::LINE;
use spmill_planner::{
    job::{LAST_HOP, Rule, Stopping},
    schedule::{DenseLocation, FixedPointSchedule, FixedPointWork, SpmmProblem},
};

use super::{Operands, Portion, Series};
use crate::{
    Result,
    compute::{
        iterative::{FixedPoint, Hops},
        spmm::Scaling,
    },
    step::{PlanContext, StepContext, StepPlan},
};

impl Series<'_> {
    /// The plan and, if there is anything to multiply, its schedule.
    pub(super) fn schedule_until(
        &self,
        stopping: Stopping,
        context: &PlanContext<'_, '_>,
        portion: Portion,
    ) -> Result<(StepPlan, Option<(FixedPointWork, FixedPointSchedule)>)> {
        let (mut plan, series) = self.problem(context, portion, false)?;
        let Some(series) = series else { return Ok((plan, None)) };
        let vectors = DenseLocation { dtype: series.real(), in_memory: false };
        let a = context.sparse(&self.graph)?;
        let hop = SpmmProblem {
            graph_in_memory: a.in_memory,
            x: vectors,
            x_row_major: true,
            x_alignment: LINE,
            out: vectors,
            hops: 1,
            picked: None,
            saves_hops: false,
            ..series
        };
        let (vectors, teleport) = (Hops::vectors(hop.revisits_x), self.rule.teleport);
        let work = FixedPointWork { hop, vectors, stopping, teleport };
        let placement = context.place(&work, a.exact)?;
        plan.execution = (&placement).into();
        plan.execution.sorts |= self.rows.is_some() || self.fixed.is_some();
        Ok((plan, Some((work, placement.schedule))))
    }

    /// Drafts and fills the last hop. Every row counts in the changes, so all are computed.
    pub(super) fn compute_until<'a>(
        &self,
        stopping: Stopping,
        step: &mut StepContext<'_, 'a>,
        portion: Portion,
        Operands { graph, x, rows, fixed, .. }: Operands<'a>,
    ) -> Result<()> {
        let (plan, scheduled) = self.schedule_until(stopping, &step.planning(), portion)?;
        let draft = step.draft(plan)?.remove(&LAST_HOP).expect("it is the only result");
        let Some((work, schedule)) = scheduled else { return Ok(()) };
        let all_rows = match rows {
            Some(_) => step.exec().scratch(x.shape().clone(), work.hop.real())?,
            None => draft.clone(),
        };

        let (Rule { loops, norm, teleport, clamp }, name) =
            (self.rule, &step.planning().name(&self.graph));
        let hops = Hops {
            x,
            scaling: Scaling::View { name, loops, norm },
            blend: Blend { teleport, clamp },
            fixed: super::flags(fixed, graph.stats().rows, step.io())?,
        };
        step.iterate(
            &FixedPoint { graph: &graph, recurrence: &hops },
            &work,
            &schedule,
            &all_rows,
        )?;
        rows.map_or(Ok(()), |rows| rows.gather(&step.exec(), &all_rows, &draft))
    }
}
