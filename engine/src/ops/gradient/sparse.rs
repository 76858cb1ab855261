//! The gradients of `matmul`, `add` and `mul` of two sparse matrices, given G, that of the result.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cpu::sparse::{Lookup, first_parallel, sample};
use spmill_matrix::{Block, Dtype, Real};
use spmill_planner::{
    job::{Forward, Gradient, Operand, Side},
    schedule::{Extent, GradientSchedule, GradientWork, Pointers, SlabWork, sweep_cost},
};
use spmill_storage::dense::Dense;

use super::{
    attachments::SparseRows,
    shapes::{mismatch, per_entry},
};
use crate::{
    Result,
    compute::{
        copy::write_rows,
        spgemm::{
            BlockStarts, DistributedGradient, NnzEstimate, PieceInputs, Sweep, each_block,
            with_block, with_real,
        },
    },
    data::{
        graph::Graph,
        meta::{ResultTypes, SparseMeta},
    },
    ops::{
        entrywise::{refuse_parallel, same_shape},
        sparse_matmul::{conforming, held},
    },
    step::{Operation, PlanContext, StepContext, StepPlan},
};

/// The share of the memory over which rows of G may be spread. Wider rows are searched.
const SPREAD_SHARE: u64 = 8;

pub struct SparseGradient<'j>(pub &'j Gradient);

impl SparseGradient<'_> {
    /// Given one item for each of A, B and G, returns the items of the matrices that are swept, in
    /// the order of the sweep.
    fn swept<T: Copy>(&self, [a, b, g]: [T; 3]) -> Vec<T> {
        let (own, other) = if self.0.wrt == Side::A { (a, b) } else { (b, a) };
        match self.0.of {
            Forward::Matmul => vec![a, g],
            Forward::Mul => vec![own, g, other],
            _ => vec![own, g],
        }
    }

    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
    ) -> Result<(StepPlan, GradientSchedule, Dtype)> {
        let Gradient { of, wrt, a: left, b: right, upstream, reduce, .. } = self.0;
        let multiplies = *of == Forward::Matmul;
        let [a, b] = match multiplies {
            true => conforming(context, [left, right], *reduce)?,
            false => same_shape(context, [left, right])?,
        };
        let (g, wanted) = (context.sparse(upstream)?, [a.stats.rows, b.stats.columns]);
        if [a, b, g].iter().all(|meta| meta.shape_known) && g.axes() != wanted {
            return Err(mismatch(context, upstream, &g.axes(), &wanted));
        }
        let widest = context.widest_weights(&[left, right, upstream])?;
        let shape = per_entry(context, if *wrt == Side::A { &a } else { &b })?;
        let mut plan = context.dense_result(&shape, ResultTypes::of(widest))?;
        let real = plan.real(widest);

        let (swept, size) = (self.swept([a, b, g]), real.size() as u64);
        let most = |of: fn(&SparseMeta) -> u64| swept.iter().map(of).max().unwrap_or(0);
        let streamed = Extent {
            rows: a.stats.rows,
            row_bytes: 8 * swept.len() as u64,
            entries: most(|meta| meta.stats.nnz),
            entry_bytes: swept.iter().map(|meta| meta.entry_bytes(real)).sum::<u64>() + size,
            longest: if multiplies {
                most(SparseMeta::longest_row)
            } else {
                most(SparseMeta::longest_run)
            },
        };
        let nanoseconds = sweep_cost::sparse_gradient(
            streamed.entries,
            if multiplies { NnzEstimate::terms(&a.stats, &b.stats) } else { 0 },
        );
        let mut work =
            SlabWork { streamed, files: swept.len() as u64, nanoseconds, ..SlabWork::default() };
        let read = swept.iter().map(SparseMeta::file_bytes).fold(0, u64::saturating_add);
        let exact = a.exact && b.exact && g.exact;
        if !multiplies {
            let sweep = context.schedule_sweep(&mut plan, &work, exact, read)?;
            return Ok((plan, GradientSchedule::Sweeps(sweep), real));
        }

        let (machine, spread) = (context.host().machine(), b.stats.columns * size);
        let spreads = spread * machine.threads as u64 <= machine.spare() / SPREAD_SHARE;
        work.scratch = if spreads { spread } else { 0 };
        (work.held, work.serial) = (held(&b, real), *wrt == Side::B);
        work.held.entry_bytes += if work.serial { size } else { 0 };
        work.files += 1;

        let pointers = Pointers {
            rows: a.stats.rows,
            entries: a.stats.nnz,
            entry_bytes: if work.serial { a.entry_bytes(real) } else { 4 },
            read,
            attached: (16 * g.stats.rows).saturating_add(g.stats.nnz.saturating_mul(4 + size)),
        };
        let longest_attachment = g.longest_row().saturating_mul(4 + size);
        let result_bytes = plan.result_bytes();
        let work = GradientWork { sweep: work, a: pointers, longest_attachment, result_bytes };
        let schedule = context.schedule_gradient(&mut plan, &work, exact)?;
        Ok((plan, schedule, real))
    }

    /// Computes the gradient of an operand of `add` or `mul`, with a value for each of its entries.
    fn entrywise<T: Real>(
        &self,
        sweep: &Sweep<'_>,
        names: &[&String],
        to: &Dense<'_>,
    ) -> Result<()> {
        sweep.fill_entries::<T>(to, false, |PieceInputs { slabs, .. }, results| {
            for factor in [0, 2].into_iter().filter(|_| self.0.of == Forward::Mul) {
                refuse_parallel(first_parallel(sweep.isa, &slabs[factor]), names[factor])?;
            }
            sample(&slabs[0], &slabs[1], slabs.get(2), results);
            Ok(())
        })
    }
}

impl Operation for SparseGradient<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context).map(|(plan, ..)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let operands: [&Operand; 3] = [&self.0.a, &self.0.b, &self.0.upstream];
        let [a, b] = step.graphs([operands[0], operands[1]])?;
        let g = step.graph(operands[2], Some(a.stats().rows))?;
        let names = operands.map(|operand| step.planning().name(operand));
        let (plan, schedule, real) = self.schedule(&step.planning())?;
        let to = step.draft_dense(plan)?;
        let (exec, graphs) = (step.exec(), self.swept([&a, &b, &g]));
        let sweep = match &schedule {
            GradientSchedule::Sweeps(schedule) => {
                Sweep::begin("taking the gradient", &exec, schedule, &graphs)
            }
            GradientSchedule::Distributed(schedule) => {
                let distributed = DistributedGradient { exec: &exec, schedule, a: &a };
                return with_real!(real, T => match self.0.wrt {
                    Side::A => distribute_for_left::<T>(&distributed, [&b, &g], &to),
                    _ => distribute_for_right::<T>(&distributed, [&b, &g], &to),
                });
            }
        };
        with_real!(real, T => match (self.0.of, self.0.wrt) {
            (Forward::Matmul, Side::A) => sweep_for_left::<T>(&sweep, &b, &to),
            (Forward::Matmul, _) => sweep_for_right::<T>(&sweep, &b, &to),
            _ => self.entrywise::<T>(&sweep, &self.swept(names.each_ref()), &to),
        })
    }
}

/// Computes A's gradient. Each block of B completes the entries of A that point into it.
fn sweep_for_left<T: Real>(sweep: &Sweep<'_>, b: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    each_block::<T>(b, sweep.schedule.block, |b, _| {
        sweep.fill_entries::<T>(
            to,
            b.first_row > 0,
            |PieceInputs { slabs, scratch, .. }, results| {
                Lookup { zeros: cast_slice_mut(scratch) }.of_left(
                    [&slabs[0], &slabs[1]],
                    b,
                    results,
                );
                Ok(())
            },
        )
    })
}

/// Computes B's gradient. Each block of B is held with its sums, which every row of A may add to.
fn sweep_for_right<T: Real>(sweep: &Sweep<'_>, b: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    each_block::<T>(b, sweep.schedule.block, |b, mut rest| {
        let sums = rest.input::<T>(b.entries.columns.len()).1;
        if sums.is_empty() {
            return Ok(());
        }
        sums.fill(T::ZERO);
        sweep.visit::<T>(|PieceInputs { slabs, scratch, .. }| {
            Lookup { zeros: cast_slice_mut(scratch) }.of_right([&slabs[0], &slabs[1]], b, sums);
            Ok(())
        })?;
        let column = Block::packed(cast_slice(sums), T::DTYPE, [sums.len(), 1]);
        write_rows(sweep.isa, column, to, [b.first_entry, 0])
    })
}

/// Computes A's gradient, from runs that each bring their row of G.
fn distribute_for_left<T: Real>(
    distributed: &DistributedGradient<'_>,
    [b, g]: [&Graph<'_>; 2],
    to: &Dense<'_>,
) -> Result<()> {
    let (quota, mut g, mut results) =
        (distributed.schedule.block, SparseRows::<T>::new(g), Vec::new());
    let mut attach = |row, attachment: &mut Vec<u64>| g.attach(row, attachment);
    let blocks = BlockStarts::of_sparse(b, quota)?;
    distributed.fill_entries((blocks, &mut attach), to, |rows, runs, emit| {
        with_block::<T>(b, &rows, quota, |b| {
            runs.for_each(|a, attachment| {
                results.resize(a.entries.columns.len(), T::ZERO);
                let g = SparseRows::detach(attachment);
                Lookup { zeros: &mut [] }.of_left([a, &g], b, &mut results);
                emit(a.first_entry, &results)
            })
        })
    })
}

/// Computes B's gradient, from runs that each bring their row of G.
fn distribute_for_right<T: Real>(
    distributed: &DistributedGradient<'_>,
    [b, g]: [&Graph<'_>; 2],
    to: &Dense<'_>,
) -> Result<()> {
    let (quota, mut g) = (distributed.schedule.block, SparseRows::<T>::new(g));
    let mut attach = |row, attachment: &mut Vec<u64>| g.attach(row, attachment);
    let blocks = BlockStarts::of_sparse(b, quota)?;
    distributed.fill_sums(
        (blocks, &mut attach),
        to,
        |rows| b.entries_of(rows),
        |rows, runs, sums| {
            with_block::<T>(b, &rows, quota, |b| {
                runs.for_each(|a, attachment| {
                    Lookup { zeros: &mut [] }.of_right(
                        [a, &SparseRows::detach(attachment)],
                        b,
                        sums,
                    );
                    Ok(())
                })
            })
        },
    )
}
