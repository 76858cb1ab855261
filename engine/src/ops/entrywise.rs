//! `add` and `mul`: of two sparse matrices as a merge, and of two dense ones as an expression.

use spmill_kernels::cpu::sparse::{add, first_parallel, mul};
use spmill_matrix::{Dtype, Slab, SparseStats};
use spmill_planner::{
    job::{Add, Mul, Operand},
    schedule::{Extent, SlabSchedule, SlabWork, sweep_cost},
};

use super::{SHAPE_ADVICE, map::Evaluation};
use crate::{
    Error, ErrorKind, Result,
    compute::spgemm::{Sweep, with_real},
    data::{
        ids::{COLUMNS, ROWS},
        meta::{SparseMeta, ValueMeta},
    },
    step::{
        Operation, PlanContext, StepContext, StepPlan, row_step::RowStep, shared_axes::SharedAxis,
    },
};

/// The union of two sparse patterns for `add`, or their intersection for `mul`.
struct Merge<'j> {
    operands: [&'j Operand; 2],
    intersects: bool,
}

/// Returns the metadata of two sparse operands, which must have the same shape.
pub fn same_shape(
    context: &PlanContext<'_, '_>,
    operands: [&Operand; 2],
) -> Result<[SparseMeta; 2]> {
    let [a, b] = [context.sparse(operands[0])?, context.sparse(operands[1])?];
    if a.shape_known && b.shape_known && a.shape() != b.shape() {
        let [left, right] = operands.map(|operand| context.name(operand));
        return Err(Error::job(format!(
            "{left} is {} and {right} is {}, but they must have the same shape; {SHAPE_ADVICE}",
            a.shape(),
            b.shape()
        ))
        .with_shapes(&a.axes(), &b.axes()));
    }
    Ok([a, b])
}

/// Fails if a factor of `mul` has parallel entries.
pub fn refuse_parallel(found: Option<(u64, u32)>, name: &str) -> Result<()> {
    let Some((row, column)) = found else { return Ok(()) };
    let problem = format!(
        "{name} has the entry ({row}, {column}) more than once, and `mul` takes no parallel \
         entries; merge them with `spmill import --duplicates sum`"
    );
    Err(Error::new(ErrorKind::Data, problem))
}

impl Merge<'_> {
    fn schedule(&self, context: &PlanContext<'_, '_>) -> Result<(StepPlan, SlabSchedule, Dtype)> {
        let [a, b] = same_shape(context, self.operands)?;
        let SparseStats { rows, columns, .. } = if a.shape_known { a.stats } else { b.stats };
        let both = a.stats.nnz.saturating_add(b.stats.nnz);
        let nnz = if self.intersects { a.stats.nnz.min(b.stats.nnz) } else { both };
        let (mut plan, real) =
            context.rows_result(self.operands, SparseStats::estimate(rows, columns, nnz, None))?;
        let made = (4 + real.size() as u64) * if self.intersects { 1 } else { 2 };
        let streamed = Extent {
            rows,
            row_bytes: 3 * 8,
            entries: a.stats.nnz.max(b.stats.nnz),
            entry_bytes: a.entry_bytes(real) + b.entry_bytes(real) + made,
            longest: a.longest_run().max(b.longest_run()),
        };
        let nanoseconds = sweep_cost::merge(rows, both);
        let work = SlabWork { streamed, files: 2, nanoseconds, ..SlabWork::default() };
        let read = a.file_bytes().saturating_add(b.file_bytes());
        let schedule = context.schedule_sweep(&mut plan, &work, a.exact && b.exact, read)?;
        Ok((plan, schedule, real))
    }
}

impl Operation for Merge<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context).map(|(plan, ..)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let [a, b] = step.graphs(self.operands)?;
        let names = self.operands.map(|operand| step.planning().name(operand));
        let (plan, schedule, real) = self.schedule(&step.planning())?;
        step.draft_rows(plan, |sink, exec| {
            let (isa, graphs) = (exec.cpu.isa, [&a, &b]);
            let sweep = Sweep::begin("merging", exec, &schedule, &graphs);
            let pieces = sweep.pieces().starting_at(sink.first_row())?.map(|piece| {
                piece.map(|piece| {
                    let [a, b] = [0, 1].map(|side| piece.entries[side].end - piece.entries[side].start);
                    (piece, if self.intersects { a.min(b) } else { a + b })
                })
            });
            with_real!(real, T => sweep.fill_rows(pieces, sink, |slabs: &[Slab<'_, T>], _, room| {
                if self.intersects {
                    let mut sides = slabs.iter().zip(&names);
                    sides.try_for_each(|(slab, name)| refuse_parallel(first_parallel(isa, slab), name))?;
                    mul(isa, &slabs[0], &slabs[1], room);
                } else {
                    add(isa, &slabs[0], &slabs[1], room);
                }
                Ok(())
            }))
        })
    }
}

fn implementation<'j>(
    operands: [&'j Operand; 2],
    intersects: bool,
    context: &PlanContext<'_, '_>,
) -> Result<Box<dyn Operation + 'j>> {
    let [sparse, dense] = match [context.meta(operands[0])?, context.meta(operands[1])?] {
        [ValueMeta::Sparse(_), ValueMeta::Sparse(_)] => {
            return Ok(Box::new(Merge { operands, intersects }));
        }
        [ValueMeta::Dense(_), ValueMeta::Dense(_)] => {
            return Ok(Box::new(Evaluation::binary(
                if intersects { "a * b" } else { "a + b" },
                operands,
            )));
        }
        [ValueMeta::Sparse(_), _] => operands,
        _ => [operands[1], operands[0]],
    };
    Err(Error::job(format!(
        "{} is sparse, but {} is dense. For a table of values, give `kind = \"dense\"`; to write out \
         a sparse matrix's zeros, use `map`",
        context.name(sparse),
        context.name(dense)
    )))
}

/// Two sparse matrices together have the nodes of both. Dense ones are broadcast.
fn shared_axes([a, b]: [&Operand; 2], context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
    if context.sparse(a).is_err() || context.sparse(b).is_err() {
        return context.broadcast_axes(&[a.clone(), b.clone()], &[]);
    }
    let union = |axis| SharedAxis { is_union: true, ..SharedAxis::of([(a, axis), (b, axis)]) };
    Ok(vec![union(ROWS), union(COLUMNS)])
}

macro_rules! entrywise {
    ($($Op:ty: intersects = $intersects:literal),+) => {$(
        impl Operation for $Op {
            fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
                implementation([&self.a, &self.b], $intersects, context)?.plan(context)
            }

            fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
                implementation([&self.a, &self.b], $intersects, &step.planning())?.execute(step)
            }

            fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
                implementation([&self.a, &self.b], $intersects, context)?.row_step(context)
            }

            fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
                shared_axes([&self.a, &self.b], context)
            }
        }
    )+};
}
entrywise!(Add: intersects = false, Mul: intersects = true);
