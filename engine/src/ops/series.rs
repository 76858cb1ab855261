//! Products of one sparse matrix, each with the result of the one before: `propagate` and, with
//! one hop, `matmul`.

use spmill_matrix::{Norm, Reduce, SelfLoops, SparseStats};
use spmill_planner::{
    job::{Operand, Rule},
    schedule::{Place, Work},
};

use super::Operation;
use crate::{
    Error, Result,
    copy::copy,
    host::Placement,
    product::{Operator, Product, without_loops},
    session::{Facts, Outline, Part, Scope, Task},
};

pub struct Series<'j> {
    pub graph: Operand,
    pub x: &'j Operand,
    pub rule: Rule,
    pub reduce: Reduce,
}

impl Series<'_> {
    fn plan(&self, scope: &Scope<'_, '_>) -> Result<(Outline, Option<(Work, Placement)>)> {
        let (a, x) = (scope.sparse(&self.graph)?, scope.dense(self.x)?);
        let graph = match a.shape_known {
            true => a.stats,
            false => {
                SparseStats::estimate(x.shape.rows(), x.shape.rows(), a.stats.nnz, a.stats.weights)
            }
        };
        let SparseStats { rows, columns, .. } = graph;
        if columns != x.shape.rows() {
            return Err(Error::job(format!(
                "{} is {rows} x {columns} and {} is {}, but it must have {columns} rows, one for each \
                 column of the first; check that they belong together, and any --nodes or --transpose",
                scope.name(&self.graph),
                scope.name(self.x),
                x.shape
            )));
        }
        let (scales_operand, adds_loops) = Operator::traits(self.rule.loops, self.rule.norm);
        let shape = x.shape.with_rows(rows).map_err(Error::job)?;
        let mut outline = scope.dense_result(&shape, x.types().floating())?;
        let results = &outline.results;
        let computed = || results.iter().filter(|(part, _)| **part != Part::Hop(0));
        let places = || {
            computed().filter_map(|(&part, facts)| {
                if let Facts::Dense(facts) = facts { Some((part, facts.place)) } else { None }
            })
        };
        let hops = || {
            places().filter_map(|(part, place)| {
                if let Part::Hop(hop) = part { Some((hop, place.dtype)) } else { None }
            })
        };
        let work = Work {
            graph,
            graph_in_memory: a.in_memory,
            width: shape.columns(),
            x: x.place,
            x_row_major: x.row_major,
            x_alignment: x.alignment,
            out: Place {
                dtype: hops()
                    .map(|(_, dtype)| dtype)
                    .max_by_key(|dtype| dtype.size())
                    .unwrap_or(x.place.dtype),
                in_memory: places().all(|(_, place)| place.in_memory),
            },
            hops: hops().map(|(hop, _)| hop.into()).max().unwrap_or(1),
            kept: hops().count() as u64,
            arg: results.contains_key(&Part::Arg),
            scales_operand,
            adds_loops,
        };
        if shape.count() == 0 || computed().count() == 0 {
            return Ok((outline, None));
        }
        let placement = scope.place(&work, a.exact)?;
        outline.course = (&placement).into();
        Ok((outline, Some((work, placement))))
    }
}

impl Operation for Series<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        self.plan(scope).map(|(outline, _)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let (Rule { loops, norm, .. }, name) = (self.rule, task.scope().name(&self.graph));
        let x = task.dense(self.x)?;
        let mut graph = task.graph(&self.graph, Some(x.shape().rows()))?;
        if matches!(loops, SelfLoops::Remove | SelfLoops::Replace) {
            graph = without_loops(graph, task.site())?;
            task.substitute(&self.graph, graph.clone().into());
        }
        if norm == Norm::Sym && !graph.stats().symmetric {
            task.site().progress.note(&format!(
                "{name} is not symmetric, and is scaled as if it were; did you mean --undirected?"
            ));
        }
        let (outline, placed) = self.plan(&task.scope())?;
        let mut drafts = task.draft(outline)?;
        let (shop, hop_0) = (task.shop(), drafts.remove(&Part::Hop(0)));
        if let Some((work, Placement { schedule, .. })) = &placed {
            tracing::debug!("{schedule:?}");
            let operator = Operator::new(&graph, &name, loops, norm, work.real(), shop.site)?;
            let results = (1..=work.hops)
                .filter_map(|hop| Some((hop, drafts.remove(&Part::Hop(hop as u32))?)))
                .collect();
            Product {
                graph,
                operator,
                reduce: self.reduce,
                x: x.clone(),
                results,
                arg: drafts.remove(&Part::Arg),
            }
            .run(work, schedule, &shop)?;
        }
        hop_0.map_or(Ok(()), |hop_0| copy(&shop, "copying hop 0", &x, None, &hop_0))
    }
}
