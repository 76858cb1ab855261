//! `matmul`, which is a different piece of work for each kind of operand.

use spmill_matrix::Reduce;
use spmill_planner::job::Matmul;

use super::{
    Operation,
    dense_matmul::{ByDense, BySparse},
    series::Series,
    sparse_matmul::BothSparse,
};
use crate::{
    Result,
    driver::{Facts, Outline, Scope, SparseFacts, Task},
};

impl Operation for Matmul {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        by_kind(self, scope)?.outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        by_kind(self, &task.scope())?.perform(task)
    }

    fn is_divisible(&self, scope: &Scope<'_, '_>) -> bool {
        matches!(
            (scope.facts(&self.a), scope.facts(&self.b)),
            (Ok(Facts::Sparse(_)), Ok(Facts::Dense(_)))
        )
    }
}

fn by_kind<'j>(op: &'j Matmul, scope: &Scope<'_, '_>) -> Result<Box<dyn Operation + 'j>> {
    let Matmul { a, b, .. } = op;
    match (scope.facts(a)?, scope.facts(b)?) {
        (Facts::Sparse(graph), Facts::Dense(_)) => Ok(Box::new(series(op, &graph))),
        (Facts::Dense(_), Facts::Dense(_)) => Ok(Box::new(ByDense(op))),
        (Facts::Dense(_), Facts::Sparse(_)) => Ok(Box::new(BySparse(op))),
        (Facts::Sparse(_), Facts::Sparse(_)) => Ok(Box::new(BothSparse(op))),
    }
}

/// A sum applies a view's loops and scaling as it goes. Anything else needs the view written out.
fn series<'j>(op: &'j Matmul, graph: &SparseFacts) -> Series<'j> {
    let mut series = Series::plain(op.a.clone(), &op.b, op.reduce.unwrap_or_default());
    let Series { graph: a, rule, reduce, .. } = &mut series;
    let square = graph.stats.rows == graph.stats.columns || !graph.shape_known;
    if *reduce == Reduce::Sum && (square || a.self_loops.is_none()) {
        (rule.loops, rule.norm) =
            (a.self_loops.take().unwrap_or(rule.loops), a.norm.take().unwrap_or(rule.norm));
    }
    Series { rows: op.rows.as_ref(), ..series }
}
