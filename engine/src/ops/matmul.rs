//! `matmul`, which is a different piece of work for each kind of operand.

use spmill_matrix::{Norm, Reduce};
use spmill_planner::job::{Diagonal, Indices, Matmul, Operand, ResultName, Role};

use super::{
    dense_matmul::{DenseTimesDense, DenseTimesSparse},
    selective,
    series::Series,
    sparse_matmul::SparseTimesSparse,
};
use crate::{
    Result,
    data::{
        ids::ValueIds,
        meta::{SparseMeta, ValueMeta},
    },
    step::{
        Operation, PlanContext, SizeGuesses, StepContext, StepPlan,
        row_step::{RowStep, SparseProduct},
        shared_axes::SharedAxis,
    },
};

impl Operation for Matmul {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        implementation(self, context)?.plan(context)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        implementation(self, &step.planning())?.execute(step)
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        implementation(self, context)?.row_step(context)
    }

    fn sparse_product(&self, context: &PlanContext<'_, '_>) -> Option<SparseProduct<'_>> {
        let is_sparse_by_dense = self.is_divisible(context) && !self.is_selective();
        is_sparse_by_dense.then(|| SparseProduct { x: &self.b, has_all_rows: self.rows.is_none() })
    }

    fn with_rows(&self, rows: &Indices) -> Option<Box<dyn Operation>> {
        Some(Box::new(self.clone().rows(rows.clone())))
    }

    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        Ok(vec![context.inner_axis(&self.a, &self.b)?])
    }

    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        step.match_product_rows(&self.a, &self.b, &[&self.rows])?;
        selective::match_ids(self, step)
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let [rows, columns] = step.product_ids(&self.a, &self.b, self.rows.as_ref())?;
        Ok([rows, columns.filter(|_| self.diagonal != Some(Diagonal::Only))])
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        let factors = [&self.a, &self.b];
        // Chosen rows and a dense diagonal depend on a size that neither factor may have yet.
        let needs_size = self.rows.is_some() || self.diagonal == Some(Diagonal::Only);
        let is_open = needs_size && factors.iter().all(|factor| context.is_unsized(factor));
        SizeGuesses {
            factors: is_open.then_some(factors),
            ..context.guesses_of_dense(|role| role == Role::Indices)
        }
    }

    fn checks_itself(&self) -> bool {
        self.rows.is_none() && !self.is_selective()
    }

    fn graph_and_features(&self) -> Option<[&Operand; 2]> {
        Some([&self.a, &self.b])
    }

    fn is_divisible(&self, context: &PlanContext<'_, '_>) -> bool {
        matches!(
            (context.meta(&self.a), context.meta(&self.b)),
            (Ok(ValueMeta::Sparse(_)), Ok(ValueMeta::Dense(_)))
        )
    }
}

/// Chooses the algorithm by whether each operand is sparse or dense.
fn implementation<'j>(
    op: &'j Matmul,
    context: &PlanContext<'_, '_>,
) -> Result<Box<dyn Operation + 'j>> {
    if op.is_selective() {
        return selective::implementation(op, context);
    }
    let Matmul { a, b, .. } = op;
    match (context.meta(a)?, context.meta(b)?) {
        (ValueMeta::Sparse(graph), ValueMeta::Dense(_)) => Ok(Box::new(series(op, &graph))),
        (ValueMeta::Dense(_), ValueMeta::Dense(_)) => Ok(Box::new(DenseTimesDense(op))),
        (ValueMeta::Dense(_), ValueMeta::Sparse(_)) => Ok(Box::new(DenseTimesSparse(op))),
        (ValueMeta::Sparse(_), ValueMeta::Sparse(_)) => Ok(Box::new(SparseTimesSparse(op))),
    }
}

/// A sum applies a view's loops and its scaling by degrees as it goes. Anything else needs the view
/// written out.
fn series<'j>(op: &'j Matmul, graph: &SparseMeta) -> Series<'j> {
    let mut series = Series::plain(op.a.clone(), &op.b, op.reduce.unwrap_or_default());
    let Series { graph: a, rule, reduce, .. } = &mut series;
    let square = graph.stats.rows == graph.stats.columns || !graph.shape_known;
    let is_by_degree = a.norm.is_none_or(Norm::is_by_degree);
    if *reduce == Reduce::Sum && is_by_degree && (square || a.self_loops.is_none()) {
        (rule.loops, rule.norm) =
            (a.self_loops.take().unwrap_or(rule.loops), a.norm.take().unwrap_or(rule.norm));
    }
    Series { rows: op.rows.as_ref(), ..series }
}
