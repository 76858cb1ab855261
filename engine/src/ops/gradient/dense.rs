//! The gradients of a sparse matrix times a dense one, Y = A X, given G, that of Y.
//!
//! Under a sum or a mean, that of X is one more product: the transpose of A, times G. The others
//! sweep A and G past X, or past its gradient, which is held a block of rows at a time.

use spmill_kernels::cpu::sparse::{BadArg, Upstream};
use spmill_matrix::{Block, Dtype, Real, Reduce, SparseStats};
use spmill_planner::{
    job::{Gradient, Side},
    schedule::{Extent, SlabSchedule, SlabWork, Tile, sweep_cost},
};
use spmill_storage::{Buffer, dense::Dense};

use super::shapes::{mismatch, per_entry};
use crate::{
    Error, ErrorKind, Result,
    compute::{
        copy::write_rows,
        fetch::bring,
        spgemm::{PieceInputs, Sweep, with_real},
    },
    data::meta::{DenseMeta, ResultTypes},
    exec::slot::Slot,
    ops::series::{Series, conforming},
    step::{Operation, PlanContext, StepContext, StepPlan},
};

pub struct SpmmGradient<'j>(pub &'j Gradient);

impl<'j> SpmmGradient<'j> {
    /// Returns the statistics of A, and the metadata of X and G. Fails unless their shapes agree.
    fn operands(&self, context: &PlanContext<'_, '_>) -> Result<(SparseStats, [DenseMeta; 2])> {
        let Gradient { a, b, upstream, arg, .. } = self.0;
        let (stats, x) = (conforming(context, a, b)?, context.dense(b)?);
        let wanted = x.shape.with_rows(stats.rows).map_err(Error::job)?;
        for operand in [upstream].into_iter().chain(arg) {
            let found = context.dense(operand)?.shape;
            if found != wanted {
                return Err(mismatch(context, operand, found.axes(), wanted.axes()));
            }
        }
        if let Some(arg) = arg
            .as_ref()
            .filter(|arg| context.dense(arg).is_ok_and(|arg| arg.place.dtype != Dtype::I64))
        {
            return Err(Error::job(format!(
                "{} must be int64, as `arg_output` writes it",
                context.name(arg)
            )));
        }
        Ok((stats, [x, context.dense(upstream)?]))
    }

    /// Returns the gradient as a plain product with the transpose of A, if it can be computed so.
    fn as_product(&self) -> Option<Series<'j>> {
        let Gradient { a, wrt, upstream, reduce, arg, .. } = self.0;
        let series = Series::plain(a.clone().transpose(!a.transpose), upstream, Reduce::Sum);
        let mean_of = Some(a).filter(|_| *reduce == Some(Reduce::Mean));
        (*wrt == Side::B && arg.is_none()).then_some(Series { mean_of, ..series })
    }

    fn schedule(&self, context: &PlanContext<'_, '_>) -> Result<(StepPlan, SlabSchedule, Dtype)> {
        let (a, (stats, [x, g])) = (context.sparse(&self.0.a)?, self.operands(context)?);
        let (of_weights, types) =
            (self.0.wrt == Side::A, ResultTypes::computed_from([x.types(), g.types()].into_iter()));
        let shape = if of_weights { per_entry(context, &a)? } else { x.shape.clone() };
        let mut plan = context.dense_result(&shape, types)?;
        let real = if plan.place().dtype == Dtype::F64 { Dtype::F64 } else { types.exact };

        let (width, size) = (x.shape.columns(), real.size() as u64);
        let arg = self.0.arg.as_ref().map(|arg| context.dense(arg)).transpose()?;
        let arg_bytes = arg.as_ref().map_or(0, |arg| arg.row_bytes(Dtype::I64));

        let work = SlabWork {
            streamed: Extent {
                rows: stats.rows,
                row_bytes: 8 + g.row_bytes(real) + arg_bytes,
                entries: stats.nnz,
                entry_bytes: a.entry_bytes(real) + size,
                longest: 0,
            },
            held: Extent {
                rows: stats.columns,
                row_bytes: if of_weights { x.row_bytes(real) } else { width * size },
                ..Extent::default()
            },
            files: 2,
            scratch: 0,
            nanoseconds: sweep_cost::spmm_gradient(stats.rows, stats.nnz, width, arg.is_some()),
            serial: !of_weights,
        };
        let read = a.file_bytes() + g.file_bytes() + arg.map_or(0, |arg| arg.file_bytes());
        let schedule = context.schedule_sweep(&mut plan, &work, a.shape_known, read)?;
        Ok((plan, schedule, real))
    }
}

impl Operation for SpmmGradient<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        match self.as_product() {
            Some(product) => self.operands(context).and_then(|_| product.plan(context)),
            None => self.schedule(context).map(|(plan, ..)| plan),
        }
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let Gradient { a, b, upstream, arg, wrt, reduce, .. } = self.0;
        let (x, g) = (step.dense(b)?, step.dense(upstream)?);
        let graph = step.graph(a, Some(x.shape().rows()))?;
        if let Some(product) = self.as_product() {
            self.operands(&step.planning())?;
            return product.execute(step);
        }
        let arg = arg
            .as_ref()
            .map(|arg| Ok::<_, Error>((step.dense(arg)?, step.planning().name(arg))))
            .transpose()?;
        let (plan, schedule, real) = self.schedule(&step.planning())?;
        let to = step.draft_dense(plan)?;
        if to.shape().count() == 0 {
            return Ok(());
        }
        let graphs = [&graph];
        let sweep = Sweep::begin("taking the gradient", &step.exec(), &schedule, &graphs);
        let backward = Backward { sweep, g, arg };
        with_real!(real, T => match wrt {
            Side::A => backward.of_weights::<T>(&x, *reduce == Some(Reduce::Mean), &to),
            _ => backward.of_operand::<T>(&to),
        })
    }
}

struct Backward<'a> {
    sweep: Sweep<'a>,
    g: Dense<'a>,
    /// The arg of a minimum or a maximum, and what messages call it.
    arg: Option<(Dense<'a>, String)>,
}

impl Backward<'_> {
    fn of_weights<T: Real>(&self, x: &Dense<'_>, mean: bool, to: &Dense<'_>) -> Result<()> {
        let (isa, quota) = (self.sweep.isa, self.sweep.schedule.block);
        let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
        crate::ranges(0..x.shape().rows(), quota.rows).try_for_each(|rows| {
            let (first, tile) = (rows.start, Tile { rows, columns: 0..x.shape().columns() });
            let block = bring(isa, x, &tile, T::DTYPE, &mut memory.pack())?;
            let block = block.view();
            self.sweep.fill_entries::<T>(to, first > 0, |inputs, results| {
                self.with_upstream(inputs, first, |upstream, arg| match arg {
                    Some(arg) => upstream.of_winners(arg, block, results),
                    None => {
                        upstream.of_weights(block, mean, results);
                        Ok(())
                    }
                })
            })
        })
    }

    fn of_operand<T: Real>(&self, to: &Dense<'_>) -> Result<()> {
        let (isa, quota) = (self.sweep.isa, self.sweep.schedule.block);
        let width = to.shape().columns() as usize;
        crate::ranges(0..to.shape().rows(), quota.rows).try_for_each(|rows| {
            let shape = [(rows.end - rows.start) as usize, width];
            let mut sums = Buffer::new(shape[0] * width * size_of::<T>())?;
            self.sweep.visit::<T>(|inputs| {
                self.with_upstream(inputs, rows.start, |upstream, arg| {
                    upstream
                        .of_operand(arg.unwrap_or_default(), bytemuck::cast_slice_mut(&mut sums))
                })
            })?;
            write_rows(isa, Block::packed(&sums[..], T::DTYPE, shape), to, [rows.start, 0])
        })
    }

    /// Brings a piece's rows of G and of the arg, for a kernel that has X from row `first` on.
    fn with_upstream<T: Real>(
        &self,
        PieceInputs { piece, slabs, slot, .. }: PieceInputs<'_, '_, T>,
        first: u64,
        kernel: impl FnOnce(Upstream<'_, T>, Option<&[i64]>) -> Result<(), BadArg>,
    ) -> Result<()> {
        let (isa, mut slot) = (self.sweep.isa, slot);
        let tile = Tile { rows: piece.rows.clone(), columns: 0..self.g.shape().columns() };
        let g = bring(isa, &self.g, &tile, T::DTYPE, &mut slot)?;
        let arg = self
            .arg
            .as_ref()
            .map(|(arg, _)| bring(isa, arg, &tile, Dtype::I64, &mut slot))
            .transpose()?;
        let upstream = Upstream { isa, a: slabs[0], gradients: g.view(), first };
        kernel(upstream, arg.as_ref().map(|arg| arg.view().values())).map_err(|BadArg { at: [row, column], value }| {
            let name = self.arg.as_ref().map_or("", |(_, name)| name);
            let problem = format!(
                "{name} has {value} in row {row}, column {column}, which is not an entry of that \
                 row; give the arg of the same product"
            );
            Error::new(ErrorKind::Data, problem)
        })
    }
}
