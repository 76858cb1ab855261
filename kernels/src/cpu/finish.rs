//! From segments to results: join, apply the factors, round and write.
//!
//! Rows go through in batches that stay in the first-level cache, so each of these steps is a plain
//! loop of its own, and memory sees a result row once.

use std::ops::Range;

use spmill_matrix::{
    Block, BlockMut, Element, LINE, Number, Real, Reduce, Runs, SEGMENT, footprint, long_rows,
};

use super::{
    Factors, Isa, Kernels, Terms,
    convert::{canonicalise, convert_inline, scale_rows},
    gather::{Gather, Target},
    isa::vectorised,
    values,
    vector::{Source, Streamer, beats},
};
use crate::{Arithmetic, Seam};

/// The rows of a tile, and those of their segments that have been accumulated.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// Where each row's entries start, and where the last row's end.
    pub offsets: &'a [u32],
    /// Each row's first segment in `sums`, if all their segments are there.
    pub sums_at: &'a [u32],
    /// Otherwise, where each of those that are there starts.
    pub starts: &'a [u32],
    /// The accumulated segments.
    pub sums: &'a [u8],
    /// How the tile lies in the matrix.
    pub seam: Seam,
    /// The first row's total so far, if it is resumed.
    pub carry: &'a [u8],
}

/// Where finished rows go. A suspended row has no place in the blocks.
#[derive(Debug, Default)]
pub struct Outputs<'a> {
    /// The result.
    pub out: Option<BlockMut<'a>>,
    /// The position of each winning entry.
    pub arg: Option<BlockMut<'a>>,
    /// The next hop's operand.
    pub next: Option<BlockMut<'a>>,
    /// The suspended row's total: a position for each column, then a value for each.
    pub carry: &'a mut [u8],
    /// Whether `out` will not be read soon, and so should pass the cache by.
    pub far_out: bool,
    /// The same for `next`.
    pub far_next: bool,
}

impl<'a> Outputs<'a> {
    /// Takes the places of the first `rows` rows, which may be the `last` of a tile that `suspends`.
    pub(super) fn take_rows(&mut self, rows: usize, last: bool, suspends: bool) -> Self {
        let written = rows - usize::from(last && suspends);
        let take = |block: &mut Option<BlockMut<'a>>| block.as_mut().map(|b| b.take_rows(written));
        let carry = if last { std::mem::take(&mut self.carry) } else { &mut [] };
        let (out, arg, next) = (take(&mut self.out), take(&mut self.arg), take(&mut self.next));
        Self { out, arg, next, carry, ..*self }
    }
}

pub struct Finisher<'a, X: Source> {
    isa: Isa,
    arithmetic: Arithmetic,
    rows: Rows<'a>,
    gather: Option<Gather<'a, X>>,
    factors: Factors<'a>,
}

impl<'a, X: Source> Finisher<'a, X> {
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
    pub fn run(&self, share: Range<usize>, mut outputs: Outputs<'_>, scratch: &mut [u8]) {
        let (Rows { offsets, seam, .. }, Arithmetic { width, arg, reduce, .. }) =
            (self.rows, self.arithmetic);
        let sum_len = footprint::sum_len(width, arg);
        let scratch: &mut [X::Real] = bytemuck::cast_slice_mut(scratch);
        let (step, streamer) = (scratch.len() / sum_len, Streamer);
        let is_sum = reduce == Reduce::Sum && self.factors.are_none();
        let row_bytes = width * size_of::<X::Real>();
        // Intel's processors write short rows faster through the cache than past it.
        outputs.far_out &= !self.isa.intel || row_bytes > 4 * LINE;

        for first in share.clone().step_by(step) {
            let rows = first..share.end.min(first + step);
            let last = rows.end + 1 == offsets.len();
            let mut outputs = outputs.take_rows(rows.len(), last, seam.suspends);
            let written = first..rows.end - usize::from(last && seam.suspends);

            // Where the result has the shape of a batch, it is the batch, and nothing is copied. A far
            // one must then be streamed from the registers, which pays only if they fill whole lines:
            // by themselves or, in one strip, with the next row.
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
                gather.runs(Target {
                    runs,
                    sums: batch,
                    base: 0,
                    streamer: streams.then_some(&streamer),
                });
            }
            vectorised!(self.isa, _ => {
                self.join(rows, batch, &mut outputs);
                if !streams {
                    let batch = &mut batch[..written.len() * sum_len];
                    self.factors.apply::<X>(&self.arithmetic, &self.rows, written.clone(), batch);
                    self.write(written, batch, outputs, &streamer);
                }
            });
        }
    }

    /// Leaves each row's total in `batch`, writes its arg, and carries a suspended row.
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
    fn write(
        &self,
        rows: Range<usize>,
        batch: &mut [X::Real],
        outputs: Outputs<'_>,
        streamer: &Streamer,
    ) {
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
            let from = Block::new(bytemuck::cast_slice(batch), X::Real::DTYPE, shape, stride);
            emit(from, next, outputs.far_next.then_some(streamer));
        }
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
