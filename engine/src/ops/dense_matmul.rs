//! `matmul` with a dense left operand, which takes vectors and batches as NumPy does.

use spmill_kernels::{Blend, cpu::LinkOp};
use spmill_matrix::{Dtype, Reduce, Shape, SparseStats};
use spmill_planner::{
    expression::{broadcast, broadcast_index},
    job::Matmul,
    schedule::{
        DenseBySparse, DenseBySparseSchedule, DenseLocation, DenseSchedule, DenseWork, SpmmProblem,
    },
};
use spmill_storage::checkpoint::CheckpointScope;
use spmill_storage::dense::Dense;

use crate::{
    Error, Result,
    compute::{
        copy::{copy_rows, fill_zeros},
        gemm::DenseProduct,
        spmm::{Scaling, Spmm, SpmmOutput},
    },
    data::{
        graph::Graph,
        meta::{DenseMeta, ResultTypes},
    },
    exec::host::ExecContext,
    step::{
        Operation, PlanContext, StepContext, StepPlan,
        row_step::{RowArgument, RowStep},
    },
};

/// A GEMM.
pub struct DenseTimesDense<'j>(pub &'j Matmul);

/// A product with a sparse right operand, computed as the transpose of an SpMM, in blocks of rows.
pub struct DenseTimesSparse<'j>(pub &'j Matmul);

/// A step's plan and axes, and its schedule if there is anything to multiply.
type Planned<S> = (StepPlan, Axes, Option<S>);

/// How the axes of a product go together.
struct Axes {
    /// The axes before the last two: of the left operand, of the right one, and of the result. The
    /// matrices of a left operand that all meet one right operand count as one tall matrix.
    batches: [Vec<u64>; 3],
    rows: u64,
    depth: u64,
    width: u64,
    result: Shape,
}

impl Axes {
    /// Checks the step, and returns the left operand too, as it is once its rows are chosen.
    fn of(op: &Matmul, right: &Shape, context: &PlanContext<'_, '_>) -> Result<(Self, DenseMeta)> {
        let (mut x, [a, b]) =
            (context.dense(&op.a)?, [&op.a, &op.b].map(|side| context.name(side)));
        if let Some(reduce) = op.reduce.filter(|&reduce| reduce != Reduce::Sum) {
            return Err(Error::job(format!(
                "{a} is dense, and only a sparse first operand has the reduction `{reduce}`"
            )));
        }
        let both = format!("{a} is {} and {b} is {right}", x.shape);
        if let Some(rows) = &op.rows {
            if x.shape.axes().len() == 1 {
                return Err(Error::job(format!("{both}, and a vector has no `rows` to choose")));
            }
            let count = context.count(rows, (x.shape.rows(), "row"))?;
            let shape = x.shape.with_rows(count).map_err(Error::job)?;
            x = x.copied_as(shape);
        }
        let (left_batch, rows, depth) = match x.shape.axes() {
            [batch @ .., rows, depth] => (batch, Some(*rows), *depth),
            _ => (&[][..], None, x.shape.rows()),
        };
        let (right_batch, width) = match right.axes() {
            [batch @ .., _, width] => (batch, Some(*width)),
            _ => (&[][..], None),
        };
        if depth != right.rows() {
            let is_transposed = width == Some(depth);
            let hint = if is_transposed {
                "; to turn it, give it `transpose = true` in a plan"
            } else {
                ""
            };
            return Err(Error::job(format!(
                "{both}, but it must have {depth} rows, one for each column of the first{hint}"
            ))
            .with_shapes(x.shape.axes(), right.axes()));
        }
        let batch = broadcast(left_batch, right_batch).ok_or_else(|| {
            Error::job(format!("{both}, and their batches do not broadcast"))
                .with_shapes(x.shape.axes(), right.axes())
        })?;
        // The product of two vectors is a vector of one, since a number alone is no array here.
        let last = width.or(rows.is_none().then_some(1).filter(|_| batch.is_empty()));
        let result: Vec<_> = batch.iter().copied().chain(rows).chain(last).collect();
        let result = Shape::new(&result).map_err(Error::job)?;
        let (batches, rows) = match right.batch() {
            1 => (Default::default(), x.shape.batch() * rows.unwrap_or(1)),
            _ => ([left_batch.into(), right_batch.into(), batch], rows.unwrap_or(1)),
        };
        let axes = Self { batches, rows, depth, width: width.unwrap_or(1), result };
        axes.stacked().map(|_| (axes, x))
    }

    fn matrices(&self, side: usize) -> u64 {
        self.batches[side].iter().product()
    }

    /// The shapes of the operands and of the result, with a batch's matrices one below the other.
    fn stacked(&self) -> Result<[Shape; 3]> {
        let shape = |side, rows: u64, columns| {
            Shape::new(&[self.matrices(side) * rows, columns]).map_err(Error::job)
        };
        let Self { rows, depth, width, .. } = *self;
        Ok([shape(0, rows, depth)?, shape(1, depth, width)?, shape(2, rows, width)?])
    }

    fn has_terms(&self) -> bool {
        self.result.count() > 0 && self.depth > 0
    }
}

/// Checks a product whose right operand has this shape, and returns the left one as it is once its
/// rows are chosen.
pub fn conforming_left(
    op: &Matmul,
    right: &Shape,
    context: &PlanContext<'_, '_>,
) -> Result<DenseMeta> {
    Axes::of(op, right, context).map(|(_, x)| x)
}

/// Fetches the left operand, cut to the step's `rows`.
pub fn left<'a>(op: &Matmul, step: &mut StepContext<'_, 'a>) -> Result<Dense<'a>> {
    let x = step.dense(&op.a)?;
    let Some(rows) = &op.rows else { return Ok(x) };
    let count = step.planning().count(rows, (x.shape().rows(), "row"))?;
    let (rows, exec) = (step.index_list(rows, (x.shape().rows(), "row"))?, step.exec());
    let chosen = exec.scratch(x.shape().with_rows(count).map_err(Error::job)?, x.dtype())?;
    rows.gather(&exec, &x, &chosen).map(|()| chosen)
}

impl DenseTimesDense<'_> {
    /// Checks the step, and returns its result, its axes and its operands.
    fn check(&self, context: &PlanContext<'_, '_>) -> Result<(StepPlan, Axes, [DenseMeta; 2])> {
        let w = context.dense(&self.0.b)?;
        let (axes, x) = Axes::of(self.0, &w.shape, context)?;
        let types = ResultTypes::computed_from([x.types(), w.types()].into_iter());
        Ok((context.dense_result(&axes.result, types)?, axes, [x, w]))
    }

    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
    ) -> Result<Planned<(DenseWork, DenseSchedule)>> {
        let (mut plan, axes, [x, w]) = self.check(context)?;
        if !axes.has_terms() {
            return Ok((plan, axes, None));
        }
        let [x, w] = [x, w]
            .map(|side| DenseLocation { in_memory: side.is_readable_in_place(), ..side.place });
        let Axes { rows, depth, width, .. } = axes;
        let work =
            DenseWork { matrices: axes.matrices(2), rows, depth, width, x, w, out: plan.place() };
        let placement = context.place(&work, true)?;
        plan.execution = (&placement).into();
        plan.execution.sorts = self.0.rows.is_some();
        Ok((plan, axes, Some((work, placement.schedule))))
    }
}

impl Operation for DenseTimesDense<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context).map(|(plan, ..)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (x, w) = (left(self.0, step)?, step.dense(&self.0.b)?);
        let (plan, axes, planned) = self.schedule(&step.planning())?;
        let [x_shape, w_shape, shape] = axes.stacked()?;
        let out = step.draft_dense(plan)?.reshaped(shape);
        let Some((work, schedule)) = planned else { return fill_zeros(&step.exec(), &out) };
        tracing::debug!("{schedule:?}");
        let factors =
            &|at| [0, 1].map(|side| broadcast_index(&axes.batches[side], &axes.batches[2], at));
        let (x, w) = (x.reshaped(x_shape), w.reshaped(w_shape));
        let product = DenseProduct { x, w, out, factors, checkpoint: &step.checkpoint.clone() };
        step.run_product(&work, &schedule, |schedule, exec| product.run(&work, schedule, exec))
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        let (Matmul { a, b, rows, .. }, given) = (self.0, context.chunks()?);
        // A link holds all of W, so it cannot obey counts that cut it.
        if !context.has_only_matrices() || given.columns.or(given.inner).is_some() {
            return Ok(None);
        }
        let (plan, _, [x, w]) = self.check(context)?;
        let real = DenseWork::real_of([x.place, w.place, plan.place()]);
        let weights = RowArgument { dtype: real, moves: false, ..context.moving(b)? };
        let step = RowStep::new(plan, LinkOp::Product, vec![context.moving(a)?, weights]);
        Ok(step.map(|step| RowStep { chosen: rows.clone(), ..step }))
    }
}

impl DenseTimesSparse<'_> {
    /// `transposed` has the statistics of the right operand's transpose, once that exists.
    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
        transposed: Option<SparseStats>,
    ) -> Result<Planned<(DenseBySparse, DenseBySparseSchedule)>> {
        let graph = match transposed {
            Some(stats) => stats,
            None => {
                let (b, depth) =
                    (context.sparse(&self.0.b)?, depth(&context.dense(&self.0.a)?.shape));
                let SparseStats { rows, columns, nnz, weights, .. } = b.stats;
                let [rows, columns] = if b.shape_known { [rows, columns] } else { [depth; 2] };
                SparseStats::estimate(columns, rows, nnz, weights)
            }
        };
        let right = Shape::new(&[graph.columns, graph.rows]).map_err(Error::job)?;
        let (axes, x) = Axes::of(self.0, &right, context)?;
        let mut plan = context.dense_result(&axes.result, x.types().floating())?;
        if !axes.has_terms() {
            return Ok((plan, axes, None));
        }
        let in_scratch = |dtype: Dtype| DenseLocation {
            dtype: if dtype.is_element() { dtype } else { dtype.real() },
            in_memory: false,
        };
        let out = match plan.place().dtype {
            // bf16 is rounded once, from the type of the computation.
            Dtype::Bf16 => x.place.dtype.real(),
            dtype => dtype,
        };
        let x = in_scratch(if out == Dtype::F64 { out } else { x.place.dtype });
        let work = SpmmProblem::plain(graph, axes.rows, x, in_scratch(out));
        let placement = context.place(&DenseBySparse(work), transposed.is_some())?;
        plan.execution = (&placement).into();
        plan.execution.sorts = true;
        Ok((plan, axes, Some((DenseBySparse(work), placement.schedule))))
    }
}

/// The axis of a left operand that a product sums over.
fn depth(left: &Shape) -> u64 {
    left.axes()[left.axes().len() - 1]
}

impl Operation for DenseTimesSparse<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context, None).map(|(plan, ..)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let x = left(self.0, step)?;
        let graph = step.transposed_graph(&self.0.b, Some(depth(x.shape())))?;
        let (plan, axes, planned) = self.schedule(&step.planning(), Some(*graph.stats()))?;
        let [x_shape, _, shape] = axes.stacked()?;
        let out = step.draft_dense(plan)?.reshaped(shape);
        let Some((work, schedule)) = planned else { return fill_zeros(&step.exec(), &out) };
        let x = x.reshaped(x_shape).transposed();
        step.run_product(&work, &schedule, |schedule, exec| {
            multiply_in_blocks(&x, &graph, &out, schedule, exec)
        })
    }
}

/// Fills `out` with the transpose of `graph` times `x`, a block of the columns of `x` at a time.
fn multiply_in_blocks(
    x: &Dense<'_>,
    graph: &Graph<'_>,
    out: &Dense<'_>,
    DenseBySparseSchedule { blocks, work, schedule, .. }: &DenseBySparseSchedule,
    exec: &ExecContext<'_>,
) -> Result<()> {
    tracing::debug!("{blocks} blocks of {schedule:?}");
    let (height, depth, width) = (out.shape().rows(), x.shape().rows(), out.shape().columns());
    let scratch = |rows, place: DenseLocation| {
        exec.scratch(Shape::new(&[rows, work.width]).map_err(Error::job)?, place.dtype)
    };
    let (block, result) = (scratch(depth, work.x)?, scratch(width, work.out)?);
    for first in (0..*blocks).map(|block| (block * work.width).min(height - work.width)) {
        let rows = first..first + work.width;
        if out.unwritten(rows.clone(), &(0..width)).is_empty() {
            continue;
        }
        copy_rows(exec, "turning the rows", (x, [0, first]), (&block, 0..depth))?;
        let product = Spmm {
            scaling: Scaling::NONE,
            graph: graph.clone(),
            reduce: Reduce::Sum,
            blend: Blend { teleport: 0.0, clamp: None },
            fixed: None,
            x: block.clone(),
            picks: None,
            weights: None,
            checkpoint: CheckpointScope::NONE,
        };
        product.run([(SpmmOutput::Hop(1), result.clone())].into(), work, schedule, exec)?;
        copy_rows(exec, "turning the result", (&result.transposed(), [0, 0]), (out, rows))?;
    }
    Ok(())
}
