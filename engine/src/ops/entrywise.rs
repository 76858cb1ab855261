//! `add` and `mul`: of two sparse matrices as a merge, and of two dense ones as an expression.

use spmill_kernels::cpu::sparse::{add, first_parallel, mul};
use spmill_matrix::{Dtype, Slab, SparseStats};
use spmill_planner::{
    job::{Add, Mul, Operand},
    schedule::{Extent, SlabSchedule, SlabWork},
};

use super::{Operation, map::Evaluation};
use crate::{
    Error, ErrorKind, Result,
    compute::spgemm::{Sweep, with_real},
    driver::{Facts, Outline, Scope, SparseFacts, Task},
};

/// Nanoseconds to merge an entry.
const MERGE: u64 = 3;

struct Merge<'j> {
    operands: [&'j Operand; 2],
    intersects: bool,
}

/// Two sparse operands, which must have one shape.
pub fn alike(scope: &Scope<'_, '_>, operands: [&Operand; 2]) -> Result<[SparseFacts; 2]> {
    let [a, b] = [scope.sparse(operands[0])?, scope.sparse(operands[1])?];
    if a.shape_known && b.shape_known && a.shape() != b.shape() {
        let [left, right] = operands.map(|operand| scope.name(operand));
        return Err(Error::job(format!(
            "{left} is {} and {right} is {}, but they must have the same shape; check that they \
             belong together, and any --nodes or --transpose",
            a.shape(),
            b.shape()
        )));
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
    fn plan(&self, scope: &Scope<'_, '_>) -> Result<(Outline, SlabSchedule, Dtype)> {
        let [a, b] = alike(scope, self.operands)?;
        let SparseStats { rows, columns, .. } = if a.shape_known { a.stats } else { b.stats };
        let both = a.stats.nnz.saturating_add(b.stats.nnz);
        let nnz = if self.intersects { a.stats.nnz.min(b.stats.nnz) } else { both };
        let (mut outline, real) =
            scope.rows_result(self.operands, SparseStats::estimate(rows, columns, nnz, None))?;
        let made = (4 + real.size() as u64) * if self.intersects { 1 } else { 2 };
        let streamed = Extent {
            rows,
            row_bytes: 3 * 8,
            entries: a.stats.nnz.max(b.stats.nnz),
            entry_bytes: a.entry_bytes(real) + b.entry_bytes(real) + made,
            longest: a.run().max(b.run()),
        };
        let nanoseconds = both.saturating_add(rows).saturating_mul(MERGE);
        let work = SlabWork { streamed, files: 2, nanoseconds, ..SlabWork::default() };
        let read = a.file_bytes().saturating_add(b.file_bytes());
        let schedule = scope.sweep(&mut outline, &work, a.exact && b.exact, read)?;
        Ok((outline, schedule, real))
    }
}

impl Operation for Merge<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        self.plan(scope).map(|(outline, ..)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let [a, b] = task.graphs(self.operands)?;
        let names = self.operands.map(|operand| task.scope().name(operand));
        let (outline, schedule, real) = self.plan(&task.scope())?;
        task.draft_rows(outline, |sink, exec| {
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

fn by_kind<'j>(
    operands: [&'j Operand; 2],
    intersects: bool,
    scope: &Scope<'_, '_>,
) -> Result<Box<dyn Operation + 'j>> {
    let [sparse, dense] = match [scope.facts(operands[0])?, scope.facts(operands[1])?] {
        [Facts::Sparse(_), Facts::Sparse(_)] => {
            return Ok(Box::new(Merge { operands, intersects }));
        }
        [Facts::Dense(_), Facts::Dense(_)] => {
            return Ok(Box::new(Evaluation::binary(
                if intersects { "a * b" } else { "a + b" },
                operands,
            )));
        }
        [Facts::Sparse(_), _] => operands,
        _ => [operands[1], operands[0]],
    };
    Err(Error::job(format!(
        "{} is sparse, but {} is dense. For a table of values, give `kind = \"dense\"`; to write out \
         a sparse matrix's zeros, use `map`",
        scope.name(sparse),
        scope.name(dense)
    )))
}

macro_rules! entrywise {
    ($($Op:ty: intersects = $intersects:literal),+) => {$(
        impl Operation for $Op {
            fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
                by_kind([&self.a, &self.b], $intersects, scope)?.outline(scope)
            }

            fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
                by_kind([&self.a, &self.b], $intersects, &task.scope())?.perform(task)
            }
        }
    )+};
}
entrywise!(Add: intersects = false, Mul: intersects = true);
