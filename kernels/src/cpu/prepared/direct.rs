//! SpMM from a list of rows straight into the result.
//!
//! A row's sum goes from the registers to its place, with no batch and no second pass. The operand is
//! either gathered where it lies, or first *packed*: each thread copies some of its columns into a panel
//! of whole, aligned cache lines, which stays in that thread's own cache while all the rows go past.

#![allow(unsafe_code)]

use std::{array, marker::PhantomData, ops::Range, slice};

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;
use spmill_matrix::{LINE, Reduce, SEGMENT, SparseStats};

use super::{Lane, Product, RowList, SHARED_WORK};
use crate::cpu::{
    Isa,
    gather::{NEAR_BYTES, cut_strips, request},
    isa::vectorised,
    vector::{Cache, Scalar, Vector},
};

/// The most cache lines in a row of a packed panel, and the most bytes in all of it.
const PANEL_LINES: usize = 4;
const PANEL_BYTES: usize = 4 << 20;

/// Packing can pay only if each row of the operand is gathered this often.
const REUSE_TO_PACK: u64 = 8;

/// An operand or a result of up to this size is in the nearest caches, and is not prefetched.
const CACHED_BYTES: usize = 400 << 10;

/// The cache lines of the operand that are requested ahead, and the most entries that they belong to.
const LINES_AHEAD: usize = 96;
const ENTRIES_AHEAD: usize = 32;

/// The rows of the result that are requested ahead.
const PLACES_AHEAD: usize = 8;

/// Up to this work, each thread has one share, and so finds the same rows in its cache every time.
/// Beyond it, each has several, so that all end together.
const STEADY_WORK: usize = 512 << 10;
const SHARES_PER_THREAD: usize = 16;

/// Rows of this length, on average, wait for their own additions, and are summed two at a time.
const PAIRED_LENGTH: usize = 16;

impl<T: Lane> RowList<'_, T> {
    /// Computes a product from the operand where it lies.
    pub fn multiply(&self, product: Product<'_, T>) {
        let Product { pool, width, x, .. } = product;
        let (work, sweep) = (self.work(width), Sweep::new(self, product));
        let parts = match work {
            ..SHARED_WORK => 1,
            SHARED_WORK..STEADY_WORK => pool.threads(),
            _ => pool.threads() * SHARES_PER_THREAD,
        };
        let prefetches = size_of_val(x) > CACHED_BYTES;
        pool.share(0..parts, parts > 1, &mut [], |part, _| {
            for strip in strips::<T>(width, sweep.most_lines()) {
                let operand = Operand { x: &x[strip.start..], stride: width, prefetches };
                // SAFETY: no other share has these rows.
                unsafe { sweep.run(self.part(part, parts), strip, operand) };
            }
        });
    }

    /// The bytes that each thread needs to pack an operand, or `None` if that cannot pay.
    pub fn panel_bytes(stats: &SparseStats, width: usize) -> Option<usize> {
        let lines = (width * size_of::<T>()).div_ceil(LINE).min(PANEL_LINES);
        let bytes = stats.columns as usize * lines * LINE;
        let is_reused = stats.nnz >= REUSE_TO_PACK * stats.columns;
        (is_reused && width * size_of::<T>() >= LINE && bytes <= PANEL_BYTES).then_some(bytes)
    }

    /// Computes a product from packed panels. `scratch` has [`panel_bytes`](Self::panel_bytes) for each thread.
    pub fn multiply_packed(&self, product: Product<'_, T>, scratch: &mut [u8]) {
        let Product { isa, pool, width, x, .. } = product;
        let threads = if self.work(width) < SHARED_WORK { 1 } else { pool.threads() };
        let (sweep, panels) = (Sweep::new(self, product), strips::<T>(width, PANEL_LINES).count());
        // The work is each panel with each of `threads` parts of the rows, in that order. A thread takes
        // an equal stretch of it, and so shares at most two panels with others.
        pool.share(0..threads, threads > 1, scratch, |thread, scratch| {
            let stretch = thread * panels..(thread + 1) * panels;
            for (panel, strip) in strips::<T>(width, PANEL_LINES).enumerate() {
                let [first, end] = [stretch.start, stretch.end]
                    .map(|at| at.saturating_sub(panel * threads).min(threads));
                if first == end {
                    continue;
                }
                let stride = strip.len().next_multiple_of(LINE / size_of::<T>());
                let packed = &mut cast_slice_mut(scratch)[..self.column_count() * stride];
                vectorised!(isa, simd => pack(simd, x.chunks_exact(width), strip.clone(), packed, stride));

                let prefetches = size_of_val(packed) > 2 * CACHED_BYTES;
                let rows = self.part(first, threads).start..self.part(end - 1, threads).end;
                // SAFETY: no other stretch has these rows of this panel.
                unsafe { sweep.run(rows, strip, Operand { x: packed, stride, prefetches }) };
            }
        });
    }

    fn work(&self, width: usize) -> usize {
        self.work_before(self.rows()) * (width * size_of::<T>()).div_ceil(LINE)
    }
}

fn strips<T>(width: usize, most_lines: usize) -> impl Iterator<Item = Range<usize>> {
    cut_strips(width, LINE / size_of::<T>(), most_lines)
}

/// Copies a strip of each row, which is at least a line long, to the start of a row of `panel`.
#[inline(always)]
fn pack<'x, S: Simd, T: Lane>(
    simd: S,
    rows: impl Iterator<Item = &'x [T]>,
    strip: Range<usize>,
    panel: &mut [T],
    stride: usize,
) {
    let lanes = T::Line::<S>::LANES;
    for (from, to) in rows.zip(panel.chunks_exact_mut(stride)) {
        let from = &from[strip.clone()];
        for at in (0..stride).step_by(lanes).map(|at| at.min(from.len() - lanes)) {
            T::Line::<S>::load(simd, &from[at..]).store(&mut to[at..]);
        }
    }
}

/// One strip of the operand, whose rows start `stride` apart.
#[derive(Clone, Copy)]
struct Operand<'x, T> {
    x: &'x [T],
    stride: usize,
    prefetches: bool,
}

/// A product under way, of whose result each thread writes its own part.
struct Sweep<'a, T> {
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

// SAFETY: `y` stands for an exclusive borrow, and `run` leaves each of its values to one thread.
unsafe impl<T: Sync> Sync for Sweep<'_, T> {}

impl<'a, T: Lane> Sweep<'a, T> {
    fn new(list: &'a RowList<'_, T>, product: Product<'a, T>) -> Self {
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

    fn most_lines(&self) -> usize {
        vectorised!(self.isa, simd => most_lines(simd))
    }

    /// Computes a strip of some rows, with the largest vectors that fit in it.
    ///
    /// # Safety
    /// No other thread may be given any of the same columns of the same rows.
    unsafe fn run(&self, rows: Range<usize>, strip: Range<usize>, operand: Operand<'_, T>) {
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
            _ if len >= line => with_vectors!(T::Line<S>, [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16]),
            _ if len >= line / 2 => with_vectors!(T::Half<S>, [1 2]),
            _ if len >= line / 4 => with_vectors!(T::Quarter<S>, [1 2]),
            _ => with_vectors!(Scalar<T>, [1 2 3]),
        }
    }
}

/// The cache lines of sums that take half of the registers.
fn most_lines<S: Simd>(_: S) -> usize {
    if size_of::<S::f32s>() == LINE { 16 } else { 4 }
}

/// The loop over a strip of `N` vectors. The last ends where the strip does, and may overlap its neighbour.
struct Strip<'a, S: Simd, V: Vector<S>, const N: usize> {
    simd: S,
    offsets: &'a [u32],
    columns: &'a [u32],
    weights: &'a [V::Real],
    places: &'a [u32],
    is_mean: bool,
    len: usize,
    operand: Operand<'a, V::Real>,
    /// The cache that the operand is prefetched into.
    cache: Cache,
    /// The strip's start in the result's first row, and the length of a row.
    y: *mut V::Real,
    width: usize,
}

impl<'a, S: Simd, T: Lane, V: Vector<S, Real = T>, const N: usize> Strip<'a, S, V, N> {
    #[inline(always)]
    fn new(simd: S, sweep: &Sweep<'a, T>, strip: Range<usize>, operand: Operand<'a, T>) -> Self {
        let &Sweep { isa, offsets, columns, weights, places, is_mean, width, y, .. } = sweep;
        let len = if N == 1 || V::LANES == 1 { N * V::LANES } else { strip.len() };
        let is_far = !isa.intel && size_of_val(operand.x) > NEAR_BYTES;
        let (cache, y) =
            (if is_far { Cache::Second } else { Cache::First }, y.wrapping_add(strip.start));
        Self { simd, offsets, columns, weights, places, is_mean, len, operand, cache, y, width }
    }

    /// # Safety
    /// As for [`Sweep::run`], whose checks must have passed. That holds for the methods below too.
    #[inline(always)]
    unsafe fn sum_rows(&self, rows: Range<usize>) {
        let entries = (self.offsets[rows.end] - self.offsets[rows.start]) as usize;
        let pairs =
            if N == 1 && entries >= PAIRED_LENGTH * rows.len() { rows.len() / 2 } else { 0 };
        // SAFETY: the rows are the caller's.
        unsafe {
            match self.operand.prefetches {
                true => self.sum_in_pairs_and_singly::<true>(rows, pairs),
                false => self.sum_in_pairs_and_singly::<false>(rows, pairs),
            }
        }
    }

    #[inline(always)]
    unsafe fn sum_in_pairs_and_singly<const PREFETCHES: bool>(
        &self,
        rows: Range<usize>,
        pairs: usize,
    ) {
        let zeros = [V::splat(self.simd, T::ZERO); N];
        // SAFETY: the rows are the caller's, and `common` is within the first segment of both.
        unsafe {
            for row in (0..pairs).map(|pair| rows.start + 2 * pair) {
                let (one, other) = (self.entries(row), self.entries(row + 1));
                let common = one.len().min(other.len()).min(SEGMENT);
                let runs = [
                    self.run(one.start..one.start + common),
                    self.run(other.start..other.start + common),
                ];
                let mut sums = [zeros; 2];
                for at in 0..common {
                    self.add_term::<PREFETCHES>(&mut sums[0], runs[0], at);
                    self.add_term::<PREFETCHES>(&mut sums[1], runs[1], at);
                }
                self.finish_row::<PREFETCHES>(row, sums[0], common);
                self.finish_row::<PREFETCHES>(row + 1, sums[1], common);
            }
            for row in rows.start + 2 * pairs..rows.end {
                self.finish_row::<PREFETCHES>(row, zeros, 0);
            }
        }
    }

    /// Goes on from the `sum` of the first terms of a row, of which so many are `taken`, and stores it.
    #[inline(always)]
    unsafe fn finish_row<const PREFETCHES: bool>(&self, row: usize, mut sum: [V; N], taken: usize) {
        let simd = self.simd;
        // SAFETY: the entries are the row's, and its strip of the result is this thread's alone.
        unsafe {
            let (entries, to) =
                (self.entries(row), slice::from_raw_parts_mut(self.place(row), self.len));
            if PREFETCHES {
                request::<_, N>(self.place(row + PLACES_AHEAD), V::LANES, self.len, Cache::First);
            }
            let mut end = entries.end.min(entries.start + SEGMENT);
            self.add_terms::<PREFETCHES>(&mut sum, entries.start + taken..end);
            while end < entries.end {
                // The total waits in the result while the next segment has the registers.
                self.store(sum, to);
                let segment = end..entries.end.min(end + SEGMENT);
                (sum, end) = ([V::splat(simd, T::ZERO); N], segment.end);
                self.add_terms::<PREFETCHES>(&mut sum, segment);
                for (v, sum) in sum.iter_mut().enumerate() {
                    *sum = V::load(simd, &to[self.start_of(v)..])
                        .add_term(V::splat(simd, T::ONE), *sum);
                }
            }
            if self.is_mean {
                let count = V::splat(simd, T::from_count(entries.len().max(1) as u64));
                sum.iter_mut().for_each(|sum| *sum = sum.divide(count));
            }
            self.store(
                array::from_fn(
                    #[inline(always)]
                    |v| sum[v].canonical(simd),
                ),
                to,
            );
        }
    }

    #[inline(always)]
    unsafe fn add_terms<const PREFETCHES: bool>(&self, sum: &mut [V; N], entries: Range<usize>) {
        let run = self.run(entries.clone());
        for at in 0..entries.end - entries.start {
            // SAFETY: the caller vouches for the entries.
            unsafe { self.add_term::<PREFETCHES>(sum, run, at) };
        }
    }

    /// Adds the term of the entry `at` in a run.
    #[inline(always)]
    unsafe fn add_term<const PREFETCHES: bool>(&self, sum: &mut [V; N], run: Run<T>, at: usize) {
        let Operand { x, stride, .. } = self.operand;
        // SAFETY: the entry is in the run. Every column is a row of the operand, which has the strip.
        unsafe {
            if PREFETCHES {
                let coming = x.as_ptr().add(*run.coming.add(at) as usize * stride);
                match self.cache {
                    Cache::First => request::<_, N>(coming, V::LANES, self.len, Cache::First),
                    Cache::Second => request::<_, N>(coming, V::LANES, self.len, Cache::Second),
                }
            }
            let first = *run.columns.add(at) as usize * stride;
            let weight = V::splat(self.simd, *run.weights.add(at));
            for (v, sum) in sum.iter_mut().enumerate() {
                let term = x.get_unchecked(first + self.start_of(v)..).get_unchecked(..V::LANES);
                *sum = sum.add_term(weight, V::load(self.simd, term));
            }
        }
    }

    /// Points at some entries, which are no more than a segment.
    #[inline(always)]
    fn run(&self, entries: Range<usize>) -> Run<T> {
        let ahead = (LINES_AHEAD / N).min(ENTRIES_AHEAD).min(self.columns.len() - entries.end);
        let columns = self.columns.as_ptr().wrapping_add(entries.start);
        let weights = match self.weights.is_empty() {
            true => T::ONES.as_ptr(),
            false => self.weights.as_ptr().wrapping_add(entries.start),
        };
        Run { columns, coming: columns.wrapping_add(ahead), weights }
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
    unsafe fn store(&self, sum: [V; N], to: &mut [T]) {
        for (v, sum) in sum.into_iter().enumerate() {
            let start = self.start_of(v);
            // SAFETY: `to` is a strip, and each vector is within it.
            sum.store(unsafe { to.get_unchecked_mut(start..start + V::LANES) });
        }
    }
}

/// The columns and weights of some neighbouring entries, and the columns of as many later ones.
#[derive(Clone, Copy)]
struct Run<T> {
    columns: *const u32,
    coming: *const u32,
    weights: *const T,
}
