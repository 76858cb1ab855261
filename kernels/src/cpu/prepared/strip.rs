//! The inner loop of a direct product, over one strip of some rows.

#![allow(unsafe_code)]

use std::{marker::PhantomData, mem, ops::Range, slice};

use fearless_simd::Simd;
use spmill_matrix::{LINE, Reduce, SEGMENT};

use super::{Lane, Product, RowList};
use crate::cpu::{
    Isa,
    cache::{Cache, request},
    isa::vectorised,
    vector::{Scalar, Vector},
};

/// The cache lines of the operand that are requested ahead, and the most entries that they belong to.
const LINES_AHEAD: usize = 96;
const ENTRIES_AHEAD: usize = 32;

/// The rows of the result that are requested ahead.
const PLACES_AHEAD: usize = 8;

/// A narrow row of this many entries waits for its own additions, so such rows advance in pairs.
const PAIRED_LENGTH: usize = 24;

/// One strip of the operand, whose rows start `stride` apart.
#[derive(Clone, Copy)]
pub struct Operand<'x, T> {
    pub x: &'x [T],
    pub stride: usize,
    pub prefetches: bool,
}

/// The result of a product, of which each thread computes its own part.
pub struct SharedResult<'a, T> {
    isa: Isa,
    offsets: &'a [u32],
    columns: &'a [u32],
    weights: &'a [T],
    places: &'a [u32],
    column_count: usize,
    is_mean: bool,
    width: usize,
    y: *mut T,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `y` stands for an exclusive borrow, and `compute` leaves each of its values to one thread.
unsafe impl<T: Sync> Sync for SharedResult<'_, T> {}

impl<'a, T: Lane> SharedResult<'a, T> {
    pub fn new(list: &'a RowList<'_, T>, product: Product<'a, T>) -> Self {
        let Product { isa, reduce, width, x, y, .. } = product;
        assert!(x.len() == list.column_count() * width && y.len() == list.rows() * width);
        assert!(matches!(reduce, Reduce::Sum | Reduce::Mean));
        Self {
            isa,
            offsets: list.offsets(),
            columns: list.columns(),
            weights: list.weights(),
            places: list.places(),
            column_count: list.column_count(),
            is_mean: reduce == Reduce::Mean,
            width,
            y: y.as_mut_ptr(),
            borrow: PhantomData,
        }
    }

    /// The most cache lines in a strip.
    pub fn most_lines(&self) -> usize {
        vectorised!(self.isa, simd => most_lines(simd, self.width * size_of::<T>()))
    }

    /// Computes a strip of some rows, with the largest vectors that fit in it.
    ///
    /// # Safety
    /// No other thread may be given any of the same columns of the same rows.
    pub unsafe fn compute(&self, rows: Range<usize>, strip: Range<usize>, operand: Operand<'_, T>) {
        assert!(rows.end < self.offsets.len() && strip.end <= self.width);
        assert!((self.column_count - 1) * operand.stride + strip.len() <= operand.x.len());
        // SAFETY: the bounds have just been checked, and the caller vouches for the rest.
        vectorised!(self.isa, simd => unsafe { self.choose_vectors(simd, rows, strip, operand) });
    }

    #[inline(always)]
    unsafe fn choose_vectors<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        strip: Range<usize>,
        operand: Operand<'_, T>,
    ) {
        let (len, line) = (strip.len(), T::Line::<S>::LANES);
        macro_rules! with_vectors {
            ($V:ty, [$($n:literal)+]) => {
                match len.div_ceil(<$V as Vector<S>>::LANES) {
                    $($n if const { $n <= 4 || size_of::<S::f32s>() == LINE } => simd.vectorize(
                        #[inline(always)]
                        // SAFETY: the caller vouches for the rows, the strip and the operand.
                        || unsafe { Strip::<S, $V, $n>::new(simd, self, strip, operand).sum_rows(rows) },
                    ),)+
                    _ => unreachable!("no strip is that wide"),
                }
            };
        }
        match len {
            _ if len >= line => with_vectors!(T::Line<S>, [1 2 3 4 5 6 7 8 16]),
            _ if len >= line / 2 => with_vectors!(T::Half<S>, [1 2]),
            _ if len >= line / 4 => with_vectors!(T::Quarter<S>, [1 2]),
            _ => with_vectors!(Scalar<T>, [1 2 3]),
        }
    }
}

/// The cache lines of sums that fit half of the registers. AVX-512 has room for 16, but each count is a
/// large loop to compile, so it takes more than 8 only where 16 divide a row.
fn most_lines<S: Simd>(_: S, row_bytes: usize) -> usize {
    match size_of::<S::f32s>() {
        LINE if row_bytes.is_multiple_of(16 * LINE) => 16,
        LINE => 8,
        _ => 4,
    }
}

/// The loop over a strip of `N` vectors. The last ends where the strip does, and may overlap its neighbour.
///
/// Its unsafe methods take rows and entries that [`SharedResult::compute`] was given, and rely on its checks.
struct Strip<'a, S: Simd, V: Vector<S>, const N: usize> {
    simd: S,
    offsets: &'a [u32],
    columns: &'a [u32],
    weights: &'a [V::Real],
    places: &'a [u32],
    is_mean: bool,
    len: usize,
    operand: Operand<'a, V::Real>,
    /// The strip's start in the result's first row, and the length of a row.
    y: *mut V::Real,
    width: usize,
}

impl<'a, S: Simd, T: Lane, V: Vector<S, Real = T>, const N: usize> Strip<'a, S, V, N> {
    const AHEAD: usize =
        if LINES_AHEAD / N < ENTRIES_AHEAD { LINES_AHEAD / N } else { ENTRIES_AHEAD };

    #[inline(always)]
    fn new(
        simd: S,
        result: &SharedResult<'a, T>,
        strip: Range<usize>,
        operand: Operand<'a, T>,
    ) -> Self {
        let &SharedResult { offsets, columns, weights, places, is_mean, width, y, .. } = result;
        let len = if N == 1 || V::LANES == 1 { N * V::LANES } else { strip.len() };
        let y = y.wrapping_add(strip.start);
        Self { simd, offsets, columns, weights, places, is_mean, len, operand, y, width }
    }

    #[inline(always)]
    unsafe fn sum_rows(&self, rows: Range<usize>) {
        // The matrix's last rows have too few entries after them to look ahead.
        let has_more = |&end: &u32| end as usize + Self::AHEAD <= self.columns.len();
        let ends = &self.offsets[rows.start + 1..=rows.end];
        let middle =
            rows.start + if self.operand.prefetches { ends.partition_point(has_more) } else { 0 };
        // SAFETY: the rows are the caller's.
        unsafe {
            self.sum_each::<true>(rows.start..middle);
            self.sum_each::<false>(middle..rows.end);
        }
    }

    /// If it `PREFETCHES`, the matrix must have `AHEAD` entries after these rows.
    #[inline(always)]
    unsafe fn sum_each<const PREFETCHES: bool>(&self, rows: Range<usize>) {
        let entries = (self.offsets[rows.end] - self.offsets[rows.start]) as usize;
        let pairs =
            if N <= 2 && entries >= PAIRED_LENGTH * rows.len() { rows.len() / 2 } else { 0 };
        // SAFETY: the rows are the caller's, and `common` is within the first segment of both.
        unsafe {
            for row in (0..pairs).map(|pair| rows.start + 2 * pair) {
                let (one, other) = (self.entries(row), self.entries(row + 1));
                let common = one.len().min(other.len()).min(SEGMENT);
                let mut sums = [self.zeros(); 2];
                for at in 0..common {
                    self.add_term::<PREFETCHES>(&mut sums[0], one.start, at);
                    self.add_term::<PREFETCHES>(&mut sums[1], other.start, at);
                }
                self.sum_rest::<PREFETCHES>(row, sums[0], common);
                self.sum_rest::<PREFETCHES>(row + 1, sums[1], common);
            }
            for row in rows.start + 2 * pairs..rows.end {
                self.sum_rest::<PREFETCHES>(row, self.zeros(), 0);
            }
        }
    }

    /// Goes on from the `sum` of the first entries of a row, of which so many are `taken`, and finishes it.
    #[inline(always)]
    unsafe fn sum_rest<const PREFETCHES: bool>(&self, row: usize, mut sum: [V; N], taken: usize) {
        // SAFETY: the entries are the row's, and its strip of the result is this thread's alone.
        unsafe {
            let Range { start, end } = self.entries(row);
            for at in taken..SEGMENT.min(end - start) {
                self.add_term::<PREFETCHES>(&mut sum, start, at);
            }
            if end - start > SEGMENT {
                seldom();
                for first in (start + SEGMENT..end).step_by(SEGMENT) {
                    // The total waits in the result while the next segment has the registers.
                    self.store(mem::replace(&mut sum, self.zeros()), row);
                    for at in 0..SEGMENT.min(end - first) {
                        self.add_term::<PREFETCHES>(&mut sum, first, at);
                    }
                    let (total, one) = (
                        slice::from_raw_parts(self.place(row), self.len),
                        V::splat(self.simd, T::ONE),
                    );
                    for (v, sum) in sum.iter_mut().enumerate() {
                        *sum = V::load(self.simd, &total[self.start_of(v)..]).add_term(one, *sum);
                    }
                }
            }
            self.finish::<PREFETCHES>(row, sum, end - start);
        }
    }

    /// Writes the result of a row that has so many entries.
    #[inline(always)]
    unsafe fn finish<const PREFETCHES: bool>(&self, row: usize, mut sum: [V; N], count: usize) {
        if PREFETCHES {
            request::<_, N>(self.place(row + PLACES_AHEAD), V::LANES, self.len, Cache::First);
        }
        if self.is_mean {
            let count = V::splat(self.simd, T::from_count(count.max(1) as u64));
            for sum in &mut sum {
                *sum = sum.divide(count);
            }
        }
        for sum in &mut sum {
            *sum = sum.canonical(self.simd);
        }
        // SAFETY: the row is the caller's.
        unsafe { self.store(sum, row) };
    }

    /// Adds the term of the entry `at` in the segment that starts with the entry `first`.
    #[inline(always)]
    unsafe fn add_term<const PREFETCHES: bool>(&self, sum: &mut [V; N], first: usize, at: usize) {
        let Operand { x, stride, .. } = self.operand;
        // SAFETY: the caller vouches for the entry. Every column is a row of the operand, which has the strip.
        unsafe {
            let columns = self.columns.get_unchecked(first..);
            let weights =
                if self.weights.is_empty() { T::ONES } else { self.weights.get_unchecked(first..) };
            if PREFETCHES {
                let coming = *columns.get_unchecked(at + Self::AHEAD) as usize * stride;
                request::<_, N>(x.as_ptr().add(coming), V::LANES, self.len, Cache::First);
            }
            let row = x.get_unchecked(*columns.get_unchecked(at) as usize * stride..);
            let weight = V::splat(self.simd, *weights.get_unchecked(at));
            for (v, sum) in sum.iter_mut().enumerate() {
                let term = row.get_unchecked(self.start_of(v)..).get_unchecked(..V::LANES);
                *sum = sum.add_term(weight, V::load(self.simd, term));
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sum: [V; N], row: usize) {
        for (v, sum) in sum.into_iter().enumerate() {
            // SAFETY: each vector is within the row's strip, which is this thread's alone.
            sum.store(unsafe {
                slice::from_raw_parts_mut(self.place(row).add(self.start_of(v)), V::LANES)
            });
        }
    }

    #[inline(always)]
    unsafe fn entries(&self, row: usize) -> Range<usize> {
        // SAFETY: the caller vouches for the row.
        unsafe {
            *self.offsets.get_unchecked(row) as usize..*self.offsets.get_unchecked(row + 1) as usize
        }
    }

    /// The start of a row's strip in the result. Past the last row, it is good only for a prefetch.
    #[inline(always)]
    fn place(&self, row: usize) -> *mut T {
        self.y.wrapping_add(self.places.get(row).map_or(row, |&place| place as usize) * self.width)
    }

    #[inline(always)]
    fn start_of(&self, vector: usize) -> usize {
        if vector + 1 < N { vector * V::LANES } else { self.len - V::LANES }
    }

    #[inline(always)]
    fn zeros(&self) -> [V; N] {
        [V::splat(self.simd, T::ZERO); N]
    }
}

/// Tells the compiler that the branch which calls this is seldom taken.
#[cold]
#[inline]
fn seldom() {}
