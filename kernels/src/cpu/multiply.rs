//! GEMM, the dense product `Y = X W`.
//!
//! The inner dimension is cut every [`SEGMENT`] terms. A segment is one chain of fused
//! multiply-adds from +0, and segments are added in order, so a value does not depend on where its
//! row or column falls in a block. The micro-kernel multiplies a few rows of X, read in place, by a
//! strip of W that has been packed into the L1 cache, and keeps their sums in registers.

use std::{array, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Simd, f32x16, f64x8, prelude::*};
use spmill_matrix::{
    Block, BlockMut, Dtype, LINE, Real, SEGMENT,
    footprint::{self, DENSE_BLOCK},
    with_type,
};

use super::{ForkJoinPool, Isa, convert, isa::vectorised, vector::Vector};

/// The number of rows whose sums are in registers. A cache line of each takes 12 of AVX2's 16
/// registers.
pub(super) const ABREAST: usize = 6;

/// The fewest multiply-adds that are worth sharing among threads.
const LEAST_SHARED: usize = 1 << 20;

/// A type that is multiplied, a cache line at a time.
pub(super) trait Fused: Real {
    type Line<S: Simd>: Vector<S, Real = Self>;

    /// `x * w + sum`, rounded once on any processor that can.
    fn fuse<S: Simd>(x: Self::Line<S>, w: Self::Line<S>, sum: Self::Line<S>) -> Self::Line<S>;

    /// Returns a bit for each lane of `values` that is not below `bar`, as NaN never is.
    fn not_below<S: Simd>(values: Self::Line<S>, bar: Self::Line<S>) -> u64;
}

macro_rules! fused {
    ($($T:ty: $Line:ident),+) => {$(
        impl Fused for $T {
            type Line<S: Simd> = $Line<S>;

            #[inline(always)]
            fn fuse<S: Simd>(x: $Line<S>, w: $Line<S>, sum: $Line<S>) -> $Line<S> {
                x.mul_add(w, sum)
            }

            #[inline(always)]
            fn not_below<S: Simd>(values: $Line<S>, bar: $Line<S>) -> u64 {
                values.simd_lt(bar).to_bitmask() ^ ((1 << (LINE / size_of::<$T>())) - 1)
            }
        }
    )+};
}
fused!(f32: f32x16, f64: f64x8);

/// One tile of a dense product, with the instruction set and the threads that compute it.
#[derive(Clone, Copy, Debug)]
pub struct Multiplier<'a> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub pool: &'a ForkJoinPool,
    /// The left operand, of any type.
    pub x: Block<&'a [u8]>,
    /// The right operand, in the type of the computation. It has a row for each column of `x`.
    pub w: Block<&'a [u8]>,
    /// Whether earlier tiles have left sums to add to.
    pub resumes: bool,
}

impl Multiplier<'_> {
    /// Writes the totals to `out` or, without it, leaves them in `sums` for the next tile.
    /// `scratch` has [`footprint::dense_scratch`] for each thread.
    pub fn multiply<'b>(
        &self,
        mut sums: Option<BlockMut<'b>>,
        mut out: Option<BlockMut<'b>>,
        scratch: &mut [u8],
    ) {
        assert_eq!(self.x.width(), self.w.rows());
        let rows = self.x.rows();
        let step = rows.div_ceil(self.pool.threads()).next_multiple_of(ABREAST).min(DENSE_BLOCK[0]);
        let shares = stretches(rows, step.max(1)).map(|rows| {
            let [sums, out] =
                [&mut sums, &mut out].map(|all| all.as_mut().map(|all| all.take_rows(rows.len())));
            (self.x.slice(rows, 0..self.x.width()), sums, out)
        });
        let several = rows > step && rows * self.w.rows() * self.w.width() >= LEAST_SHARED;
        self.pool.share(shares, several, scratch, |(x, sums, out), scratch| {
            with_type!(self.w.dtype(), T => self.share::<T>(x, sums, out, scratch), F32: f32, F64: f64);
        });
    }

    fn share<T: Fused>(
        &self,
        x: Block<&[u8]>,
        mut sums: Option<BlockMut<'_>>,
        mut out: Option<BlockMut<'_>>,
        scratch: &mut [u8],
    ) {
        let (isa, real, rows): (_, Dtype, _) = (self.isa, T::DTYPE, x.rows());
        let [strip, converted, totals] = footprint::dense_scratch(x.width(), self.w.width(), real);
        let stride = totals / DENSE_BLOCK[0] / real.size();
        let (strip, scratch) = scratch.split_at_mut(strip);
        let (converted, totals) = scratch.split_at_mut(converted);

        for columns in stretches(self.w.width(), DENSE_BLOCK[1]) {
            let shape = [rows, columns.len()];
            if let (Some(sums), true) = (&sums, self.resumes) {
                let earlier = sums.view().slice(0..rows, columns.clone());
                Block::new(&mut *totals, real, shape, stride).copy_from(earlier);
            }
            for terms in stretches(x.width(), SEGMENT) {
                let mut x = x.slice(0..rows, terms.clone());
                if x.dtype() != real {
                    let shape = [rows, terms.len()];
                    convert(isa, x, &[], Block::packed(&mut *converted, real, shape));
                    x = Block::packed(converted, real, shape);
                }
                let adds = self.resumes || terms.start > 0;
                let segment =
                    GemmSegment { x, w: self.w.slice(terms, columns.clone()), stride, adds };
                let (strip, totals) = (cast_slice_mut(strip), cast_slice_mut::<_, T>(totals));
                // AVX-512 has the registers for two cache lines of each row, and needs that many to
                // be kept busy.
                match isa.is_avx512() && columns.len() * real.size() > LINE {
                    true => vectorised!(isa, simd => segment.add::<_, T, 2>(simd, strip, totals)),
                    false => vectorised!(isa, simd => segment.add::<_, T, 1>(simd, strip, totals)),
                }
            }
            let to = out.as_mut().map(Block::view_mut).or(sums.as_mut().map(Block::view_mut));
            let mut to = to.expect("the totals go somewhere");
            convert(
                isa,
                Block::new(totals, real, shape, stride),
                &[],
                to.slice_mut(0..rows, columns),
            );
        }
    }
}

/// The operands of one segment of the inner dimension.
struct GemmSegment<'a> {
    x: Block<&'a [u8]>,
    w: Block<&'a [u8]>,
    /// The row stride of the totals, which are padded to whole strips and to whole groups of
    /// `ABREAST` rows.
    stride: usize,
    /// Whether the totals already hold sums, to which this segment is added.
    adds: bool,
}

impl GemmSegment<'_> {
    #[inline(always)]
    fn add<S: Simd, T: Fused, const LINES: usize>(
        &self,
        simd: S,
        strip: &mut [T],
        totals: &mut [T],
    ) {
        let lanes = LINE / size_of::<T>();
        let (rows, depth, breadth) = (self.x.rows(), self.x.width(), LINES * lanes);
        let (x, w): (&[T], &[T]) = (cast_slice(self.x.bytes()), cast_slice(self.w.bytes()));
        let strip = &mut strip[..depth * breadth];
        for columns in stretches(self.w.width(), breadth) {
            for (to, from) in strip.chunks_exact_mut(breadth).zip(w.chunks(self.w.stride())) {
                if columns.len() == breadth {
                    to.copy_from_slice(&from[columns.start..][..breadth]);
                } else {
                    to.fill(T::ZERO);
                    to[..columns.len()].copy_from_slice(&from[columns.clone()]);
                }
            }
            for top in (0..rows).step_by(ABREAST) {
                // An incomplete group repeats the last row, and the extra sums land in the padding.
                let row = |at: usize| &x[(top + at).min(rows - 1) * self.x.stride()..][..depth];
                let sums = chains::<S, T, LINES>(simd, array::from_fn(row), strip);
                for (at, sums) in sums.into_iter().enumerate() {
                    let to = &mut totals[(top + at) * self.stride + columns.start..][..breadth];
                    for (line, sum) in sums.into_iter().enumerate() {
                        let to = &mut to[line * lanes..][..lanes];
                        let (one, total) = (Vector::splat(simd, T::ONE), Vector::load(simd, to));
                        if self.adds { T::fuse(sum, one, total) } else { sum }.store(to);
                    }
                }
            }
        }
    }
}

/// Multiplies some rows of one segment by a strip.
#[inline(always)]
pub(super) fn chains<S: Simd, T: Fused, const LINES: usize>(
    simd: S,
    rows: [&[T]; ABREAST],
    strip: &[T],
) -> [[T::Line<S>; LINES]; ABREAST] {
    let (lanes, depth) = (LINE / size_of::<T>(), rows[0].len());
    let zero: T::Line<S> = Vector::splat(simd, T::ZERO);
    let mut sums = [[zero; LINES]; ABREAST];
    assert!(rows.iter().all(|row| row.len() == depth));
    for (term, weights) in (0..depth).zip(strip.chunks_exact(LINES * lanes)) {
        let mut w = [zero; LINES];
        for (line, w) in w.iter_mut().enumerate() {
            *w = Vector::load(simd, &weights[line * lanes..]);
        }
        for (sums, row) in sums.iter_mut().zip(rows) {
            let x = Vector::splat(simd, row[term]);
            for (sum, w) in sums.iter_mut().zip(w) {
                *sum = T::fuse(x, w, *sum);
            }
        }
    }
    sums
}

/// Cuts `0..len` into ranges of length `step`. The last may be shorter.
fn stretches(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Send {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}
