//! The last stage of SpMM, which joins each row's segments, applies the epilogue, rounds and
//! writes.
//!
//! Rows go through in batches that stay in the L1 cache. Each step is therefore a simple loop of
//! its own, and a result row is written to memory once.

mod factors;

use std::ops::Range;

use fearless_simd::Simd;
use spmill_matrix::{
    Block, BlockMut, Element, LINE, Number, Real, Reduce, Runs, SEGMENT, footprint, long_rows,
};

pub use self::factors::Factors;
use super::{
    Isa, Kernels, Terms,
    cache::Streamer,
    convert::{canonicalise, convert_inline, scale_rows},
    element::DenseElement,
    gather::{Gather, GatherTarget},
    isa::vectorised,
    operand::narrow_in_place,
    values,
    vector::beats,
};
use crate::{Arithmetic, Overflow, Seam};

/// The rows of a tile, and those of their segments that have been accumulated.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// The tile's CSR offsets.
    pub offsets: &'a [u32],
    /// The index in `sums` of each row's first segment, if `sums` has every segment.
    pub sums_at: &'a [u32],
    /// The first entry of each segment in `sums`, if it has only some of them.
    pub starts: &'a [u32],
    /// The accumulated segments.
    pub sums: &'a [u8],
    /// The tile's position in the matrix.
    pub seam: Seam,
    /// The partial result of the first row, if an earlier tile began it.
    pub carry: &'a [u8],
}

/// The destinations of finished rows. A row that continues in the next tile is written only to
/// `carry`.
#[derive(Debug, Default)]
pub struct Outputs<'a> {
    /// The result.
    pub out: Option<BlockMut<'a>>,
    /// The position of each winning entry.
    pub arg: Option<BlockMut<'a>>,
    /// The next hop's operand.
    pub next: Option<BlockMut<'a>>,
    /// The partial result of a row that continues in the next tile. It has a position for each
    /// column, and then a value for each.
    pub carry: &'a mut [u8],
    /// Whether `out` will not be read soon, and so is written with non-temporal stores.
    pub far_out: bool,
    /// Whether `next` is written with non-temporal stores.
    pub far_next: bool,
}

impl<'a> Outputs<'a> {
    /// Splits off the destinations of the first `rows` rows. If they are the `last` of a tile that
    /// `suspends`, the final row gets only the carry.
    pub(super) fn take_rows(&mut self, rows: usize, last: bool, suspends: bool) -> Self {
        let written = rows - usize::from(last && suspends);
        let take = |block: &mut Option<BlockMut<'a>>| block.as_mut().map(|b| b.take_rows(written));
        let carry = if last { std::mem::take(&mut self.carry) } else { &mut [] };
        let (out, arg, next) = (take(&mut self.out), take(&mut self.arg), take(&mut self.next));
        Self { out, arg, next, carry, ..*self }
    }
}

pub struct Finisher<'a, X: DenseElement> {
    isa: Isa,
    arithmetic: Arithmetic,
    rows: Rows<'a>,
    gather: Option<Gather<'a, X>>,
    factors: Factors<'a>,
}

impl<'a, X: DenseElement> Finisher<'a, X> {
    pub fn new(
        &Kernels { isa, arithmetic, .. }: &Kernels<'_>,
        rows: Rows<'a>,
        terms: Option<Terms<'a>>,
        factors: Factors<'a>,
    ) -> Self {
        let gather = terms.map(|terms| Gather::new(isa, &arithmetic, terms));
        Self { isa, arithmetic, rows, gather, factors }
    }

    /// Finishes one thread's share of the rows.
    pub fn run(
        &self,
        share: Range<usize>,
        mut outputs: Outputs<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Overflow> {
        let (Rows { offsets, seam, .. }, Arithmetic { width, arg, reduce, .. }) =
            (self.rows, self.arithmetic);
        let sum_len = footprint::sum_len(width, arg);
        let scratch: &mut [X::Real] = bytemuck::cast_slice_mut(scratch);
        let (step, streamer) = (scratch.len() / sum_len, Streamer);
        let is_sum = reduce == Reduce::Sum && self.factors.are_none();
        let row_bytes = width * size_of::<X::Real>();
        // Intel's processors write short rows faster through the cache than with non-temporal
        // stores.
        outputs.far_out &= !self.isa.intel || row_bytes > 4 * LINE;

        for first in share.clone().step_by(step) {
            let rows = first..share.end.min(first + step);
            let last = rows.end + 1 == offsets.len();
            let mut outputs = outputs.take_rows(rows.len(), last, seam.suspends);
            let written = first..rows.end - usize::from(last && seam.suspends);

            // If `out` has the layout of a batch, the sums are gathered straight into it.
            // Non-temporal stores must then come from the registers, which pays only if they fill
            // whole cache lines. A row does that if it is aligned or, when it is a single strip,
            // together with the next row.
            let streams = |out: &BlockMut<'_>| {
                let address = out.bytes().as_ptr().addr();
                let whole_lines = row_bytes.is_multiple_of(LINE)
                    && address.is_multiple_of(if row_bytes <= 4 * LINE { 16 } else { LINE });
                outputs.far_out && is_sum && whole_lines && (first > 0 || seam.resumed == 0)
            };
            let mut in_place = outputs.out.take_if(|out| {
                let is_batch = (out.dtype(), out.rows(), out.stride())
                    == (X::Real::DTYPE, rows.len(), sum_len);
                is_batch && outputs.next.is_none() && !arg && (!outputs.far_out || streams(out))
            });
            let streams = in_place.as_ref().is_some_and(streams);
            let batch = in_place
                .as_mut()
                .map_or_else(|| &mut scratch[..rows.len() * sum_len], Block::values_mut);

            if let Some(gather) = &self.gather {
                let (starts, ends) = (&offsets[rows.clone()], &offsets[first + 1..=rows.end]);
                let runs = Runs { starts, ends, targets: &[], skips: &[] };
                gather.runs(GatherTarget {
                    runs,
                    sums: batch,
                    base: 0,
                    streamer: streams.then_some(&streamer),
                });
            }
            vectorised!(self.isa, simd => {
                self.join(rows, batch, &mut outputs);
                if streams {
                    return Ok(());
                }
                let batch = &mut batch[..written.len() * sum_len];
                self.factors.apply::<X>(&self.arithmetic, &self.rows, written.clone(), batch);
                self.write(simd, written, batch, outputs, &streamer)
            })?;
        }
        Ok(())
    }

    /// Leaves each row's total in `batch` and writes its arg. A row that continues in the next tile
    /// goes to the carry.
    #[inline(always)]
    fn join(&self, rows: Range<usize>, batch: &mut [X::Real], outputs: &mut Outputs<'_>) {
        let (Rows { offsets, seam, .. }, Arithmetic { width, arg, nnz, .. }) =
            (self.rows, self.arithmetic);
        let (sum_len, at_seam) = (
            footprint::sum_len(width, arg),
            (rows.start == 0 && seam.resumed > 0)
                || (seam.suspends && rows.end + 1 == offsets.len()),
        );
        if self.gather.is_some() && !arg && !at_seam {
            let scanned = if self.rows.starts.is_empty() { rows.start } else { rows.end };
            for index in long_rows(&offsets[rows.start..=scanned]) {
                let total = &mut batch[index * sum_len..][..width];
                self.join_segments(rows.start + index, false, total, &mut []);
                canonicalise(total);
            }
            return;
        }
        let arg_stride = outputs.arg.as_ref().map_or(0, Block::stride);
        let all_args: &mut [u64] = outputs.arg.as_mut().map_or(&mut [], Block::values_mut);

        let sums = batch.chunks_exact_mut(sum_len);
        for (index, (row, sum)) in rows.zip(sums).enumerate() {
            let count = (offsets[row + 1] - offsets[row]) as usize;
            let resumed = row == 0 && seam.resumed > 0;
            let suspended = seam.suspends && row + 2 == offsets.len();
            let gathered = self.gather.is_some() && count <= SEGMENT && !resumed;
            if gathered && !arg && !suspended {
                continue;
            }
            let (total, positions) = sum.split_at_mut(width);
            let carry = outputs.carry.split_at_mut_checked(8 * width).filter(|_| suspended);
            let (args, carried): (&mut [u64], _) = match carry {
                Some((args, values)) => (bytemuck::cast_slice_mut(args), Some(values)),
                None if arg => (&mut all_args[index * arg_stride..][..width], None),
                None => (&mut [], None),
            };
            let first_entry = seam.first_entry + u64::from(offsets[row]);
            if gathered {
                for (arg, position) in args.iter_mut().zip(positions) {
                    *arg = first_entry + u64::from(position.widen() as u8);
                }
            } else {
                self.join_segments(row, resumed, total, args);
                canonicalise(total);
            }
            if count == 0 {
                args.fill(nnz);
            }
            if let Some(carried) = carried {
                carried[..size_of_val(total)].copy_from_slice(bytemuck::cast_slice(total));
            }
        }
    }

    #[inline(always)]
    fn join_segments(&self, row: usize, resumed: bool, total: &mut [X::Real], args: &mut [u64]) {
        let Rows { offsets, sums_at, starts, sums, seam, carry } = self.rows;
        let Arithmetic { width, arg: tracked, .. } = self.arithmetic;
        let entries = seam.first_entry + u64::from(offsets[row])
            ..seam.first_entry + u64::from(offsets[row + 1]);
        if resumed {
            let (carried_args, carried) = carry.split_at(8 * width);
            total.copy_from_slice(values(&carried[..size_of_val(total)]));
            args.copy_from_slice(&values(carried_args)[..args.len()]);
        } else {
            total.fill(if self.arithmetic.compares() { Real::LOWEST } else { Real::ZERO });
            args.fill(entries.start);
        }

        let sum_len = footprint::sum_len(width, tracked);
        let first = sums_at.get(row).map_or_else(
            || starts.partition_point(|&start| start < offsets[row]),
            |&at| at as usize,
        );
        let segments = values::<X::Real>(sums)[first * sum_len..].chunks_exact(sum_len);
        for (first_entry, segment) in entries.step_by(SEGMENT).zip(segments) {
            let (segment, positions) = segment.split_at(width);
            let pairs = total.iter_mut().zip(segment);
            if !self.arithmetic.compares() {
                pairs.for_each(|(total, &sum)| *total = *total + sum);
            } else if !tracked {
                pairs.for_each(|(best, &term)| {
                    *best = if beats(term, *best) { term } else { *best }
                });
            } else {
                for ((best, &term), (arg, position)) in pairs.zip(args.iter_mut().zip(positions)) {
                    let won = (term, first_entry + u64::from(position.widen() as u8));
                    (*best, *arg) = if beats(term, *best) { won } else { (*best, *arg) };
                }
            }
        }
    }

    #[inline(always)]
    fn write<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        batch: &mut [X::Real],
        outputs: Outputs<'_>,
        streamer: &Streamer,
    ) -> Result<(), Overflow> {
        let Arithmetic { width, arg, .. } = self.arithmetic;
        let (shape, stride) = ([rows.len(), width], footprint::sum_len(width, arg));
        canonicalise(batch);
        if let Some(out) = outputs.out {
            let from = Block::new(bytemuck::cast_slice(batch), X::Real::DTYPE, shape, stride);
            emit(from, out, outputs.far_out.then_some(streamer));
        }
        if let Some(next) = outputs.next {
            if let Some(scales) = values(self.factors.next_scales).get(rows) {
                scale_rows(batch, width, stride, scales);
            }
            let operand = match size_of::<X>() < size_of::<X::Real>() {
                true => narrow_in_place(simd, bytemuck::cast_slice_mut(batch), X::DTYPE)?,
                false => bytemuck::cast_slice(batch),
            };
            let from = Block::new(operand, X::DTYPE, shape, stride);
            emit(from, next, outputs.far_next.then_some(streamer));
        }
        Ok(())
    }
}

#[inline(always)]
fn emit(from: Block<&[u8]>, mut to: BlockMut<'_>, streamer: Option<&Streamer>) {
    let (rows, width) = (from.rows(), from.width());
    match streamer {
        _ if from.dtype() != to.dtype() => convert_inline(from, to),
        Some(streamer) if [from.stride(), to.stride()] == [width; 2] => {
            streamer.copy(from.bytes(), to.bytes_mut());
        }
        // Streaming part of a line is slower than an ordinary store.
        Some(streamer) if (width * from.dtype().size()).is_multiple_of(LINE) => {
            for row in 0..rows {
                streamer
                    .copy(from.slice(row..row + 1, 0..width).bytes(), to.take_rows(1).bytes_mut());
            }
        }
        _ => to.copy_from(from),
    }
}
