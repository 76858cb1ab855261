//! Runs the schedule of a sparse-by-dense product, or of a series of hops.
//!
//! The phases come one after another, and each has the whole budget: the operator's scales, the
//! tiles, the staged operand, the hops of each panel in turn, and the assembly of the results.

mod formed;
mod hop;
mod hops;
mod inner;
mod legs;
mod operator;
mod outlet;
mod output;
mod pace;
mod panel;
mod picked;
mod route;
mod target;
mod tiles;
mod tiling;

pub use formed::{formed, with_loops};
use hops::Hops;
use legs::{Leg, Saves, Targets};
pub use operator::Operator;
pub use output::SpmmOutput;
use picked::Subgraph;
use route::Route;
use spmill_kernels::Blend;
use spmill_matrix::Reduce;
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};
use target::Target;

use super::{copy::copy, select::RowSelection};
pub use crate::data::row_values::RowValues;
use crate::{Result, data::graph::Graph, exec::host::ExecContext};

/// What is multiplied.
pub struct Product<'a> {
    pub graph: Graph<'a>,
    pub operator: Operator,
    pub reduce: Reduce,
    pub blend: Blend,
    /// Whether each row is reset to `x` after each hop.
    pub fixed: Option<RowValues>,
    pub x: Dense<'a>,
    /// The rows that results have, if not all.
    pub picks: Option<&'a RowSelection>,
    /// The weight of each hop from 0, if they are summed.
    pub weights: Option<Vec<f64>>,
    /// Where it keeps its work.
    pub checkpoint: CheckpointScope,
}

impl<'a> Product<'a> {
    /// Fills what the `results` lack: hops from 1, their sum, or an arg.
    pub fn run(
        &self,
        results: impl IntoIterator<Item = (SpmmOutput, Dense<'a>)>,
        work: &SpmmProblem,
        schedule: &Schedule,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let (io, mosaics) = (exec.io, self.checkpoint.child("mosaics"));
        let target =
            |(part, draft): (SpmmOutput, _)| Ok((part, Target::new(draft, part.on(&mosaics), io)?));
        let mut targets = results.into_iter().map(target).collect::<Result<Targets<'_>>>()?;
        let saves = Saves::new(self.checkpoint.child("hops"), work, &targets);
        let mut legs = legs::legs(schedule, &targets, &saves, io)?;
        if !legs.is_empty() {
            legs::restage(&mut legs, self.operator.operand_scales.as_ref(), exec)?;
            targets
                .values_mut()
                .try_for_each(|target| target.cut(legs.iter().map(|leg| &leg.columns), io))?;
            self.multiply(&legs, &targets, &saves, (work, schedule), exec)?;
        }
        drop(legs);
        ["hops", "staged", "tiles"].iter().for_each(|name| self.checkpoint.child(name).clear());
        targets.into_values().try_for_each(|target| target.assemble(exec))
    }

    fn multiply(
        &self,
        legs: &[Leg<'_>],
        targets: &Targets<'_>,
        saves: &Saves<'_>,
        (work, schedule): (&SpmmProblem, &Schedule),
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let io = exec.io;
        let route = |name, graph| {
            Route::new(
                graph,
                work,
                schedule,
                IoContext { checkpoint: &self.checkpoint.child("tiles").child(name), ..io },
            )
        };
        let whole = (self.picks.is_none() || work.hops > 1)
            .then(|| route("whole", self.graph.clone()))
            .transpose()?;
        let picked = self.picks.map(|picks| -> Result<_> {
            let Subgraph { graph, shifts } = Subgraph::new(&self.graph, picks, work.arg, io)?;
            Ok((route("picked", graph)?, shifts))
        });
        let picked = picked.transpose()?;

        let stage = |name, scales| -> Result<Dense<'_>> {
            let file = self
                .checkpoint
                .child("staged")
                .child(name)
                .only_child(format_args!("{:?}", schedule.panels))
                .file(io)?;
            let staged =
                Dense::scratch(file, self.x.shape().clone(), work.operand(), schedule.panels);
            copy(exec, "laying out the features", &self.x, scales, &staged).map(|()| staged)
        };
        let scales = self.operator.operand_scales.as_ref();
        let x = if schedule.stages { stage("operand", scales)? } else { self.x.clone() };
        let origin = match (schedule.stages_origin, scales) {
            (true, _) => stage("origin", None)?,
            (false, Some(_)) => self.x.clone(),
            (false, None) => x.clone(),
        };
        Hops { product: self, work, schedule, exec, whole, picked, x, origin, targets, saves }
            .run(legs)
    }
}
