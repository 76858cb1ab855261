//! `propagate`.

use spmill_matrix::Reduce;
use spmill_planner::job::Propagate;

use super::{Operation, series::Series};
use crate::{
    Error, Result,
    session::{Outline, Scope, Task},
};

impl Operation for Propagate {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        let graph = scope.sparse(&self.graph)?;
        if let (true, [rows, columns]) =
            (graph.shape_known, [graph.stats.rows, graph.stats.columns])
            && rows != columns
        {
            return Err(Error::job(format!(
                "{} is {rows} x {columns}, but hops need a square graph; use matmul",
                scope.name(&self.graph)
            )));
        }
        series(self).outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        series(self).perform(task)
    }
}

fn series(op: &Propagate) -> Series<'_> {
    Series { graph: op.graph.bare(), x: &op.x, rule: op.rule(), reduce: Reduce::Sum }
}
