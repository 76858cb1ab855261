//! `propagate`.

use spmill_matrix::{Norm, Reduce, SelfLoops};
use spmill_planner::job::{HopWeights, Propagate};

use super::{Operation, series::Series};
use crate::{
    Error, Result,
    driver::{Outline, Scope, Task},
};

impl Operation for Propagate {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        square(self, scope)?;
        series(self)?.outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let features = task.dense(&self.x)?.shape().rows();
        task.graph(&self.graph.bare(), Some(features))?;
        square(self, &task.scope())?;
        series(self)?.perform(task)
    }

    fn is_divisible(&self, _: &Scope<'_, '_>) -> bool {
        true
    }
}

fn square(op: &Propagate, scope: &Scope<'_, '_>) -> Result<()> {
    let graph = scope.sparse(&op.graph.bare())?;
    match [graph.stats.rows, graph.stats.columns] {
        [rows, columns] if graph.shape_known && rows != columns => Err(Error::job(format!(
            "{} is {rows} x {columns}, but hops need a square graph; use matmul",
            scope.name(&op.graph)
        ))),
        _ => Ok(()),
    }
}

fn series(op: &Propagate) -> Result<Series<'_>> {
    let (rule, terms) = (op.rule(), op.hops as usize + 1);
    let weights = op.weights.as_ref().map(|weights| match weights {
        HopWeights::Each(weights) => weights.clone(),
        _ => vec![1.0 / terms as f64; terms],
    });
    let overruled = op.graph.norm.is_some_and(|norm| ![rule.norm, Norm::None].contains(&norm))
        || op.graph.self_loops.is_some_and(|loops| ![rule.loops, SelfLoops::Keep].contains(&loops));
    let problem = match (&weights, rule.clamp) {
        _ if overruled => {
            "the step and its graph's view disagree on `norm` or `self_loops`; give each once"
                .into()
        }
        _ if !(0.0..=1.0).contains(&rule.teleport) => {
            format!("a teleport is from 0 to 1, not {}", rule.teleport)
        }
        (_, Some([low, high])) if !(low..=high).contains(&low) => {
            format!("a clamp is [least, greatest], not [{low}, {high}]")
        }
        (Some(weights), _)
            if weights.len() != terms || !weights.iter().all(|weight| weight.is_finite()) =>
        {
            format!(
                "`weights` takes {terms} finite numbers, for hops 0 to {}, not {weights:?}",
                op.hops
            )
        }
        _ => {
            let (rows, fixed) = (op.rows.as_ref(), op.fixed.as_ref());
            return Ok(Series {
                graph: op.graph.bare(),
                x: &op.x,
                rule,
                mean_of: None,
                reduce: Reduce::Sum,
                rows,
                fixed,
                weights,
            });
        }
    };
    Err(Error::job(problem))
}
