//! `gradient`, which is a different piece of work for each operation and operand.

mod dense;
mod sparse;

use spmill_matrix::{Reduce, Shape};
use spmill_planner::job::{Forward, Gradient, Operand};

use super::Operation;
use crate::{
    Error, Result,
    driver::{Facts, Outline, Scope, SparseFacts, Task},
};

impl Operation for Gradient {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        by_kind(self, scope)?.outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        by_kind(self, &task.scope())?.perform(task)
    }
}

fn by_kind<'j>(op: &'j Gradient, scope: &Scope<'_, '_>) -> Result<Box<dyn Operation + 'j>> {
    let is_formed = |operand: &&Operand| **operand != operand.bare();
    if let Some(view) = [&op.a, &op.b, &op.upstream].into_iter().find(is_formed) {
        return Err(Error::job(format!(
            "a gradient does not pass through `norm` or `self_loops`; make a step of that view of \
             {} with `convert`",
            scope.name(view)
        )));
    }
    let by_dense = op.of == Forward::Matmul && matches!(scope.facts(&op.b)?, Facts::Dense(_));
    let compares = matches!(op.reduce, Some(Reduce::Min | Reduce::Max));
    match (by_dense, &op.arg) {
        (true, None) if compares => {
            Err(Error::job("a minimum or a maximum needs its `arg`: an input, or `STEP.arg`"))
        }
        (_, Some(_)) if !compares => Err(Error::job("only a minimum or a maximum has an `arg`")),
        (true, _) => Ok(Box::new(dense::ByDense(op))),
        _ if op.of != Forward::Matmul && op.reduce.is_some() => {
            Err(Error::job(format!("`{}` has no `reduce`", op.of)))
        }
        _ => Ok(Box::new(sparse::BothSparse(op))),
    }
}

/// The shape of a sparse operand's gradient. Until its entries are counted, a slice is believed.
fn per_entry(scope: &Scope<'_, '_>, operand: &SparseFacts) -> Result<Shape> {
    let count = scope.room().filter(|_| !operand.exact).unwrap_or(operand.stats.nnz);
    Shape::new(&[count]).map_err(Error::job)
}

fn mismatch(scope: &Scope<'_, '_>, operand: &Operand, found: &str, wanted: &str) -> Error {
    let name = scope.name(operand);
    Error::job(format!("{name} is {found}, but it must have the shape of the result, {wanted}"))
}
