//! `matmul`, which is a different piece of work for each kind of operand.

use spmill_matrix::{Norm, Reduce, SelfLoops};
use spmill_planner::job::{Matmul, Rule};

use super::{
    Operation,
    dense_matmul::{ByDense, BySparse},
    series::Series,
};
use crate::{
    Error, Result,
    session::{Facts, Outline, Scope, SparseFacts, Task},
};

impl Operation for Matmul {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        by_kind(self, scope)?.outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        by_kind(self, &task.scope())?.perform(task)
    }
}

fn by_kind<'j>(op: &'j Matmul, scope: &Scope<'_, '_>) -> Result<Box<dyn Operation + 'j>> {
    let Matmul { a, b, .. } = op;
    match (scope.facts(a)?, scope.facts(b)?) {
        (Facts::Sparse(graph), Facts::Dense(_)) => Ok(Box::new(series(op, &graph))),
        (Facts::Dense(_), Facts::Dense(_)) => Ok(Box::new(ByDense(op))),
        (Facts::Dense(_), Facts::Sparse(_)) => Ok(Box::new(BySparse(op))),
        (Facts::Sparse(_), Facts::Sparse(_)) => Err(Error::job(format!(
            "{} is sparse, but so is the first operand, and one must be dense; `spmill export` can make an .npy of it",
            scope.name(b)
        ))),
    }
}

/// A sum applies a view's loops and scaling as it goes. Anything else needs the view written out.
fn series<'j>(op: &'j Matmul, graph: &SparseFacts) -> Series<'j> {
    let (reduce, rows) = (op.reduce.unwrap_or_default(), op.rows.as_ref());
    let (mut rule, mut a) = (
        Rule { loops: SelfLoops::Keep, norm: Norm::None, teleport: 0.0, clamp: None },
        op.a.clone(),
    );
    let square = graph.stats.rows == graph.stats.columns || !graph.shape_known;
    if reduce == Reduce::Sum && (square || a.self_loops.is_none()) {
        (rule.loops, rule.norm) =
            (a.self_loops.take().unwrap_or(rule.loops), a.norm.take().unwrap_or(rule.norm));
    }
    Series { graph: a, x: &op.b, rule, reduce, rows, fixed: None, weights: None }
}
