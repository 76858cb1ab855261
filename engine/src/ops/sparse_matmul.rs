//! `matmul` of two sparse matrices.
//!
//! If the budget holds B, a row of sums for each thread and the longest row that the result can
//! have, rows of A sweep past B. If not, the terms are [`SortedTerms`].

use std::mem;

use spmill_kernels::cpu::sparse::Accumulator;
use spmill_matrix::{Bytes, Dtype, Real, Reduce, Slab, SparseStats, option};
use spmill_planner::{
    job::{Matmul, Operand},
    schedule::{Extent, SlabSchedule, SlabWork, step_cost, sweep_cost},
};
use spmill_storage::{Buffer, File};

use super::SHAPE_ADVICE;
use crate::{
    Error, ErrorKind, Result,
    compute::spgemm::{
        EntrySink, NnzEstimate, Piece, SlabReader, SortedTerms, Sweep, each_block, with_real,
    },
    data::{graph::Graph, meta::SparseMeta},
    exec::slot::Slot,
    step::{Operation, PlanContext, StepContext, StepPlan, SweepSummary},
};

pub struct SparseTimesSparse<'j>(pub &'j Matmul);

enum SpgemmSchedule {
    Resident(SlabSchedule),
    Sorted(SortedTerms),
}

/// Returns the metadata of the operands of a sparse product. Fails unless their shapes conform and the
/// reduction is the sum.
pub fn conforming(
    context: &PlanContext<'_, '_>,
    operands: [&Operand; 2],
    reduce: Option<Reduce>,
) -> Result<[SparseMeta; 2]> {
    let [mut a, mut b] = [context.sparse(operands[0])?, context.sparse(operands[1])?];
    let names = || operands.map(|operand| context.name(operand));
    if let Some(reduce) = reduce.filter(|&reduce| reduce != Reduce::Sum) {
        let [left, right] = names();
        return Err(Error::job(format!(
            "{left} and {right} are both sparse, and such a product has only the sum, not the \
             {reduce}; leave out {}, or make the second dense with `spmill export`",
            option!("reduce")
        )));
    }
    let inner = if a.shape_known { a.stats.columns } else { b.stats.rows };
    for meta in [&mut a, &mut b].into_iter().filter(|meta| !meta.shape_known) {
        meta.stats = SparseStats::estimate(inner, inner, meta.stats.nnz, meta.stats.weights);
    }
    if inner != b.stats.rows {
        let [left, right] = names();
        return Err(Error::job(format!(
            "{left} is {} and {right} is {}, but it must have {inner} rows, one for each column of \
             the first; {SHAPE_ADVICE}",
            a.shape(),
            b.shape()
        ))
        .with_shapes(&a.axes(), &b.axes()));
    }
    Ok([a, b])
}

/// Estimates what is left of the `whole` of A once the step's `rows` are chosen.
pub fn likely_left(
    op: &Matmul,
    whole: SparseMeta,
    context: &PlanContext<'_, '_>,
) -> Result<SparseMeta> {
    let Some(rows) = &op.rows else { return Ok(whole) };
    let count = context.count(rows, (whole.stats.rows, "row"))?;
    Ok(SparseMeta::estimated(step_cost::likely_stats_of_rows(&whole.stats, count)))
}

/// Estimates the entries of a product from a sample of its factors, or else from their counts.
pub fn estimate_entries(
    op: &Matmul,
    [a, b]: [&SparseMeta; 2],
    context: &PlanContext<'_, '_>,
) -> Result<NnzEstimate> {
    Ok(match (context.sample(&op.a), context.sample(&op.b), &op.rows) {
        (Some(a), Some(b), None) => NnzEstimate::of_sample(a, b)?,
        _ => NnzEstimate::of_counts(&a.stats, &b.stats),
    })
}

/// Describes B as the operand that a sweep holds, whole or in blocks.
pub fn held(b: &SparseMeta, real: Dtype) -> Extent {
    let (SparseStats { rows, nnz, .. }, entry_bytes) = (b.stats, b.entry_bytes(real));
    Extent { rows, row_bytes: 8, entries: nnz, entry_bytes, longest: b.longest_row() }
}

impl SparseTimesSparse<'_> {
    /// `chosen` describes the wanted rows of A, once they have been copied out.
    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
        chosen: Option<SparseMeta>,
    ) -> Result<(StepPlan, SpgemmSchedule, Dtype)> {
        let Matmul { a: left, b: right, reduce, .. } = self.0;
        let [whole, b] = conforming(context, [left, right], *reduce)?;
        let a = chosen.map_or_else(|| likely_left(self.0, whole, context), Ok)?;
        let estimate = estimate_entries(self.0, [&a, &b], context)?;
        let (height, width) = (a.stats.rows, b.stats.columns);
        let stats = SparseStats::estimate(height, width, estimate.likely, None);
        let (mut plan, real) = context.rows_result([left, right], stats)?;
        if context.is_explaining() {
            let size = Bytes(plan.result_bytes());
            context.note(&format!(
                "the product will have about {} entries, in {size}",
                estimate.likely
            ));
        }

        let terms = NnzEstimate::terms(&a.stats, &b.stats).max(estimate.likely);
        let work = SlabWork {
            streamed: Extent {
                rows: height,
                row_bytes: 2 * 8,
                entries: a.stats.nnz.max(terms.min(height * width)),
                entry_bytes: a.entry_bytes(real) + 4 + real.size() as u64,
                longest: a
                    .longest_row()
                    .max(a.longest_row().saturating_mul(b.longest_row()).min(width)),
            },
            held: held(&b, real),
            files: 2,
            scratch: with_real!(real, T => Accumulator::<T>::bytes(width as usize)) as u64,
            nanoseconds: sweep_cost::accumulated_product(terms),
            serial: false,
        };
        let schedule = context.fit(a.exact && b.exact, |machine, [rows, inner]| {
            match work.plan(machine, [rows, Some(inner.unwrap_or(1))]) {
                Ok(schedule) if schedule.counts[1] == 1 => Ok(SpgemmSchedule::Resident(schedule)),
                _ => SortedTerms::plan([&a, &b], (terms, real), machine, [rows, inner])
                    .map(SpgemmSchedule::Sorted),
            }
        })?;
        context.record_sweep(
            &mut plan,
            schedule.summary([&a, &b], terms, context.host().machine().memory),
        )?;
        Ok((plan, schedule, real))
    }
}

impl SpgemmSchedule {
    fn summary(&self, [a, b]: [&SparseMeta; 2], terms: u64, budget: u64) -> SweepSummary {
        match *self {
            // A is read twice: once to cut it into pieces, and once to multiply.
            Self::Resident(SlabSchedule { counts, host_bytes, .. }) => SweepSummary {
                name: "row sweep",
                counts,
                host_bytes,
                read: (2 * a.file_bytes()).saturating_add(b.file_bytes()),
                nanoseconds: sweep_cost::accumulated_product(terms),
            },
            Self::Sorted(ref sorted) => sorted_summary(sorted, [a, b], terms, budget),
        }
    }
}

/// Describes a product by sorted terms, in which B is read for each chunk of A. A is read for each block
/// of B, or else once and as runs.
pub fn sorted_summary(
    sorted: &SortedTerms,
    [a, b]: [&SparseMeta; 2],
    terms: u64,
    budget: u64,
) -> SweepSummary {
    let counts @ [chunks, blocks] = sorted.counts;
    let of_a = match sorted.distributed {
        Some(a) => a.read.saturating_add(a.sent_bytes(blocks) as u64),
        None => a.file_bytes().saturating_mul(blocks),
    };
    let read = of_a.saturating_add(b.file_bytes().saturating_mul(chunks));
    let nanoseconds = sweep_cost::sorted_product(terms);
    SweepSummary { name: "sorted terms", counts, host_bytes: budget, read, nanoseconds }
}

impl Operation for SparseTimesSparse<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context, None).map(|(plan, ..)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let [mut a, b] = step.graphs([&self.0.a, &self.0.b])?;
        if let Some(rows) = &self.0.rows {
            a = step.index_list(rows, (a.stats().rows, "row"))?.rows_of(&a, step.io())?;
        }
        let (plan, schedule, real) = self.schedule(&step.planning(), Some(SparseMeta::of(&a)))?;
        let entry_bytes = 4 + plan.stats().weights.map_or(0, Dtype::size) as u64;
        step.draft_rows(plan, |sink, exec| {
            sink.file().map(|file| check_disk_space(file, [&a, &b], entry_bytes)).transpose()?;
            with_real!(real, T => match &schedule {
                SpgemmSchedule::Sorted(sorted) => sorted.multiply::<T>([&a, &b], sink, exec.io),
                SpgemmSchedule::Resident(schedule) => {
                    let (graphs, width) = ([&a], b.stats().columns);
                    let sweep = Sweep::begin("multiplying", exec, schedule, &graphs);
                    each_block::<T>(&b, schedule.block, |b, _| multiply(&sweep, b, width, sink))
                }
            })
        })
    }
}

/// Refuses a product that the disk is all but sure to be too small for.
fn check_disk_space(file: &File, [a, b]: [&Graph<'_>; 2], entry_bytes: u64) -> Result<()> {
    let room = Bytes(file.room()?.0.saturating_add(file.size()));
    let size = |entries: u64| Bytes(entries.saturating_mul(entry_bytes));
    if size(NnzEstimate::most(a.stats(), b.stats())) <= room {
        return Ok(());
    }
    match NnzEstimate::of_sample(a, b)? {
        NnzEstimate { least, .. } if size(least) <= room => Ok(()),
        NnzEstimate { likely, .. } => {
            let problem = format!(
                "the product would have about {likely} entries, in {}, but the disk of {} has {room} \
                 free; make room, or multiply the features by one matrix and then by the other",
                size(likely),
                file.path().display(),
            );
            Err(Error::new(ErrorKind::Io, problem).with_path(file.path()))
        }
    }
}

/// Sweeps A past all of B, in pieces whose results are sure to fit in a slot.
fn multiply<T: Real>(
    sweep: &Sweep<'_>,
    b: &Slab<'_, T>,
    width: u64,
    sink: &mut dyn EntrySink,
) -> Result<()> {
    let (isa, quota) = (sweep.isa, sweep.schedule.piece);
    let mut source = SlabReader::new(sweep.graphs[0]);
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
