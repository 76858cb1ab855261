//! `matmul`, which is a different piece of work for each kind of operand.

use spmill_matrix::{Norm, SelfLoops};
use spmill_planner::job::{Matmul, Rule};

use super::{Operation, series::Series};
use crate::{
    Error, Result,
    session::{Facts, Outline, Scope, Task},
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
        (Facts::Sparse(_), Facts::Dense(_)) => {
            let (loops, norm) =
                (a.self_loops.unwrap_or(SelfLoops::Keep), a.norm.unwrap_or(Norm::None));
            let rule = Rule { loops, norm, teleport: 0.0, clamp: None };
            Ok(Box::new(Series {
                graph: a.bare(),
                x: b,
                rule,
                reduce: op.reduce.unwrap_or_default(),
            }))
        }
        (Facts::Dense(_), _) => Err(Error::job(format!(
            "{} is dense, but the first operand must be sparse: an edge list, .npz or .spm",
            scope.name(a)
        ))),
        (Facts::Sparse(_), Facts::Sparse(_)) => Err(Error::job(format!(
            "{} is sparse, but the second operand must be dense; `spmill export` can make an .npy of it",
            scope.name(b)
        ))),
    }
}
