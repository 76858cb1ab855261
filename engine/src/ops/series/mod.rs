//! Products of one sparse matrix, each with the result of the one before: `propagate` and, with
//! one hop, `matmul`.

mod converging;

use spmill_kernels::Blend;
use spmill_matrix::{Dtype, Norm, Reduce, SelfLoops, Shape, SparseStats, option};
use spmill_planner::{
    job::{ARG, Axis, HOP_SUM, Indices, Operand, ResultName, Rule, Stopping},
    schedule::{DenseLocation, FusedEnds, SpmmProblem, shards::JointLayout},
};
use spmill_storage::{IoContext, dense::Dense};

use super::SHAPE_ADVICE;
use crate::{
    Error, Result,
    compute::{
        copy::{copy, in_scratch},
        select::IndexList,
        spmm::{Scaling, Spmm, SpmmOutput, with_loops},
    },
    data::{
        graph::Graph,
        meta::{DenseMeta, ValueMeta},
        row_values::RowValues,
    },
    exec::host::Placement,
    step::{Operation, PlanContext, StepContext, StepPlan, checkpoints, shard::Shard},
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
    /// The type to which each hop's operand is rounded, if any.
    pub hop_dtype: Option<Dtype>,
    /// The graph's transpose, if this is the gradient of a mean over its rows.
    pub mean_of: Option<&'j Operand>,
    /// When a column stops, if that depends on its changes.
    pub stopping: Option<Stopping>,
}

/// The axis along which results are cut for a shard, and the length of its part.
type Portion = Option<(Axis, u64)>;

/// What a series is computed from.
struct Operands<'a> {
    graph: Graph<'a>,
    x: Dense<'a>,
    rows: Option<IndexList>,
    fixed: Option<IndexList>,
    mean_of: Option<Graph<'a>>,
}

/// Returns the output of a product that a step's result is.
fn spmm_output(result: ResultName) -> SpmmOutput {
    match result {
        ResultName::Main => SpmmOutput::Hop(1),
        ResultName::Hop(hop) => SpmmOutput::Hop(hop),
        ARG => SpmmOutput::Arg,
        ResultName::Named(_) => SpmmOutput::Sum,
    }
}

/// Returns for each of so many `nodes` whether it is listed, if there is a list.
fn flags(listed: Option<IndexList>, nodes: u64, io: IoContext<'_>) -> Result<Option<RowValues>> {
    listed.map(|listed| listed.distinct(io)?.0.flags(nodes, io)).transpose()
}

/// A graph as it meets `x`, which must have a row for each of its columns.
pub fn conforming(
    context: &PlanContext<'_, '_>,
    graph: &Operand,
    x: &Operand,
) -> Result<SparseStats> {
    let (a, shape) = (context.sparse(graph)?, context.dense(x)?.shape);
    let stats @ SparseStats { rows, columns, .. } = match a.shape_known {
        true => a.stats,
        false => SparseStats::estimate(shape.rows(), shape.rows(), a.stats.nnz, a.stats.weights),
    };
    if columns != shape.rows() {
        let (graph, x) = (context.name(graph), context.name(x));
        let problem = format!(
            "{graph} is {rows} x {columns} and {x} is {shape}, but it must have {columns} rows, one \
             for each column of the first; {SHAPE_ADVICE}"
        );
        return Err(Error::job(problem).with_shapes(&[rows, columns], shape.axes()));
    }
    Ok(stats)
}

impl<'j> Series<'j> {
    /// One product, with the graph as it stands.
    pub fn plain(graph: Operand, x: &'j Operand, reduce: Reduce) -> Self {
        let rule = Rule { loops: SelfLoops::Keep, norm: Norm::None, teleport: 0.0, clamp: None };
        Self {
            graph,
            x,
            rule,
            reduce,
            rows: None,
            fixed: None,
            weights: None,
            hop_dtype: None,
            mean_of: None,
            stopping: None,
        }
    }

    /// The plan of its results, or of a `portion` of them, and the features that those are made of.
    fn results(
        &self,
        context: &PlanContext<'_, '_>,
        portion: Portion,
    ) -> Result<(StepPlan, DenseMeta, Option<u64>)> {
        let (mut x, rows) =
            (context.dense(self.x)?, conforming(context, &self.graph, self.x)?.rows);
        let count = |indices| context.count(indices, (rows, "row"));
        let mut picked = self.rows.map(count).transpose()?;
        // The fixed rows are counted only so that they are checked.
        self.fixed.map(count).transpose()?;
        match portion {
            Some((Axis::Rows, len)) => picked = Some(len),
            Some((_, len)) => {
                let shape = Shape::new(&[x.shape.rows(), len]).map_err(Error::job)?;
                x = x.copied_as(shape);
            }
            None => {}
        }
        let shape = x.shape.with_rows(picked.unwrap_or(rows)).map_err(Error::job)?;
        Ok((context.dense_result(&shape, x.types().floating())?, x, picked))
    }

    /// The plan and, if there is anything to multiply, what that is. Rows that are listed out of
    /// order are computed in order, to scratch, and these are `reordered`.
    fn problem(
        &self,
        context: &PlanContext<'_, '_>,
        portion: Portion,
        reordered: bool,
    ) -> Result<(StepPlan, Option<SpmmProblem>)> {
        let (a, graph @ SparseStats { rows, .. }) =
            (context.sparse(&self.graph)?, conforming(context, &self.graph, self.x)?);
        let (plan, x, picked) = self.results(context, portion)?;
        let computed = plan.results.iter().filter_map(|(&part, meta)| match meta {
            ValueMeta::Dense(meta) if part != ResultName::Hop(0) => Some((part, meta.place)),
            _ => None,
        });
        let valued = computed.clone().filter(|&(part, _)| part != ARG);
        let hop = |(part, _)| match part {
            ResultName::Main => 1,
            ResultName::Hop(hop) => hop.into(),
            _ => self.weights.iter().flatten().skip(1).count() as u64,
        };
        if picked.unwrap_or(rows) == 0
            || x.shape.columns() == 0
            || computed.clone().next().is_none()
        {
            return Ok((plan, None));
        }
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
            hop_dtype: self.hop_dtype,
            kept: valued.count() as u64,
            picked: picked.map(|count| count.min(rows)),
            arg: plan.results.contains_key(&ARG),
            sums_hops: plan.results.contains_key(&HOP_SUM),
            scales_operand: Scaling::scales_operand(self.rule.norm) || self.mean_of.is_some(),
            scales_result: Scaling::scales_result(self.rule.norm),
            adds_loops: Scaling::adds_loops(self.rule.loops),
            revisits_x: self.rule.teleport != 0.0 || self.fixed.is_some(),
            saves_hops: context.is_resumable(),
            fused: FusedEnds { x: x.is_fused, out: plan.results.values().any(ValueMeta::is_fused) },
        };
        Ok((plan, Some(work)))
    }

    /// As [`problem`](Self::problem), with the schedule.
    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
        portion: Portion,
        reordered: bool,
    ) -> Result<(StepPlan, Option<(SpmmProblem, Placement)>)> {
        let (mut plan, work) = self.problem(context, portion, reordered)?;
        let Some(work) = work else { return Ok((plan, None)) };
        let placement = context.place(&work, context.sparse(&self.graph)?.exact)?;
        plan.execution = (&placement).into();
        plan.execution.sorts |= work.picked.is_some() || self.fixed.is_some();
        Ok((plan, Some((work, placement))))
    }

    /// The plan of its results, or of a `portion` of them, with their cost.
    fn priced(&self, context: &PlanContext<'_, '_>, portion: Portion) -> Result<StepPlan> {
        Ok(match self.stopping {
            Some(stopping) => self.schedule_until(stopping, context, portion)?.0,
            None => self.schedule(context, portion, self.rows.is_some())?.0,
        })
    }

    /// Does a shard's part: some rows of one product, or some columns of several hops.
    fn divide<'a>(
        &self,
        step: &mut StepContext<'_, 'a>,
        shard: Shard,
        operands: Operands<'a>,
    ) -> Result<()> {
        let (whole, ..) = self.results(&step.planning(), None)?;
        let Operands { graph, x, rows, .. } = &operands;
        if self.axis(&whole) == Axis::Columns {
            return step.divide_by_columns(whole, shard, &x.clone(), |step, x, columns| {
                let portion = (Axis::Columns, columns.end - columns.start);
                self.compute(step, Some(portion), Operands { x, ..operands })
            });
        }
        let rows = match rows {
            Some(listed) => listed.part(shard.of(listed.count())),
            None => {
                let rows = graph.rows_with(shard.of(graph.stats().rows + graph.stats().nnz))?;
                step.index_list(&rows.into(), (graph.stats().rows, "row"))?
            }
        };
        let portion = (Axis::Rows, rows.count());
        step.divide(whole, portion, |step| {
            self.compute(step, Some(portion), Operands { rows: Some(rows), ..operands })
        })
    }

    /// The axis along which shards divide it.
    fn axis(&self, whole: &StepPlan) -> Axis {
        let terms = self.weights.iter().flatten().count();
        let hops =
            terms > 2 || whole.results.keys().any(|part| matches!(part, ResultName::Hop(2..)));
        if hops || self.stopping.is_some() { Axis::Columns } else { Axis::Rows }
    }

    fn compute<'a>(
        &self,
        step: &mut StepContext<'_, 'a>,
        portion: Portion,
        operands: Operands<'a>,
    ) -> Result<()> {
        if let Some(stopping) = self.stopping {
            return self.compute_until(stopping, step, portion, operands);
        }
        let (Operands { graph, x, rows, fixed, mean_of }, name) =
            (operands, step.planning().name(&self.graph));
        let (Rule { loops, norm, teleport, clamp }, nodes) = (self.rule, graph.stats().rows);
        let fixed = flags(fixed, nodes, step.io())?;
        let (picks, order) =
            rows.as_ref().map(|rows| rows.distinct(step.io())).transpose()?.unzip();
        let order = order.flatten();

        let (plan, placed) = self.schedule(&step.planning(), portion, order.is_some())?;
        let (mut drafts, exec) = (step.draft(plan)?, step.exec());
        let Some((work, Placement { schedule, .. })) = &placed else {
            return match (drafts.get(&ResultName::Hop(0)), &rows) {
                (Some(hop_0), Some(rows)) => rows.gather(&exec, &x, hop_0),
                (Some(hop_0), None) => copy(&exec, "copying hop 0", &x, None, hop_0),
                (None, _) => Ok(()),
            };
        };
        tracing::debug!("{schedule:?}");

        let mut reorderings = Vec::new();
        if let (Some(picks), Some(order)) = (&picks, &order) {
            for (part, draft) in &mut drafts {
                let shape = draft.shape().with_rows(picks.0.len()).map_err(Error::job)?;
                let in_order = in_scratch(
                    &checkpoints::result(&step.checkpoint.child("in order"), *part),
                    shape,
                    draft.dtype(),
                    exec.io,
                )?;
                reorderings.push((order, in_order.clone(), std::mem::replace(draft, in_order)));
            }
        }
        let product = Spmm {
            scaling: mean_of.map_or(Scaling::View { name: &name, loops, norm }, Scaling::MeanOf),
            graph,
            reduce: self.reduce,
            blend: Blend { teleport, clamp },
            fixed,
            x,
            picks: picks.as_ref(),
            weights: self.weights.clone(),
            checkpoint: step.checkpoint.child("product"),
        };
        step.run_product(work, schedule, |schedule, exec| {
            let drafts = drafts.iter().map(|(&name, draft)| (spmm_output(name), draft.clone()));
            product.run(drafts.collect(), work, schedule, exec)
        })?;
        reorderings
            .into_iter()
            .try_for_each(|(order, in_order, draft)| order.gather(&exec, &in_order, &draft))
    }
}

impl Operation for Series<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let Some(shard) = context.shard() else {
            return self.priced(context, None);
        };
        let (whole, x, picked) = self.results(context, None)?;
        let rows = picked.unwrap_or(conforming(context, &self.graph, self.x)?.rows);
        let axis = self.axis(&whole);
        let own = shard.of(if axis == Axis::Rows { rows } else { x.shape.columns() });
        let mut execution = self.priced(context, Some((axis, own.end - own.start)))?.execution;
        if let Some(forecast) = execution.forecast.as_mut().filter(|_| axis == Axis::Columns) {
            let (size, shards) = (x.place.dtype.size() as u64, shard.count().into());
            let layout = JointLayout::plan([x.shape.rows(), x.shape.columns()], size, shards);
            let layout = layout.filter(|_| x.row_major);
            forecast.add_shard_columns(&execution.machine, x.file_bytes(), shards, layout);
        }
        Ok(StepPlan { execution, ..whole })
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (Rule { loops, norm, .. }, name) = (self.rule, step.planning().name(&self.graph));
        let x = step.dense(self.x)?;
        let mut graph = step.graph(&self.graph, Some(x.shape().rows()))?;
        // Loops go before rows are cut into segments, so that they have no effect on the rounding.
        if matches!(loops, SelfLoops::Remove | SelfLoops::Replace) {
            graph = with_loops(graph, SelfLoops::Remove, step.io())?;
            step.substitute(&self.graph, graph.clone().into());
        }
        let SparseStats { rows: nodes, columns, symmetric, .. } = *graph.stats();
        if norm == Norm::Sym && nodes == columns && !symmetric {
            step.planning().note(&format!(
                "{name} is not symmetric, and is scaled as if it were; did you mean {}?",
                option!("undirected" = true)
            ));
        }
        let mean_of = self.mean_of.map(|of| step.graph(of, Some(x.shape().rows()))).transpose()?;
        let mut select = |indices| step.index_list(indices, (nodes, "row"));
        let (rows, fixed) =
            (self.rows.map(&mut select).transpose()?, self.fixed.map(select).transpose()?);
        let operands = Operands { graph, x, rows, fixed, mean_of };
        match step.shard() {
            Some(shard) => self.divide(step, shard, operands),
            None => self.compute(step, None, operands),
        }
    }
}
