//! Products of one sparse matrix, each with the result of the one before: `propagate` and, with
//! one hop, `matmul`.

use spmill_kernels::Blend;
use spmill_matrix::{Dtype, Norm, Reduce, SelfLoops, Shape, SparseStats};
use spmill_planner::{
    job::{Axis, Indices, Operand, Rule},
    schedule::{DenseLocation, SpmmProblem},
};
use spmill_storage::dense::Dense;

use super::Operation;
use crate::{
    Error, Result,
    compute::{
        copy::{copy, copy_rows, in_scratch},
        select::{self, Selection},
        spmm::{Operator, Product, with_loops},
    },
    data::graph::Graph,
    driver::{DenseFacts, Facts, Outline, Part, Scope, Task},
    exec::host::Placement,
    shard::Shard,
};

pub struct Series<'j> {
    /// The graph, short of what `rule` does to it.
    pub graph: Operand,
    pub x: &'j Operand,
    pub rule: Rule,
    pub reduce: Reduce,
    pub rows: Option<&'j Indices>,
    pub fixed: Option<&'j Indices>,
    /// The weight of each hop from 0, if they are summed.
    pub weights: Option<Vec<f64>>,
    /// The graph's transpose, if this is the gradient of a mean over its rows.
    pub mean_of: Option<&'j Operand>,
}

/// The axis along which results are cut for a shard, and the length of its part.
type Portion = Option<(Axis, u64)>;

/// What a series is computed from.
struct Operands<'a> {
    graph: Graph<'a>,
    x: Dense<'a>,
    rows: Option<Selection>,
    fixed: Option<Selection>,
    mean_of: Option<Graph<'a>>,
}

/// A graph as it meets `x`, which must have a row for each of its columns.
pub fn conforming(scope: &Scope<'_, '_>, graph: &Operand, x: &Operand) -> Result<SparseStats> {
    let (a, shape) = (scope.sparse(graph)?, scope.dense(x)?.shape);
    let stats @ SparseStats { rows, columns, .. } = match a.shape_known {
        true => a.stats,
        false => SparseStats::estimate(shape.rows(), shape.rows(), a.stats.nnz, a.stats.weights),
    };
    if columns != shape.rows() {
        return Err(Error::job(format!(
            "{} is {rows} x {columns} and {} is {shape}, but it must have {columns} rows, one for each \
             column of the first; check that they belong together, and any --nodes or --transpose",
            scope.name(graph),
            scope.name(x),
        )));
    }
    Ok(stats)
}

impl<'j> Series<'j> {
    /// One product, with the graph as it stands.
    pub fn plain(graph: Operand, x: &'j Operand, reduce: Reduce) -> Self {
        let rule = Rule { loops: SelfLoops::Keep, norm: Norm::None, teleport: 0.0, clamp: None };
        Self { graph, x, rule, reduce, rows: None, fixed: None, weights: None, mean_of: None }
    }

    /// The outline of its results, or of a `portion` of them, and the features that those are made of.
    fn results(
        &self,
        scope: &Scope<'_, '_>,
        portion: Portion,
    ) -> Result<(Outline, DenseFacts, Option<u64>)> {
        let (mut x, rows) = (scope.dense(self.x)?, conforming(scope, &self.graph, self.x)?.rows);
        let count = |indices| select::count(scope, indices, (rows, "row"));
        let (mut picked, _) =
            (self.rows.map(count).transpose()?, self.fixed.map(count).transpose()?);
        match portion {
            Some((Axis::Rows, len)) => picked = Some(len),
            Some((_, len)) => {
                let shape = Shape::new(&[x.shape.rows(), len]).map_err(Error::job)?;
                x = DenseFacts {
                    nominal: x.nominal,
                    ..DenseFacts::in_scratch(shape, x.place.dtype)
                };
            }
            None => {}
        }
        let shape = x.shape.with_rows(picked.unwrap_or(rows)).map_err(Error::job)?;
        Ok((scope.dense_result(&shape, x.types().floating())?, x, picked))
    }

    /// The outline and, if there is anything to multiply, its schedule. Rows that are listed out of
    /// order are computed in order, to scratch, and these are `reordered`.
    fn plan(
        &self,
        scope: &Scope<'_, '_>,
        portion: Portion,
        reordered: bool,
    ) -> Result<(Outline, Option<(SpmmProblem, Placement)>)> {
        let (a, graph @ SparseStats { rows, .. }) =
            (scope.sparse(&self.graph)?, conforming(scope, &self.graph, self.x)?);
        let (mut outline, x, picked) = self.results(scope, portion)?;
        let computed = outline.results.iter().filter_map(|(&part, facts)| match facts {
            Facts::Dense(facts) if part != Part::Hop(0) => Some((part, facts.place)),
            _ => None,
        });
        let valued = computed.clone().filter(|&(part, _)| part != Part::Arg);
        let hop = |(part, _)| match part {
            Part::Hop(hop) => hop.into(),
            _ => self.weights.iter().flatten().skip(1).count() as u64,
        };
        if picked.unwrap_or(rows) == 0
            || x.shape.columns() == 0
            || computed.clone().next().is_none()
        {
            return Ok((outline, None));
        }
        let (scales_operand, adds_loops) = Operator::traits(self.rule.loops, self.rule.norm);
        let widest = valued
            .clone()
            .map(|(_, place)| place.dtype)
            .max_by_key(|dtype| (dtype.size(), !dtype.is_element()));
        let work = SpmmProblem {
            graph,
            graph_in_memory: a.in_memory && picked.is_none(),
            width: x.shape.columns(),
            x: x.place,
            x_row_major: x.row_major,
            x_alignment: x.alignment,
            out: DenseLocation {
                dtype: widest.unwrap_or(Dtype::F32),
                in_memory: !reordered && computed.clone().all(|(_, place)| place.in_memory),
            },
            hops: valued.clone().map(hop).max().unwrap_or(1),
            kept: valued.count() as u64,
            picked: picked.map(|count| count.min(rows)),
            arg: outline.results.contains_key(&Part::Arg),
            sums_hops: outline.results.contains_key(&Part::Sum),
            scales_operand: scales_operand || self.mean_of.is_some(),
            scales_result: matches!(self.rule.norm, Norm::Sym | Norm::Row),
            adds_loops,
            revisits_x: self.rule.teleport != 0.0 || self.fixed.is_some(),
            saves_hops: scope.is_resumable(),
        };
        let placement = scope.place(&work, a.exact)?;
        outline.course = (&placement).into();
        outline.course.sorts |= picked.is_some() || self.fixed.is_some();
        Ok((outline, Some((work, placement))))
    }

    /// Does a shard's part: some rows of one product, or some columns of several hops.
    fn divide<'a>(
        &self,
        task: &mut Task<'_, 'a>,
        shard: Shard,
        operands: Operands<'a>,
    ) -> Result<()> {
        let (whole, ..) = self.results(&task.scope(), None)?;
        let Operands { graph, x, rows, .. } = &operands;
        if self.axis(&whole) == Axis::Columns {
            let columns = shard.of(x.shape().columns());
            let len = columns.end - columns.start;
            return task.divide(whole, (Axis::Columns, len), |task| {
                let (x, shape) = (
                    &operands.x,
                    Shape::new(&[operands.x.shape().rows(), len]).map_err(Error::job)?,
                );
                let own =
                    in_scratch(&task.checkpoint.child("columns"), shape, x.dtype(), task.io())?;
                copy_rows(
                    &task.exec(),
                    "taking the shard's columns",
                    (x, [0, columns.start]),
                    (&own, 0..x.shape().rows()),
                )?;
                self.compute(task, Some((Axis::Columns, len)), Operands { x: own, ..operands })
            });
        }
        let rows = match rows {
            Some(listed) => listed.part(shard.of(listed.count())),
            None => {
                let rows = graph.rows_with(shard.of(graph.stats().rows + graph.stats().nnz))?;
                Selection::new(task, &rows.into(), (graph.stats().rows, "row"))?
            }
        };
        let portion = (Axis::Rows, rows.count());
        task.divide(whole, portion, |task| {
            self.compute(task, Some(portion), Operands { rows: Some(rows), ..operands })
        })
    }

    /// The axis along which shards divide it.
    fn axis(&self, whole: &Outline) -> Axis {
        let terms = self.weights.iter().flatten().count();
        let hops = terms > 2 || whole.results.keys().any(|part| matches!(part, Part::Hop(2..)));
        if hops { Axis::Columns } else { Axis::Rows }
    }

    fn compute<'a>(
        &self,
        task: &mut Task<'_, 'a>,
        portion: Portion,
        operands: Operands<'a>,
    ) -> Result<()> {
        let (Operands { graph, x, rows, fixed, mean_of }, name) =
            (operands, task.scope().name(&self.graph));
        let (Rule { loops, norm, teleport, clamp }, nodes) = (self.rule, graph.stats().rows);
        let fixed =
            fixed.map(|fixed| fixed.distinct(task.io())?.0.flags(nodes, task.io())).transpose()?;
        let (picks, order) =
            rows.as_ref().map(|rows| rows.distinct(task.io())).transpose()?.unzip();
        let order = order.flatten();

        let (outline, placed) = self.plan(&task.scope(), portion, order.is_some())?;
        let (mut drafts, exec) = (task.draft(outline)?, task.exec());
        match (drafts.remove(&Part::Hop(0)), &rows) {
            (Some(hop_0), Some(rows)) => rows.gather(&exec, &x, &hop_0)?,
            (Some(hop_0), None) => copy(&exec, "copying hop 0", &x, None, &hop_0)?,
            (None, _) => {}
        }
        let Some((work, Placement { schedule, .. })) = &placed else { return Ok(()) };
        tracing::debug!("{schedule:?}");

        let mut reorderings = Vec::new();
        if let (Some(picks), Some(order)) = (&picks, &order) {
            for (part, draft) in &mut drafts {
                let shape = draft.shape().with_rows(picks.0.len()).map_err(Error::job)?;
                let in_order = in_scratch(
                    &part.on(&task.checkpoint.child("in order")),
                    shape,
                    draft.dtype(),
                    exec.io,
                )?;
                reorderings.push((order, in_order.clone(), std::mem::replace(draft, in_order)));
            }
        }
        let product = Product {
            operator: match &mean_of {
                Some(transpose) => Operator::averaging(transpose, work.real(), exec.io)?,
                None => Operator::new(&graph, &name, loops, norm, work.real(), exec.io)?,
            },
            graph,
            reduce: self.reduce,
            blend: Blend { teleport, clamp },
            fixed,
            x,
            picks: picks.as_ref(),
            weights: self.weights.clone(),
            checkpoint: task.checkpoint.child("product"),
        };
        product.run(drafts, work, schedule, &exec)?;
        reorderings
            .into_iter()
            .try_for_each(|(order, in_order, draft)| order.gather(&exec, &in_order, &draft))
    }
}

impl Operation for Series<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        let Some(shard) = scope.shard() else {
            return self.plan(scope, None, self.rows.is_some()).map(|(outline, _)| outline);
        };
        let (whole, x, picked) = self.results(scope, None)?;
        let rows = picked.unwrap_or(conforming(scope, &self.graph, self.x)?.rows);
        let axis = self.axis(&whole);
        let own = shard.of(if axis == Axis::Rows { rows } else { x.shape.columns() });
        let (Outline { mut course, .. }, _) =
            self.plan(scope, Some((axis, own.end - own.start)), self.rows.is_some())?;
        if let Some(forecast) = course.forecast.as_mut().filter(|_| axis == Axis::Columns) {
            let taken = x.file_bytes() / u64::from(shard.count());
            forecast.add_transfer(&course.machine, x.file_bytes(), taken, 0);
            forecast.scratch_bytes += taken;
        }
        Ok(Outline { course, ..whole })
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let (Rule { loops, norm, .. }, name) = (self.rule, task.scope().name(&self.graph));
        let x = task.dense(self.x)?;
        let mut graph = task.graph(&self.graph, Some(x.shape().rows()))?;
        // Loops go before rows are cut into segments, so that they have no effect on the rounding.
        if matches!(loops, SelfLoops::Remove | SelfLoops::Replace) {
            graph = with_loops(graph, SelfLoops::Remove, task.io())?;
            task.substitute(&self.graph, graph.clone().into());
        }
        let SparseStats { rows: nodes, columns, symmetric, .. } = *graph.stats();
        if norm == Norm::Sym && nodes == columns && !symmetric {
            task.scope().note(&format!(
                "{name} is not symmetric, and is scaled as if it were; did you mean --undirected?"
            ));
        }
        let mean_of = self.mean_of.map(|of| task.graph(of, Some(x.shape().rows()))).transpose()?;
        let mut select = |indices| Selection::new(task, indices, (nodes, "row"));
        let (rows, fixed) =
            (self.rows.map(&mut select).transpose()?, self.fixed.map(select).transpose()?);
        let operands = Operands { graph, x, rows, fixed, mean_of };
        match task.shard() {
            Some(shard) => self.divide(task, shard, operands),
            None => self.compute(task, None, operands),
        }
    }
}
