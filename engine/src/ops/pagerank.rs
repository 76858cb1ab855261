//! `pagerank`. This module checks the keys and plans, and a [`FixedPoint`] of a [`RandomWalk`] computes.

use spmill_matrix::{Dtype, Shape, SparseStats};
use spmill_planner::{
    job::{Operand, Pagerank, ResultName, Role},
    schedule::{DenseLocation, FixedPointSchedule, FixedPointWork, SpmmProblem},
};

use super::{
    propagate::{check_square, check_teleport},
    series::conforming,
};
use crate::{
    Error, Result,
    compute::iterative::{FixedPoint, RandomWalk},
    data::{
        graph::Graph,
        ids::{COLUMNS, ROWS, ValueIds},
        meta::ResultTypes,
    },
    step::{Operation, PlanContext, SizeGuesses, StepContext, StepPlan, shared_axes::SharedAxis},
};

/// Checks the step, and returns the graph's statistics and the shape of the result.
fn shapes(op: &Pagerank, context: &PlanContext<'_, '_>) -> Result<(SparseStats, Shape)> {
    check_teleport(op.teleport_or_default())?;
    check_square(&op.graph, context)?;
    let Some(weights) = &op.personalize else {
        let graph = context.sparse(&op.graph)?.stats;
        return Ok((graph, Shape::new(&[graph.rows]).map_err(Error::job)?));
    };
    let shape = context.dense(weights)?.shape;
    if shape.axes().len() > 2 {
        let name = context.name(weights);
        return Err(Error::job(format!("{name} is {shape}, but must be a vector or a matrix")));
    }
    Ok((conforming(context, &op.graph, weights)?, shape))
}

fn results(shape: &Shape, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
    context.dense_result(shape, ResultTypes::of(Dtype::F64))
}

/// Plans a result of this `shape`, which may be a shard's columns, and schedules it if there is
/// anything to rank.
fn schedule(
    op: &Pagerank,
    graph: SparseStats,
    shape: &Shape,
    context: &PlanContext<'_, '_>,
) -> Result<(StepPlan, Option<(FixedPointWork, FixedPointSchedule)>)> {
    let (mut plan, a) = (results(shape, context)?, context.sparse(&op.graph)?);
    if shape.count() == 0 {
        return Ok((plan, None));
    }
    let vectors = DenseLocation { dtype: Dtype::F64, in_memory: false };
    let hop = SpmmProblem::plain(graph, shape.columns(), vectors, vectors);
    let work = FixedPointWork {
        hop: SpmmProblem { graph_in_memory: a.in_memory, ..hop },
        vectors: RandomWalk::vectors(op.personalize.is_some()),
        stopping: op.stopping(),
        teleport: op.teleport_or_default(),
    };
    let placement = context.place(&work, a.exact)?;
    plan.execution = (&placement).into();
    Ok((plan, Some((work, placement.schedule))))
}

/// Drafts and fills a result of this `shape`.
fn rank(
    op: &Pagerank,
    graph: &Graph<'_>,
    walk: &RandomWalk<'_>,
    shape: &Shape,
    step: &mut StepContext<'_, '_>,
) -> Result<()> {
    let (plan, scheduled) = schedule(op, *graph.stats(), shape, &step.planning())?;
    let to = step.draft_dense(plan)?;
    let Some((work, schedule)) = scheduled else { return Ok(()) };
    step.iterate(&FixedPoint { graph, recurrence: walk }, &work, &schedule, &to)
}

impl Operation for Pagerank {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let (graph, shape) = shapes(self, context)?;
        let own = context.shard().map(|shard| shard.columns_of(&shape)).transpose()?;
        let (StepPlan { execution, .. }, _) =
            schedule(self, graph, own.as_ref().unwrap_or(&shape), context)?;
        Ok(StepPlan { execution, ..results(&shape, context)? })
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (name, mut weights) = (step.planning().name(&self.graph), None);
        if let Some(operand) = &self.personalize {
            weights = Some((step.dense(operand)?, step.planning().name(operand)));
        }
        let nodes = weights.as_ref().map(|(weights, _)| weights.shape().rows());
        step.graph(&self.graph.bare(), nodes)?;
        let graph = step.graph(&self.graph, nodes)?;
        let (_, shape) = shapes(self, &step.planning())?;

        let mut walk = RandomWalk::new(&graph, &name, self.teleport_or_default(), &step.exec())?;
        let Some((weights, name)) = weights.filter(|_| shape.count() > 0) else {
            return rank(self, &graph, &walk, &shape, step);
        };
        let Some(shard) = step.shard() else {
            walk.personalise(weights, (&name, 0), &step.exec())?;
            return rank(self, &graph, &walk, &shape, step);
        };
        let whole = results(&shape, &step.planning())?;
        step.divide_by_columns(whole, shard, &weights, |step, own, columns| {
            let shape = own.shape().clone();
            walk.personalise(own, (&name, columns.start), &step.exec())?;
            rank(self, &graph, &walk, &shape, step)
        })
    }

    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        let nodes = SharedAxis::of([(&self.graph, ROWS), (&self.graph, COLUMNS)]);
        let weighted = self.personalize.iter().map(|x| context.inner_axis(&self.graph, x));
        [Ok(nodes)].into_iter().chain(weighted).collect()
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let [rows, columns] = match &self.personalize {
            Some(weights) => step.product_ids(&self.graph, weights, None)?,
            None => [step.operand_ids(&self.graph)?.ids[ROWS].clone(), None],
        };
        Ok([rows.map(|rows| rows.shown(true)), columns])
    }

    fn compares_graph_axes(&self) -> bool {
        true
    }

    fn shows_ids(&self) -> bool {
        true
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        let result_shape = self.personalize.is_none() && context.is_unsized(&self.graph);
        let is_weights = |role| role == Role::Values;
        SizeGuesses { result_shape, ..context.guesses_of_dense(is_weights) }
    }

    fn graph_and_features(&self) -> Option<[&Operand; 2]> {
        Some([&self.graph, self.personalize.as_ref()?])
    }

    fn is_divisible(&self, context: &PlanContext<'_, '_>) -> bool {
        let weights = self.personalize.as_ref().and_then(|weights| context.dense(weights).ok());
        weights.is_some_and(|weights| weights.shape.columns() > 1 && weights.shape.rows() > 0)
    }
}
