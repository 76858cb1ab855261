//! `matmul` of two sparse matrices.
//!
//! If the budget holds B, a row of sums for each thread and the longest row that the result can
//! have, rows of A sweep past B. If not, the terms are [`Sorted`].

use std::mem;

use spmill_kernels::cpu::sparse::Accumulator;
use spmill_matrix::{Bytes, Dtype, Real, Reduce, Slab, SparseStats};
use spmill_planner::{
    job::{Matmul, Operand},
    schedule::{Extent, SlabSchedule, SlabWork},
};
use spmill_storage::{Buffer, File};

use super::Operation;
use crate::{
    Error, ErrorKind, Result,
    compute::{
        select::{self, Selection},
        spgemm::{Estimate, Piece, Sink, Sorted, Source, Sweep, each_block, with_real},
    },
    data::graph::Graph,
    driver::{Outline, Scope, Sketch, SparseFacts, Task},
    exec::slot::Slot,
};

/// Nanoseconds to accumulate a term, and to sort one.
const ACCUMULATE: u64 = 3;
const SORT: u64 = 60;

pub struct BothSparse<'j>(pub &'j Matmul);

enum Schedule {
    Resident(SlabSchedule),
    Sorted(Sorted),
}

/// Two sparse operands, which must have a product, and that is a sum.
pub fn conforming(
    scope: &Scope<'_, '_>,
    operands: [&Operand; 2],
    reduce: Option<Reduce>,
) -> Result<[SparseFacts; 2]> {
    let [mut a, mut b] = [scope.sparse(operands[0])?, scope.sparse(operands[1])?];
    let names = || operands.map(|operand| scope.name(operand));
    if let Some(reduce) = reduce.filter(|&reduce| reduce != Reduce::Sum) {
        let [left, right] = names();
        return Err(Error::job(format!(
            "{left} and {right} are both sparse, and such a product has only the sum, not the \
             {reduce}; leave out --reduce, or make the second dense with `spmill export`"
        )));
    }
    let inner = if a.shape_known { a.stats.columns } else { b.stats.rows };
    for facts in [&mut a, &mut b].into_iter().filter(|facts| !facts.shape_known) {
        facts.stats = SparseStats::estimate(inner, inner, facts.stats.nnz, facts.stats.weights);
    }
    if inner != b.stats.rows {
        let [left, right] = names();
        return Err(Error::job(format!(
            "{left} is {} and {right} is {}, but it must have {inner} rows, one for each column of \
             the first; check that they belong together, and any --nodes or --transpose",
            a.shape(),
            b.shape()
        )));
    }
    Ok([a, b])
}

/// All of B, or its blocks.
pub fn held(b: &SparseFacts, real: Dtype) -> Extent {
    let (SparseStats { rows, nnz, .. }, entry_bytes) = (b.stats, b.entry_bytes(real));
    Extent { rows, row_bytes: 8, entries: nnz, entry_bytes, longest: b.longest() }
}

impl BothSparse<'_> {
    /// `chosen` is A cut to the rows that are wanted, once it has been.
    fn plan(
        &self,
        scope: &Scope<'_, '_>,
        chosen: Option<SparseFacts>,
    ) -> Result<(Outline, Schedule, Dtype)> {
        let Matmul { a: left, b: right, reduce, rows, .. } = self.0;
        let [whole, b] = conforming(scope, [left, right], *reduce)?;
        let a = match (chosen, rows) {
            (Some(chosen), _) => chosen,
            (None, None) => whole,
            (None, Some(rows)) => {
                let SparseStats { rows: height, columns, nnz, weights, .. } = whole.stats;
                let count = select::count(scope, rows, (height, "row"))?;
                let nnz = (nnz as f64 * count as f64 / height.max(1) as f64) as u64;
                SparseFacts::estimated(SparseStats::estimate(count, columns, nnz, weights))
            }
        };
        let estimate = match (scope.sample(left), scope.sample(right), rows) {
            (Some(a), Some(b), None) => Estimate::of_sample(a, b)?,
            _ => Estimate::of_counts(&a.stats, &b.stats),
        };
        let (height, width) = (a.stats.rows, b.stats.columns);
        let stats = SparseStats::estimate(height, width, estimate.likely, None);
        let (mut outline, real) = scope.rows_result([left, right], stats)?;
        if scope.is_explaining() {
            let size = Bytes(outline.results.values().map(|facts| facts.bytes()).sum());
            scope.note(&format!(
                "the product will have about {} entries, in {size}",
                estimate.likely
            ));
        }

        let terms = Estimate::terms(&a.stats, &b.stats).max(estimate.likely);
        let work = SlabWork {
            streamed: Extent {
                rows: height,
                row_bytes: 2 * 8,
                entries: a.stats.nnz.max(terms.min(height * width)),
                entry_bytes: a.entry_bytes(real) + 4 + real.size() as u64,
                longest: a.longest().max(a.longest().saturating_mul(b.longest()).min(width)),
            },
            held: held(&b, real),
            files: 2,
            scratch: with_real!(real, T => Accumulator::<T>::bytes(width as usize)) as u64,
            nanoseconds: terms.saturating_mul(ACCUMULATE),
            serial: false,
        };
        let schedule = scope.fit(a.exact && b.exact, |machine, [rows, inner]| {
            match work.plan(machine, [rows, Some(inner.unwrap_or(1))]) {
                Ok(schedule) if schedule.counts[1] == 1 => Ok(Schedule::Resident(schedule)),
                _ => Sorted::plan([&a.stats, &b.stats], (terms, real), machine, [rows, inner])
                    .map(Schedule::Sorted),
            }
        })?;
        let sketch = match schedule {
            Schedule::Resident(SlabSchedule { counts, host_bytes, .. }) => {
                let read = (2 * a.file_bytes()).saturating_add(b.file_bytes());
                Sketch {
                    name: "row sweep",
                    counts,
                    host_bytes,
                    read,
                    nanoseconds: work.nanoseconds,
                }
            }
            Schedule::Sorted(Sorted { counts, .. }) => {
                let passes = [(a, counts[1]), (b, counts[0])]
                    .map(|(facts, times)| facts.file_bytes().saturating_mul(times));
                let (host_bytes, read) =
                    (scope.host().machine().memory, passes[0].saturating_add(passes[1]));
                Sketch {
                    name: "sorted terms",
                    counts,
                    host_bytes,
                    read,
                    nanoseconds: terms.saturating_mul(SORT),
                }
            }
        };
        scope.settle(&mut outline, sketch).map(|()| (outline, schedule, real))
    }
}

impl Operation for BothSparse<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        self.plan(scope, None).map(|(outline, ..)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let [mut a, b] = task.graphs([&self.0.a, &self.0.b])?;
        if let Some(rows) = &self.0.rows {
            a = Selection::new(task, rows, (a.stats().rows, "row"))?.rows_of(&a, task.io())?;
        }
        let (outline, schedule, real) = self.plan(&task.scope(), Some(SparseFacts::of(&a)))?;
        let entry_bytes = 4 + outline.stats().weights.map_or(0, Dtype::size) as u64;
        task.draft_rows(outline, |sink, exec| {
            sink.file().map(|file| check_room(file, [&a, &b], entry_bytes)).transpose()?;
            with_real!(real, T => match &schedule {
                Schedule::Sorted(sorted) => sorted.multiply::<T>([&a, &b], sink, exec.io),
                Schedule::Resident(schedule) => {
                    let (graphs, width) = ([&a], b.stats().columns);
                    let sweep = Sweep::begin("multiplying", exec, schedule, &graphs);
                    each_block::<T>(&b, schedule.block, |b, _| multiply(&sweep, b, width, sink))
                }
            })
        })
    }
}

/// Refuses a product that the disk is all but sure to be too small for.
fn check_room(file: &File, [a, b]: [&Graph<'_>; 2], entry_bytes: u64) -> Result<()> {
    let (room, size) = (Bytes(file.room()?.0.saturating_add(file.size())), |entries: u64| {
        Bytes(entries.saturating_mul(entry_bytes))
    });
    if size(Estimate::most(a.stats(), b.stats())) <= room {
        return Ok(());
    }
    match Estimate::of_sample(a, b)? {
        Estimate { least, .. } if size(least) <= room => Ok(()),
        Estimate { likely, .. } => {
            let problem = format!(
                "the product would have about {likely} entries, in {}, but the disk of {} has {room} \
                 free; make room, or multiply the features by one matrix and then by the other",
                size(likely),
                file.path().display(),
            );
            Err(Error::new(ErrorKind::Io, problem))
        }
    }
}

/// Sweeps A past all of B, in pieces whose results are sure to fit in a slot.
fn multiply<T: Real>(
    sweep: &Sweep<'_>,
    b: &Slab<'_, T>,
    width: u64,
    sink: &mut dyn Sink,
) -> Result<()> {
    let (isa, quota) = (sweep.isa, sweep.schedule.piece);
    let mut source = Source::new(sweep.graphs[0]);
    let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
    let mut divide = |piece: Piece| {
        let a = source.load::<T>(&piece.rows, &piece.entries[0], &mut memory.pack())?;
        let (mut parts, mut first, mut most) = (Vec::new(), 0, 0);
        let mut end_part = |rows: std::ops::Range<usize>, most| {
            let entries = std::iter::once(a.offsets[rows.start]..a.offsets[rows.end]).collect();
            let rows = a.first_row + rows.start as u64..a.first_row + rows.end as u64;
            parts.push(Ok((Piece { rows, entries }, most)));
        };
        for row in 0..a.rows() {
            let terms: u64 = a.row(row).columns.iter().map(|&inner| b.degree(inner as usize)).sum();
            if most + terms.min(width) > quota.entries {
                end_part(mem::replace(&mut first, row)..row, mem::take(&mut most));
            }
            most += terms.min(width);
        }
        end_part(first..a.rows(), most);
        Ok(parts)
    };
    let pieces = sweep
        .pieces()
        .starting_at(sink.first_row())?
        .flat_map(|piece| piece.and_then(&mut divide).unwrap_or_else(|error| vec![Err(error)]));
    sweep.fill_rows(pieces, sink, |slabs, scratch, room| {
        Accumulator::new(scratch, width as usize).multiply(isa, &slabs[0], b, room);
        Ok(())
    })
}
