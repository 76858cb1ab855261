//! SpMV on sliced rows (SELL-C-σ, after Kreutzer and others), for a matrix that meets many vectors.
//!
//! The order of a sum is fixed, so one row gives nothing to vectorise, and a loop over short rows
//! mispredicts its end. Here the segments in a *window* of rows are sorted by length, and each
//! *slice* of eight advances together, with one sum in each lane. No sum's order changes.

#![allow(unsafe_code)]

use std::{array, cmp::Reverse, iter, ops::Range};

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;
use spmill_matrix::{Entries, Number, Real, Reduce, SparseStats, footprint, segments_of};

use super::{
    ForkJoinPool, Isa,
    convert::canonicalise,
    isa::vectorised,
    values,
    vector::{DenseElement, Vector},
};

/// The segments in a slice.
const LANES: usize = 8;

/// The rows that a window has on average, and the work in it, at most. A longer window pads less,
/// and a shorter one keeps neighbouring rows, which share columns, together.
const WINDOW_ROWS: usize = 4096;
const WINDOW_WORK: usize = 256 << 10;

/// The work of a row, apart from its entries, which count one each.
const ROW_WORK: usize = 2;

/// The most rows in any window, and the most entries in any row. Together with `WINDOW_WORK`, they
/// let 16 bits number a window's segments.
const MOST_ROWS: usize = 4 * WINDOW_ROWS;
const LONGEST_ROW: u64 = 8 << 20;

/// The least work that is worth waking another thread for.
const SHARED_WORK: usize = 12 << 10;

/// A type in which sliced rows are multiplied: f32 or f64.
pub trait Lane: Real + Default + DenseElement<Real = Self> {
    /// A vector with a lane for each segment of a slice.
    #[doc(hidden)]
    type Slice<S: Simd>: Vector<S, Real = Self>;
}

impl Lane for f32 {
    type Slice<S: Simd> = Self::Half<S>;
}

impl Lane for f64 {
    type Slice<S: Simd> = Self::Line<S>;
}

/// A copy of a matrix, laid out for products with one vector.
#[derive(Debug)]
pub struct SlicedRows<T> {
    /// The length of a vector. Every column in the windows is below it.
    columns: usize,
    windows: Vec<Window<T>>,
    work: usize,
    /// The most slices in any window.
    most_slices: usize,
}

/// Neighbouring rows. Each *step* of a slice holds one entry of each of its segments.
#[derive(Debug, Default)]
struct Window<T> {
    /// The lengths of each slice's segments, which fall. The first is its number of steps.
    lengths: Vec<[u16; LANES]>,
    /// The columns of every step. A lane whose segment has ended repeats a valid one.
    columns: Columns,
    /// The weights of every step, or nothing if all are 1.
    weights: Vec<[T; LANES]>,
    /// The place, among the sorted segments, of each row's first.
    first_segments: Vec<u16>,
    /// The row and the place of every other segment, in the order of the sums.
    later_segments: Vec<[u16; 2]>,
}

#[derive(Debug)]
enum Columns {
    /// Distances from the window's lowest column, where 16 bits hold them.
    Near(usize, Vec<[u16; LANES]>),
    Far(Vec<[u32; LANES]>),
}

impl Default for Columns {
    fn default() -> Self {
        Self::Far(Vec::new())
    }
}

impl<T: Lane> SlicedRows<T> {
    /// The most memory that the layout of a matrix takes, with its scratch, or `None` if it cannot
    /// have one.
    pub fn bytes(stats: &SparseStats, threads: usize) -> Option<u64> {
        let (rows, nnz) = (stats.rows as usize, stats.nnz as usize);
        let windows = window_count(rows, nnz, threads) + rows / MOST_ROWS + 1;
        // Lengths fall, so all of a window's padding adds up to less than one slice of the longest.
        let steps = nnz + windows * LANES * spmill_matrix::SEGMENT;
        let entry = 4 + stats.weights.map_or(0, |_| size_of::<T>());
        let working = threads * (u16::MAX as usize * (size_of::<T>() + 16));
        let bytes = steps * entry + 6 * stats.segments as usize + working;
        (stats.max_degree <= LONGEST_ROW && nnz > 0).then_some(bytes as u64)
    }

    /// Lays out a CSR matrix with so many `columns`, for which [`bytes`](Self::bytes) has an answer.
    pub fn new(offsets: &[u32], entries: Entries<'_>, columns: usize, pool: &ForkJoinPool) -> Self {
        assert!(entries.columns.iter().max().is_some_and(|&last| (last as usize) < columns));
        let (rows, nnz) = (offsets.len() - 1, entries.columns.len());
        let work = nnz + ROW_WORK * rows;
        let cuts = cut_windows(offsets, window_count(rows, nnz, pool.threads()));
        let mut windows = Vec::from_iter(cuts.iter().map(|_| Window::default()));
        pool.share(
            iter::zip(cuts, &mut windows),
            work > SHARED_WORK,
            &mut [],
            |(rows, window), _| {
                *window = Window::new(&offsets[rows.start..=rows.end], entries);
            },
        );
        let most_slices = windows.iter().map(|window| window.lengths.len()).max().unwrap_or(0);
        Self { columns, windows, work, most_slices }
    }

    /// The bytes of scratch that each thread needs.
    pub fn scratch(&self) -> usize {
        (self.most_slices * LANES * size_of::<T>()).next_multiple_of(footprint::ALIGN)
    }

    /// Sets `y` to the sum or the mean of each row's terms. `offsets` are the matrix's own.
    pub fn multiply(
        &self,
        (isa, pool): (Isa, &ForkJoinPool),
        (reduce, offsets): (Reduce, &[u32]),
        x: &[T],
        mut y: &mut [T],
        scratch: &mut [u8],
    ) {
        assert!(x.len() == self.columns && matches!(reduce, Reduce::Sum | Reduce::Mean));
        // In a small product each thread has one share, and so the same rows in its cache every time.
        let share_len = self.windows.len().div_ceil(pool.threads()).min(8);
        let mut first_row = 0;
        let shares = self.windows.chunks(share_len).map(|windows| {
            let rows = windows.iter().map(|window| window.first_segments.len()).sum();
            let offsets = &offsets[first_row..=first_row + rows];
            first_row += rows;
            (windows, offsets, y.split_off_mut(..rows).expect("there is a value for each row"))
        });
        pool.share(shares, self.work > SHARED_WORK, scratch, |(windows, offsets, y), scratch| {
            let (sums, mut rest) = (cast_slice_mut(scratch), &mut *y);
            for window in windows {
                let y =
                    rest.split_off_mut(..window.first_segments.len()).expect("they were counted");
                // SAFETY: `new` checked every column against the length that `x` has.
                vectorised!(isa, simd => unsafe { window.multiply(simd, x, sums, y) });
            }
            if reduce == Reduce::Mean {
                vectorised!(isa, _ => divide_by_degrees(y, offsets));
            }
        });
    }
}

/// The number of windows, which the threads can share evenly.
fn window_count(rows: usize, nnz: usize, threads: usize) -> usize {
    let work = nnz + ROW_WORK * rows;
    let needed = rows.div_ceil(WINDOW_ROWS).max(work.div_ceil(WINDOW_WORK));
    needed.next_multiple_of(threads.min(work.div_ceil(SHARED_WORK)).max(1))
}

/// Cuts the rows into `count` windows of equal work, or more where rows are nearly empty.
fn cut_windows(offsets: &[u32], count: usize) -> Vec<Range<usize>> {
    let rows = offsets.len() - 1;
    let work_before = |row: usize| offsets[row] as usize + ROW_WORK * row;
    let work = work_before(rows).div_ceil(count);
    let (mut windows, mut first) = (Vec::new(), 0);
    for end in 1..=rows {
        let is_full = work_before(end) >= (work_before(first) / work + 1) * work;
        if is_full || end - first == MOST_ROWS || end == rows {
            windows.push(first..end);
            first = end;
        }
    }
    windows
}

#[inline(always)]
fn divide_by_degrees<T: Real>(sums: &mut [T], offsets: &[u32]) {
    for (sum, [start, end]) in sums.iter_mut().zip(offsets.array_windows()) {
        *sum = *sum / T::from_count((end - start).max(1).into());
    }
    canonicalise(sums);
}

impl<T: Lane> Window<T> {
    fn new(offsets: &[u32], entries: Entries<'_>) -> Self {
        // An empty row has one empty segment.
        let mut segments: Vec<(Range<u32>, u16)> = Vec::new();
        for (row, &[start, end]) in (0..).zip(offsets.array_windows()) {
            let empty = (start == end).then_some(start..end);
            segments.extend(segments_of(start..end).chain(empty).map(|entries| (entries, row)));
        }
        assert!(segments.len() <= u16::MAX.into());
        // The sort is stable, so a row's segments stay in their order: only the last can be shorter.
        segments.sort_by_key(|(entries, _)| Reverse(entries.len()));

        let (mut first_segments, mut later_segments) = (vec![0; offsets.len() - 1], Vec::new());
        for (place, (entries, row)) in (0..).zip(&segments) {
            match entries.start == offsets[usize::from(*row)] {
                true => first_segments[usize::from(*row)] = place,
                false => later_segments.push([*row, place]),
            }
        }
        let slices = Vec::from_iter(segments.chunks(LANES).map(|slice| {
            array::from_fn(|lane| slice.get(lane).map_or(0..0, |(entries, _)| entries.clone()))
        }));

        let own = &entries.columns[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
        let lowest = own.iter().min().map_or(0, |&column| column);
        let columns = match own.iter().all(|column| column - lowest <= u16::MAX.into()) {
            true => Columns::Near(
                lowest as usize,
                interleave(&slices, entries.columns, |column| (column - lowest) as u16),
            ),
            false => Columns::Far(interleave(&slices, entries.columns, |column| column)),
        };
        let weights = match values(entries.weights) {
            [] => Vec::new(),
            weights => interleave(&slices, weights, |weight| weight),
        };
        let lengths = slices.iter().map(|slice| slice.each_ref().map(|each| each.len() as u16));
        Self { lengths: lengths.collect(), columns, weights, first_segments, later_segments }
    }

    /// Sums every segment into `sums`, and joins those into `y`.
    ///
    /// # Safety
    /// `x` must have a value for each of the window's columns.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, simd: S, x: &[T], sums: &mut [T], y: &mut [T]) {
        // SAFETY: the caller vouches for the columns, and padding is 0, which is the lowest of them.
        unsafe {
            match (&self.columns, self.weights.is_empty()) {
                (Columns::Near(lowest, columns), false) => {
                    self.sum_slices::<_, _, true>(simd, columns, &x[*lowest..], sums)
                }
                (Columns::Near(lowest, columns), true) => {
                    self.sum_slices::<_, _, false>(simd, columns, &x[*lowest..], sums)
                }
                (Columns::Far(columns), false) => {
                    self.sum_slices::<_, _, true>(simd, columns, x, sums)
                }
                (Columns::Far(columns), true) => {
                    self.sum_slices::<_, _, false>(simd, columns, x, sums)
                }
            }
        }
        let sums = &sums[..self.lengths.len() * LANES];
        for (total, &place) in y.iter_mut().zip(&self.first_segments) {
            // SAFETY: a place is that of a segment, and each segment is a lane of a slice.
            *total = unsafe { *sums.get_unchecked(usize::from(place)) };
        }
        for &[row, place] in &self.later_segments {
            y[usize::from(row)] = y[usize::from(row)] + sums[usize::from(place)];
        }
        canonicalise(y);
    }

    /// # Safety
    /// Every one of `columns` must be an index into `x`.
    #[inline(always)]
    unsafe fn sum_slices<S: Simd, C: Copy + Into<u32>, const WEIGHTED: bool>(
        &self,
        simd: S,
        columns: &[[C; LANES]],
        x: &[T],
        sums: &mut [T],
    ) {
        let splat = |value| T::Slice::<S>::splat(simd, value);
        let mut first = 0;
        for (lengths, sums) in self.lengths.iter().zip(sums.chunks_exact_mut(LANES)) {
            let steps = first..first + usize::from(lengths[0]);
            first = steps.end;
            let columns = &columns[steps.clone()];
            let weights = if WEIGHTED { &self.weights[steps] } else { &[] };
            let lengths = T::Slice::<S>::load(simd, &lengths.map(|len| T::from_count(len.into())));
            let (mut sum, mut taken) = (splat(T::ZERO), splat(T::ZERO));
            for (step, columns) in columns.iter().enumerate() {
                // SAFETY: the caller vouches for the columns.
                let gathered = columns.map(|at| unsafe { *x.get_unchecked(at.into() as usize) });
                // A lane that has ended adds 0 x 0, since 0 x infinity would be NaN. That changes no
                // bit, because a sum that starts from +0 is never -0.
                let gathered =
                    T::Slice::<S>::load(simd, &gathered).where_below(simd, taken, lengths);
                let weight = match WEIGHTED {
                    true => T::Slice::<S>::load(simd, &weights[step]),
                    false => splat(T::ONE),
                };
                sum = sum.add_term(weight, gathered);
                taken = taken.add_term(splat(T::ONE), splat(T::ONE));
            }
            sum.store(sums);
        }
    }
}

/// Lists the steps of all the slices, with zeros where a segment has ended.
fn interleave<F: Copy, T: Number>(
    slices: &[[Range<u32>; LANES]],
    from: &[F],
    convert: impl Fn(F) -> T,
) -> Vec<[T; LANES]> {
    let mut all = vec![[T::zeroed(); LANES]; slices.iter().map(|slice| slice[0].len()).sum()];
    let mut rest = &mut all[..];
    for slice in slices {
        let steps = rest.split_off_mut(..slice[0].len()).expect("they were counted");
        for (lane, entries) in slice.iter().enumerate() {
            let segment = &from[entries.start as usize..entries.end as usize];
            steps.iter_mut().zip(segment).for_each(|(step, &value)| step[lane] = convert(value));
        }
    }
    all
}
