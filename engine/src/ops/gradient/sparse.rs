//! The gradients of `matmul`, `add` and `mul` of two sparse matrices, given G, that of the result.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cpu::sparse::{Lookup, first_parallel, sample};
use spmill_matrix::{Block, Dtype, Real};
use spmill_planner::{
    job::{Forward, Gradient, Operand, Side},
    schedule::{Extent, SlabSchedule, SlabWork},
};
use spmill_storage::dense::Dense;

use super::{mismatch, per_entry};
use crate::{
    Result,
    compute::{
        copy::write_rows,
        spgemm::{Bench, Estimate, Sweep, each_block, with_real},
    },
    data::graph::Graph,
    driver::{Outline, Part, Scope, SparseFacts, Task, Types},
    ops::{
        Operation,
        entrywise::{alike, refuse_parallel},
        sparse_matmul::{conforming, held},
    },
};

/// The share of the memory over which rows of G may be spread. Wider rows are searched.
const SPREAD_SHARE: u64 = 8;

pub struct BothSparse<'j>(pub &'j Gradient);

impl BothSparse<'_> {
    /// Of anything that A, B and G each have, that of the matrices that are swept, in their order.
    fn swept<T: Copy>(&self, [a, b, g]: [T; 3]) -> Vec<T> {
        let (own, other) = if self.0.wrt == Side::A { (a, b) } else { (b, a) };
        match self.0.of {
            Forward::Matmul => vec![a, g],
            Forward::Mul => vec![own, g, other],
            _ => vec![own, g],
        }
    }

    fn plan(&self, scope: &Scope<'_, '_>) -> Result<(Outline, SlabSchedule, Dtype)> {
        let Gradient { of, wrt, a: left, b: right, upstream, reduce, .. } = self.0;
        let multiplies = *of == Forward::Matmul;
        let [a, b] = match multiplies {
            true => conforming(scope, [left, right], *reduce)?,
            false => alike(scope, [left, right])?,
        };
        let (g, wanted) =
            (scope.sparse(upstream)?, format!("{} x {}", a.stats.rows, b.stats.columns));
        if [a, b, g].iter().all(|facts| facts.shape_known) && g.shape() != wanted {
            return Err(mismatch(scope, upstream, &g.shape(), &wanted));
        }
        let widest = scope.widest(&[left, right, upstream])?;
        let shape = per_entry(scope, if *wrt == Side::A { &a } else { &b })?;
        let mut outline = scope.dense_result(&shape, Types::of(widest))?;
        let real = if outline.place().dtype == Dtype::F64 { Dtype::F64 } else { widest };

        let (swept, size) = (self.swept([a, b, g]), real.size() as u64);
        let most = |of: fn(&SparseFacts) -> u64| swept.iter().map(of).max().unwrap_or(0);
        let streamed = Extent {
            rows: a.stats.rows,
            row_bytes: 8 * swept.len() as u64,
            entries: most(|facts| facts.stats.nnz),
            entry_bytes: swept.iter().map(|facts| facts.entry_bytes(real)).sum::<u64>() + size,
            longest: if multiplies { most(SparseFacts::longest) } else { most(SparseFacts::run) },
        };
        let nanoseconds = streamed.entries.saturating_mul(8);
        let mut work =
            SlabWork { streamed, files: swept.len() as u64, nanoseconds, ..SlabWork::default() };
        if multiplies {
            let (machine, spread) = (scope.host().machine(), b.stats.columns * size);
            let spreads = spread * machine.threads as u64 <= machine.spare() / SPREAD_SHARE;
            work.scratch = if spreads { spread } else { 0 };
            work.nanoseconds = nanoseconds.saturating_add(Estimate::terms(&a.stats, &b.stats));
            (work.held, work.serial) = (held(&b, real), *wrt == Side::B);
            work.held.entry_bytes += if work.serial { size } else { 0 };
            work.files += 1;
        }
        let read = swept.iter().map(SparseFacts::file_bytes).fold(0, u64::saturating_add);
        let schedule = scope.sweep(&mut outline, &work, a.exact && b.exact && g.exact, read)?;
        Ok((outline, schedule, real))
    }

    /// A value for each entry of a term or a factor.
    fn entrywise<T: Real>(
        &self,
        sweep: &Sweep<'_>,
        names: &[&String],
        to: &Dense<'_>,
    ) -> Result<()> {
        sweep.fill_entries::<T>(to, false, |Bench { slabs, .. }, results| {
            for factor in [0, 2].into_iter().filter(|_| self.0.of == Forward::Mul) {
                refuse_parallel(first_parallel(sweep.isa, &slabs[factor]), names[factor])?;
            }
            sample(&slabs[0], &slabs[1], slabs.get(2), results);
            Ok(())
        })
    }
}

impl Operation for BothSparse<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        self.plan(scope).map(|(outline, ..)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let operands: [&Operand; 3] = [&self.0.a, &self.0.b, &self.0.upstream];
        let [a, b] = task.graphs([operands[0], operands[1]])?;
        let g = task.graph(operands[2], Some(a.stats().rows))?;
        let names = operands.map(|operand| task.scope().name(operand));
        let (outline, schedule, real) = self.plan(&task.scope())?;
        let to = task.draft(outline)?.remove(&Part::ONLY).expect("an unwanted result is refused");
        let graphs = self.swept([&a, &b, &g]);
        let sweep = Sweep::begin("taking the gradient", &task.exec(), &schedule, &graphs);
        with_real!(real, T => match (self.0.of, self.0.wrt) {
            (Forward::Matmul, Side::A) => of_left::<T>(&sweep, &b, &to),
            (Forward::Matmul, _) => of_right::<T>(&sweep, &b, &to),
            _ => self.entrywise::<T>(&sweep, &self.swept(names.each_ref()), &to),
        })
    }
}

/// Each block of B settles the entries of A that point into it.
fn of_left<T: Real>(sweep: &Sweep<'_>, b: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    each_block::<T>(b, sweep.schedule.block, |b, _| {
        sweep.fill_entries::<T>(to, b.first_row > 0, |Bench { slabs, scratch, .. }, results| {
            Lookup { zeros: cast_slice_mut(scratch) }.of_left([&slabs[0], &slabs[1]], b, results);
            Ok(())
        })
    })
}

/// Each block of B is held with its sums, which every row of A may add to.
fn of_right<T: Real>(sweep: &Sweep<'_>, b: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    each_block::<T>(b, sweep.schedule.block, |b, mut rest| {
        let sums = rest.input::<T>(b.entries.columns.len()).1;
        if sums.is_empty() {
            return Ok(());
        }
        sums.fill(T::ZERO);
        sweep.visit::<T>(|Bench { slabs, scratch, .. }| {
            Lookup { zeros: cast_slice_mut(scratch) }.of_right([&slabs[0], &slabs[1]], b, sums);
            Ok(())
        })?;
        let column = Block::packed(cast_slice(sums), T::DTYPE, [sums.len(), 1]);
        write_rows(sweep.isa, column, to, [b.first_entry, 0])
    })
}
