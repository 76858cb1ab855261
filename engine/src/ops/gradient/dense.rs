//! The gradients of a sparse matrix times a dense one, Y = A X, given G, that of Y.
//!
//! Under a sum or a mean, that of X is one more product: the transpose of A, times G. The others
//! hold X, or its gradient, a block of rows at a time. A and G sweep past each block or, if there are
//! many, are distributed among them.

use bytemuck::cast_slice;
use spmill_kernels::cpu::{
    Isa,
    sparse::{BadArg, Upstream},
};
use spmill_matrix::{Block, Dtype, Real, Reduce, Slab, SparseStats};
use spmill_planner::{
    job::{Gradient, Side},
    schedule::{Extent, GradientSchedule, GradientWork, Pointers, SlabWork, Tile, sweep_cost},
};
use spmill_storage::{Buffer, dense::Dense};

use super::{
    attachments::DenseRows,
    shapes::{mismatch, per_entry},
};
use crate::{
    Error, ErrorKind, Result,
    compute::{
        copy::write_rows,
        fetch::bring,
        spgemm::{BlockStarts, DistributedGradient, PieceInputs, Sweep, take_words, with_real},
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
            && context.dense(arg)?.place.dtype != Dtype::I64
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

    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
    ) -> Result<(StepPlan, GradientSchedule, Dtype)> {
        let (a, (stats, [x, g])) = (context.sparse(&self.0.a)?, self.operands(context)?);
        let (of_weights, types) =
            (self.0.wrt == Side::A, ResultTypes::computed_from([x.types(), g.types()].into_iter()));
        let shape = if of_weights { per_entry(context, &a)? } else { x.shape.clone() };
        let mut plan = context.dense_result(&shape, types)?;
        let real = plan.real(types.exact);

        let (width, size) = (x.shape.columns(), real.size() as u64);
        let arg = self.0.arg.as_ref().map(|arg| context.dense(arg)).transpose()?;
        let arg_bytes = arg.as_ref().map_or(0, |arg| arg.row_bytes(Dtype::I64));

        let sweep = SlabWork {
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
        let attachment = width * (size + if arg.is_some() { 8 } else { 0 });
        let pointers = Pointers {
            rows: stats.rows,
            entries: stats.nnz,
            entry_bytes: if of_weights { 4 } else { a.entry_bytes(real) },
            read: a.file_bytes() + g.file_bytes() + arg.map_or(0, |arg| arg.file_bytes()),
            attached: stats.rows.saturating_mul(attachment),
        };
        let result_bytes = plan.result_bytes();
        let work =
            GradientWork { sweep, a: pointers, longest_attachment: attachment, result_bytes };
        let schedule = context.schedule_gradient(&mut plan, &work, a.shape_known)?;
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
        let (exec, graphs) = (step.exec(), [&graph]);
        let backward = Backward { isa: exec.cpu.isa, g, arg, mean: *reduce == Some(Reduce::Mean) };
        with_real!(real, T => match &schedule {
            GradientSchedule::Sweeps(schedule) => {
                let sweep = Sweep::begin("taking the gradient", &exec, schedule, &graphs);
                match wrt {
                    Side::A => backward.sweep_for_weights::<T>(&sweep, &x, &to),
                    _ => backward.sweep_for_operand::<T>(&sweep, &to),
                }
            }
            GradientSchedule::Distributed(schedule) => {
                let distributed = DistributedGradient { exec: &exec, schedule, a: &graph };
                match wrt {
                    Side::A => backward.distribute_for_weights::<T>(&distributed, &x, &to),
                    _ => backward.distribute_for_operand::<T>(&distributed, &to),
                }
            }
        })
    }
}

struct Backward<'a> {
    isa: Isa,
    g: Dense<'a>,
    /// The arg of a minimum or a maximum, and what messages call it.
    arg: Option<(Dense<'a>, String)>,
    mean: bool,
}

/// Some rows of A, with the same rows of G and of any arg.
struct Rows<'a, T> {
    upstream: Upstream<'a, T>,
    arg: Option<&'a [i64]>,
}

impl Backward<'_> {
    fn sweep_for_weights<T: Real>(
        &self,
        sweep: &Sweep<'_>,
        x: &Dense<'_>,
        to: &Dense<'_>,
    ) -> Result<()> {
        let quota = sweep.schedule.block;
        let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
        crate::ranges(0..x.shape().rows(), quota.rows).try_for_each(|rows| {
            let (first, tile) = (rows.start, Tile { rows, columns: 0..x.shape().columns() });
            let block = bring(self.isa, x, &tile, T::DTYPE, &mut memory.pack())?;
            let block = block.view();
            sweep.fill_entries::<T>(to, first > 0, |inputs, results| {
                self.with_piece(inputs, first, |rows| self.of_weights(rows, block, results))
            })
        })
    }

    fn sweep_for_operand<T: Real>(&self, sweep: &Sweep<'_>, to: &Dense<'_>) -> Result<()> {
        let width = to.shape().columns() as usize;
        crate::ranges(0..to.shape().rows(), sweep.schedule.block.rows).try_for_each(|block| {
            let shape = [(block.end - block.start) as usize, width];
            let mut memory = Buffer::new(shape[0] * width * size_of::<T>())?;
            let sums = bytemuck::cast_slice_mut(&mut memory);
            sweep.visit::<T>(|inputs| {
                self.with_piece(inputs, block.start, |rows| self.of_operand(rows, sums))
            })?;
            write_rows(self.isa, Block::packed(&memory[..], T::DTYPE, shape), to, [block.start, 0])
        })
    }

    fn distribute_for_weights<T: Real>(
        &self,
        distributed: &DistributedGradient<'_>,
        x: &Dense<'_>,
        to: &Dense<'_>,
    ) -> Result<()> {
        let (quota, mut results) = (distributed.schedule.block, Vec::new());
        let blocks = BlockStarts::of_dense(x.shape().rows(), quota);
        distributed.fill_entries((blocks, &mut self.attacher::<T>()?), to, |rows, runs, emit| {
            let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
            let (first, tile) = (rows.start, Tile { rows, columns: 0..x.shape().columns() });
            let block = bring(self.isa, x, &tile, T::DTYPE, &mut memory.pack())?;
            runs.for_each::<T>(|a, attachment| {
                results.clear();
                results.resize(a.entries.columns.len(), T::ZERO);
                self.of_weights(self.detach(a, attachment, first), block.view(), &mut results)?;
                emit(a.first_entry, &results)
            })
        })
    }

    fn distribute_for_operand<T: Real>(
        &self,
        distributed: &DistributedGradient<'_>,
        to: &Dense<'_>,
    ) -> Result<()> {
        let blocks = BlockStarts::of_dense(to.shape().rows(), distributed.schedule.block);
        let sent = (blocks, &mut self.attacher::<T>()? as _);
        distributed.fill_sums(
            sent,
            to,
            |rows| Ok(rows.clone()),
            |block, runs, sums| {
                runs.for_each::<T>(|a, attachment| {
                    self.of_operand(self.detach(a, attachment, block.start), sums)
                })
            },
        )
    }

    /// Computes the values of those entries of some rows that point into a block of X.
    fn of_weights<T: Real>(
        &self,
        Rows { upstream, arg }: Rows<'_, T>,
        x: Block<&[u8]>,
        results: &mut [T],
    ) -> Result<()> {
        let Some(arg) = arg else {
            upstream.of_weights(x, self.mean, results);
            return Ok(());
        };
        upstream.of_winners(arg, x, results).map_err(|bad| self.refuse(bad))
    }

    /// Adds some rows' terms to a block of the gradient of X.
    fn of_operand<T: Real>(&self, rows: Rows<'_, T>, sums: &mut [T]) -> Result<()> {
        rows.upstream.of_operand(rows.arg.unwrap_or_default(), sums).map_err(|bad| self.refuse(bad))
    }

    /// Brings a piece's rows of G and of the arg, for a kernel that has X from row `first` on.
    fn with_piece<T: Real>(
        &self,
        PieceInputs { piece, slabs, mut slot, .. }: PieceInputs<'_, '_, T>,
        first: u64,
        kernel: impl FnOnce(Rows<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let isa = self.isa;
        let tile = Tile { rows: piece.rows.clone(), columns: 0..self.g.shape().columns() };
        let g = bring(isa, &self.g, &tile, T::DTYPE, &mut slot)?;
        let arg = self.arg.as_ref().map(|(arg, _)| bring(isa, arg, &tile, Dtype::I64, &mut slot));
        let arg = arg.transpose()?;
        let upstream = Upstream { isa, a: slabs[0], gradients: g.view(), first };
        kernel(Rows { upstream, arg: arg.as_ref().map(|arg| arg.view().values()) })
    }

    /// Returns what attaches a row of G, and then that of any arg, to a run.
    fn attacher<T: Real>(&self) -> Result<impl FnMut(u64, &mut Vec<u64>) -> Result<()>> {
        let mut matrices = vec![DenseRows::new(self.isa, &self.g, T::DTYPE)?];
        if let Some((arg, _)) = &self.arg {
            matrices.push(DenseRows::new(self.isa, arg, Dtype::I64)?);
        }
        Ok(move |row, attachment: &mut Vec<u64>| {
            matrices.iter_mut().try_for_each(|matrix| matrix.attach(row, attachment))
        })
    }

    /// Views a run and its attachment, for a kernel that has X from row `first` on.
    fn detach<'r, T: Real>(
        &self,
        a: &Slab<'r, T>,
        mut attachment: &'r [u64],
        first: u64,
    ) -> Rows<'r, T> {
        let width = self.g.shape().columns() as usize;
        let g = cast_slice(take_words::<T>(&mut attachment, width));
        let gradients = Block::packed(g, T::DTYPE, [1, width]);
        let arg = self.arg.as_ref().map(|_| cast_slice(attachment));
        Rows { upstream: Upstream { isa: self.isa, a: *a, gradients, first }, arg }
    }

    fn refuse(&self, BadArg { at: [row, column], value }: BadArg) -> Error {
        let name = self.arg.as_ref().map_or("", |(_, name)| name);
        let problem = format!(
            "{name} has {value} in row {row}, column {column}, which is not an entry of that row; \
             give the arg of the same product"
        );
        Error::new(ErrorKind::Data, problem)
    }
}
