//! The kept entries of a dense product, X W.
//!
//! Without a mask this is the GEMM's micro-kernel, whose sums are compared with their rows' bars
//! while they are still in registers. Few pass, so selecting costs little beside the arithmetic.

use std::{array, ops::Range};

use bytemuck::cast_slice;
use fearless_simd::Simd;
use spmill_matrix::{Block, Dtype, LINE, SEGMENT, footprint::DENSE_BLOCK};

use super::{Best, Ranked, Selection, carve};
use crate::cpu::{
    Isa,
    cache::prefetch_row,
    isa::vectorised,
    multiply::{ABREAST, Fused, chains},
    sparse::{Room, dot},
    vector::Vector,
};

/// The prefetch distance for the columns of W that a mask points at, in entries.
const AHEAD: usize = 16;

/// A panel of W, as strips of [`breadth`](Self::breadth) columns that each lie row by row.
#[derive(Clone, Copy, Debug)]
pub struct Strips<'a>(pub &'a [u8]);

impl Strips<'_> {
    /// The columns in a strip. AVX-512 needs two cache lines of them to be kept busy.
    pub fn breadth(isa: Isa, real: Dtype) -> usize {
        (if isa.is_avx512() { 2 * LINE } else { LINE }) / real.size()
    }
}

/// Multiplies the rows of `x`, which are of `T`, by a panel. Each value has the GEMM's bits.
pub(super) fn select<T: Ranked + Fused>(
    isa: Isa,
    (x, w): (Block<&[u8]>, Strips<'_>),
    selection: &Selection<'_, T>,
    mut scratch: &mut [u8],
    room: &mut Room<'_, T>,
) {
    let height = x.rows().min(DENSE_BLOCK[0]);
    let mut keys = carve::<T::Key>(&mut scratch, height * selection.capacity);
    let mut best: [_; DENSE_BLOCK[0]] = array::from_fn(|_| {
        selection.best(keys.split_off_mut(..selection.capacity).unwrap_or_default())
    });
    for top in (0..x.rows()).step_by(DENSE_BLOCK[0]) {
        let rows = top..x.rows().min(top + height);
        let mut block = RowBlock { x, rows: rows.clone(), selection, best: &mut best };
        match Strips::breadth(isa, T::DTYPE) * size_of::<T>() / LINE {
            2 => vectorised!(isa, simd => block.multiply::<_, 2>(simd, cast_slice(w.0))),
            _ => vectorised!(isa, simd => block.multiply::<_, 1>(simd, cast_slice(w.0))),
        }
        rows.zip(&mut best).for_each(|(row, best)| best.write(row, room));
    }
}

/// Some rows of X, which stay in the cache while the whole panel goes by.
struct RowBlock<'a, 'k, T: Ranked> {
    x: Block<&'a [u8]>,
    rows: Range<usize>,
    selection: &'a Selection<'a, T>,
    best: &'a mut [Best<'k, T>; DENSE_BLOCK[0]],
}

impl<T: Ranked + Fused> RowBlock<'_, '_, T> {
    #[inline(always)]
    fn multiply<S: Simd, const LINES: usize>(&mut self, simd: S, strips: &[T]) {
        let (lanes, depth, height) = (LINE / size_of::<T>(), self.x.width(), self.rows.len());
        let x: &[T] = self.x.slice(self.rows.clone(), 0..depth).values();
        let (stride, breadth) = (self.x.stride(), LINES * lanes);
        let mut bars: [T; DENSE_BLOCK[0]] = array::from_fn(|row| self.best[row].bar());
        for (index, left) in self.selection.columns.clone().step_by(breadth).enumerate() {
            let strip = &strips[index * depth * breadth..][..depth * breadth];
            for top in (0..height).step_by(ABREAST) {
                // An incomplete group repeats the last row, and ignores the extra sums.
                let row = |at: usize| &x[(top + at).min(height - 1) * stride..][..depth];
                let totals = totals::<S, T, LINES>(simd, array::from_fn(row), strip);
                let mut passing = [[0; LINES]; ABREAST];
                for at in 0..ABREAST {
                    let bar = Vector::splat(simd, bars[top + at]);
                    for line in 0..LINES {
                        passing[at][line] = T::not_below::<S>(totals[at][line], bar);
                    }
                }
                if passing.as_flattened().iter().fold(0, |any, lanes| any | lanes) == 0 {
                    continue;
                }
                for at in 0..ABREAST.min(height - top) {
                    for line in (0..LINES).filter(|&line| passing[at][line] != 0) {
                        let mut values = [T::ZERO; 16];
                        totals[at][line].store(&mut values);
                        let first = u64::from(left) + (line * lanes) as u64;
                        bars[top + at] = self.offer(top + at, first, &values, passing[at][line]);
                    }
                }
            }
        }
    }

    /// Offers a row those of the `values`, from column `first` on, whose bits are set in `lanes`.
    /// Returns the row's new bar.
    #[inline(never)]
    fn offer(&mut self, row: usize, first: u64, values: &[T; 16], mut lanes: u64) -> T {
        let (selection, best) = (self.selection, &mut self.best[row]);
        while lanes != 0 {
            let lane = lanes.trailing_zeros();
            let column = first + u64::from(lane);
            let is_padding = column >= selection.columns.end.into();
            if !is_padding && !selection.excludes(self.rows.start + row, column as u32) {
                best.offer(column as u32, values[lane as usize]);
            }
            lanes &= lanes - 1;
        }
        best.bar()
    }
}

/// Multiplies some rows by a strip, in the GEMM's order: a chain for each segment, added in turn.
#[inline(always)]
fn totals<S: Simd, T: Fused, const LINES: usize>(
    simd: S,
    rows: [&[T]; ABREAST],
    strip: &[T],
) -> [[T::Line<S>; LINES]; ABREAST] {
    let (depth, breadth) = (rows[0].len(), LINES * LINE / size_of::<T>());
    if depth <= SEGMENT {
        return chains(simd, rows, strip);
    }
    let mut totals = [[Vector::splat(simd, T::ZERO); LINES]; ABREAST];
    for first in (0..depth).step_by(SEGMENT) {
        let segment = array::from_fn(|at| &rows[at][first..depth.min(first + SEGMENT)]);
        let sums = chains::<S, T, LINES>(simd, segment, &strip[first * breadth..]);
        for (total, &sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *total = T::fuse(sum, Vector::splat(simd, T::ONE), *total);
        }
    }
    totals
}

/// Computes the entries of the selection's mask, each as one dot product. This is SDDMM. `columns`
/// has a row for each column of the panel.
pub(super) fn sample<T: Ranked>(
    isa: Isa,
    [x, columns]: [Block<&[u8]>; 2],
    selection: &Selection<'_, T>,
    mut scratch: &mut [u8],
    room: &mut Room<'_, T>,
) {
    let mask = selection.mask.expect("a sampled product has a mask");
    let mut best = selection.best(carve(&mut scratch, selection.capacity));
    let (depth, left, right) = (x.width(), x.values::<T>(), columns.values::<T>());
    let column_of_w = |column: u32| {
        let start = column.wrapping_sub(selection.columns.start) as usize * columns.stride();
        right.get(start..start + depth)
    };
    vectorised!(isa, _ => for row in 0..x.rows() {
        for entry in mask.span(row) {
            let column = mask.entries.columns[entry];
            let later = mask.entries.columns.get(entry + AHEAD);
            if let Some(later) = later.and_then(|&later| column_of_w(later)) {
                prefetch_row(later);
            }
            if selection.columns.contains(&column) && !selection.excludes(row, column) {
                let w = column_of_w(column).unwrap_or_default();
                best.offer(column, dot(&left[row * x.stride()..][..depth], w));
            }
        }
        best.write(row, room);
    })
}
