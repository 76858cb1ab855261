//! `gradient`, which is a different piece of work for each operation and operand.

mod attachments;
mod dense;
mod shapes;
mod sparse;

use spmill_matrix::Reduce;
use spmill_planner::job::{Forward, Gradient, Operand, ResultName, Role, Side};

use crate::{
    Error, Result,
    data::{
        ids::{COLUMNS, ROWS, ValueIds, hidden},
        meta::ValueMeta,
    },
    step::{
        Operation, PlanContext, SizeGuesses, StepContext, StepPlan,
        ids::{OperandAxis, product_rows},
        shared_axes::SharedAxis,
    },
};

impl Operation for Gradient {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        implementation(self, context)?.plan(context)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        implementation(self, &step.planning())?.execute(step)
    }

    /// A sparse operand's gradient has a value for each of its entries, so only dense ones are moved.
    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        if self.of != Forward::Matmul || context.sparse(&self.b).is_ok() {
            return Ok(Vec::new());
        }
        let like_result = [&self.a, &self.upstream].into_iter().chain(&self.arg);
        Ok(vec![
            context.inner_axis(&self.a, &self.b)?,
            SharedAxis::of(like_result.map(|x| (x, ROWS))),
        ])
    }

    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        if self.of != Forward::Matmul {
            return step.check_both_axes(&step.all_operand_ids([
                &self.a,
                &self.b,
                &self.upstream,
            ])?);
        }
        let (a, b) = (step.operand_ids(&self.a)?, step.operand_ids(&self.b)?);
        step.check_same_ids([a.along(COLUMNS), b.along(ROWS)])?;
        // The upstream gradient and the arg have the axes of the forward result.
        let like_result = step.all_operand_ids([&self.upstream].into_iter().chain(&self.arg))?;
        let rows = OperandAxis { ids: product_rows(&a, &b), ..a.along(ROWS) };
        step.check_same_ids([rows].into_iter().chain(like_result.iter().map(|x| x.along(ROWS))))?;
        step.check_same_ids([&b].into_iter().chain(&like_result).map(|x| x.along(COLUMNS)))
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        // The gradient of a sparse operand has a value for each entry, and entries have no ids.
        if self.wrt == Side::A || matches!(step.planning().meta(&self.b)?, ValueMeta::Sparse(_)) {
            return Ok(ValueIds::default());
        }
        let [_, a_columns] = step.operand_ids(&self.a)?.ids;
        let [rows, columns] = step.operand_ids(&self.b)?.ids;
        Ok([rows.or(hidden(a_columns)), columns])
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        let operand = if self.wrt == Side::A { &self.a } else { &self.b };
        let is_uncounted = matches!(context.meta(operand), Ok(ValueMeta::Sparse(a)) if !a.exact);
        SizeGuesses {
            result_shape: is_uncounted,
            ..context.guesses_of_dense(|role| role == Role::Indices)
        }
    }
}

/// Checks the keys, and chooses the algorithm by the forward operation and its operands.
fn implementation<'j>(
    op: &'j Gradient,
    context: &PlanContext<'_, '_>,
) -> Result<Box<dyn Operation + 'j>> {
    let has_loops_or_norm = |operand: &&Operand| **operand != operand.bare();
    if let Some(view) = [&op.a, &op.b, &op.upstream].into_iter().find(has_loops_or_norm) {
        return Err(Error::job(format!(
            "a gradient does not pass through `norm` or `self_loops`; make a step of that view of \
             {} with `convert`",
            context.name(view)
        )));
    }
    let by_dense = op.of == Forward::Matmul && matches!(context.meta(&op.b)?, ValueMeta::Dense(_));
    let compares = matches!(op.reduce, Some(Reduce::Min | Reduce::Max));
    match (by_dense, &op.arg) {
        (true, None) if compares => {
            Err(Error::job("a minimum or a maximum needs its `arg`: an input, or `STEP.arg`"))
        }
        (_, Some(_)) if !compares => Err(Error::job("only a minimum or a maximum has an `arg`")),
        (true, _) => Ok(Box::new(dense::SpmmGradient(op))),
        _ if op.of != Forward::Matmul && op.reduce.is_some() => {
            Err(Error::job(format!("`{}` has no `reduce`", op.of)))
        }
        _ => Ok(Box::new(sparse::SparseGradient(op))),
    }
}
