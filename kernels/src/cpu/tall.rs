//! Products of tall, narrow blocks, as a block Krylov method needs them.
//!
//! Every block has packed rows of f32 or f64, and one width, which is a multiple of [`GRAIN`].
//! Each call runs on its own thread, over rows that fit a cache.

use bytemuck::cast_slice;
use fearless_simd::Simd;
use spmill_matrix::{Block, BlockMut, LINE, with_type};

use super::{
    Isa,
    isa::vectorised,
    multiply::{ABREAST, Fused},
    vector::Vector,
};

/// The width of a block is a multiple of this, so that its rows are whole cache lines.
pub const GRAIN: usize = LINE / size_of::<f32>();

/// The rows whose overlaps are summed before they are widened. Both blocks' stay in the L1 cache.
const PIECE: usize = 128;

/// Whether a kernel takes two cache lines of a row at a time, as AVX-512 needs to be kept busy.
fn takes_two_lines(isa: Isa, block: Block<&[u8]>) -> bool {
    isa.is_avx512() && (block.width() * block.dtype().size()).is_multiple_of(2 * LINE)
}

/// Sets `out` to the `parts`, side by side, times `weights`, which has packed rows of the same type.
pub fn combine(isa: Isa, parts: &[Block<&[u8]>], weights: &[u8], mut out: BlockMut<'_>) {
    let (width, is_wide) = (out.width(), takes_two_lines(isa, out.view()));
    with_type!(out.dtype(), T => {
        let (weights, out) = (cast_slice::<_, T>(weights), out.values_mut::<T>());
        match is_wide {
            true => vectorised!(isa, simd => combine_in::<_, T, 2>(simd, parts, weights, width, out)),
            false => vectorised!(isa, simd => combine_in::<_, T, 1>(simd, parts, weights, width, out)),
        }
    }, F32: f32, F64: f64);
}

#[inline(always)]
fn combine_in<S: Simd, T: Fused, const LINES: usize>(
    simd: S,
    parts: &[Block<&[u8]>],
    weights: &[T],
    width: usize,
    out: &mut [T],
) {
    let lanes = LINE / size_of::<T>();
    let zero: T::Line<S> = Vector::splat(simd, T::ZERO);
    for (top, out) in (0..).step_by(ABREAST).zip(out.chunks_mut(ABREAST * width)) {
        let last = out.len() / width - 1;
        for left in (0..width).step_by(LINES * lanes) {
            let mut sums = [[zero; LINES]; ABREAST];
            for (part, weights) in parts.iter().zip(weights.chunks_exact(width * width)) {
                // An incomplete group repeats its last row, and the extra sums are dropped.
                let values = part.values::<T>();
                let mut rows = [&values[..width]; ABREAST];
                for (at, row) in rows.iter_mut().enumerate() {
                    *row = &values[(top + at.min(last)) * width..][..width];
                }
                for (term, weights) in (0..width).zip(weights.chunks_exact(width)) {
                    add_outer_product(simd, &mut sums, |at| rows[at][term], &weights[left..]);
                }
            }
            for (sums, out) in sums.into_iter().zip(out.chunks_exact_mut(width)) {
                for (line, sum) in sums.into_iter().enumerate() {
                    sum.store(&mut out[left + line * lanes..]);
                }
            }
        }
    }
}

/// Adds the transpose of `left` times `right` to the square matrix `totals`.
pub fn add_overlaps(isa: Isa, left: Block<&[u8]>, right: Block<&[u8]>, totals: &mut [f64]) {
    let (width, is_wide) = (left.width(), takes_two_lines(isa, left));
    with_type!(left.dtype(), T => {
        let [left, right] = [left, right].map(|block| block.values::<T>().chunks(PIECE * width));
        for pair in left.zip(right) {
            match is_wide {
                true => vectorised!(isa, simd => overlaps_in::<_, T, 8, 2>(simd, pair, width, totals)),
                false => vectorised!(isa, simd => overlaps_in::<_, T, 4, 1>(simd, pair, width, totals)),
            }
        }
    }, F32: f32, F64: f64);
}

#[inline(always)]
fn overlaps_in<S: Simd, T: Fused, const ROWS: usize, const LINES: usize>(
    simd: S,
    (left, right): (&[T], &[T]),
    width: usize,
    totals: &mut [f64],
) {
    let lanes = LINE / size_of::<T>();
    let zero: T::Line<S> = Vector::splat(simd, T::ZERO);
    for (top, totals) in (0..width).step_by(ROWS).zip(totals.chunks_exact_mut(ROWS * width)) {
        for start in (0..width).step_by(LINES * lanes) {
            let mut sums = [[zero; LINES]; ROWS];
            for (left, right) in left.chunks_exact(width).zip(right.chunks_exact(width)) {
                let factors = &left[top..][..ROWS];
                add_outer_product(simd, &mut sums, |at| factors[at], &right[start..]);
            }
            for (sums, totals) in sums.into_iter().zip(totals.chunks_exact_mut(width)) {
                for (line, sum) in sums.into_iter().enumerate() {
                    let mut values = [T::ZERO; GRAIN];
                    sum.store(&mut values);
                    let totals = &mut totals[start + line * lanes..][..lanes];
                    totals.iter_mut().zip(values).for_each(|(total, sum)| *total += sum.widen());
                }
            }
        }
    }
}

/// Adds the product of a `column` and the first lines of a `row` to `sums`.
#[inline(always)]
fn add_outer_product<S: Simd, T: Fused, const ROWS: usize, const LINES: usize>(
    simd: S,
    sums: &mut [[T::Line<S>; LINES]; ROWS],
    column: impl Fn(usize) -> T,
    row: &[T],
) {
    let lanes = LINE / size_of::<T>();
    let (row, mut lines) = (&row[..LINES * lanes], sums[0]);
    for (at, line) in lines.iter_mut().enumerate() {
        *line = Vector::load(simd, &row[at * lanes..]);
    }
    for (at, sums) in sums.iter_mut().enumerate() {
        let factor = Vector::splat(simd, column(at));
        for (sum, line) in sums.iter_mut().zip(lines) {
            *sum = T::fuse(factor, line, *sum);
        }
    }
}
