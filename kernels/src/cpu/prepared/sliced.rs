//! SpMV on sliced rows (SELL-C-σ, after Kreutzer and others), for a matrix that meets many vectors.
//!
//! The order of a sum is fixed, so one row gives nothing to vectorise, and a loop over short rows
//! mispredicts its end. Here the segments in a *window* of rows are sorted by length, and each
//! *slice* of eight advances together, with one sum in each lane. No sum's order changes.
//! In a *band*, such as a mesh has, a slice's eight columns are neighbours, and need no gathering.

#![allow(unsafe_code)]

use std::{array, cmp::Reverse, iter, ops::Range};

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;
use spmill_matrix::{Number, Real, Reduce, SEGMENT, SparseStats, footprint, segments_of};

use super::{Lane, Product, ROW_WORK, RowList, SHARED_WORK};
use crate::cpu::{ForkJoinPool, convert::canonicalise, isa::vectorised, vector::Vector};

/// The segments in a slice.
const LANES: usize = 8;

/// The rows that a window has on average, and the work in it, at most. A longer window pads less,
/// and a shorter one keeps neighbouring rows, which share columns, together.
const WINDOW_ROWS: usize = 4096;
const WINDOW_WORK: usize = 256 << 10;

/// The most rows in any window, and the most entries in any row. Together with `WINDOW_WORK`, they
/// let 16 bits number a window's segments.
const MOST_ROWS: usize = 4 * WINDOW_ROWS;
const LONGEST_ROW: u64 = 8 << 20;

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
    /// Whether each slice is a band, and the first column of every step of those that are.
    is_band: Vec<bool>,
    band_columns: Vec<u32>,
    /// The columns of every other step. A lane whose segment has ended has a valid one.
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
        let steps = nnz + windows * LANES * SEGMENT;
        let entry = 4 + stats.weights.map_or(0, |_| size_of::<T>());
        let working = threads * (u16::MAX as usize * (size_of::<T>() + 16));
        let bytes = steps * entry + 7 * stats.segments as usize + working;
        (stats.max_degree <= LONGEST_ROW && nnz > 0).then_some(bytes as u64)
    }

    /// Lays out rows that are in their own order, and for which [`bytes`](Self::bytes) has an answer.
    pub fn new(list: &RowList<'_, T>, pool: &ForkJoinPool) -> Self {
        assert!(list.places().is_empty());
        let (columns, work) = (list.column_count(), list.work_before(list.rows()));
        let cuts =
            cut_windows(list, window_count(list.rows(), list.columns().len(), pool.threads()));
        let mut windows = Vec::from_iter(cuts.iter().map(|_| Window::default()));
        pool.share(
            iter::zip(cuts, &mut windows),
            work > SHARED_WORK,
            &mut [],
            |(rows, window), _| {
                *window = Window::new(list, rows);
            },
        );
        let most_slices = windows.iter().map(|window| window.lengths.len()).max().unwrap_or(0);
        Self { columns, windows, work, most_slices }
    }

    /// The bytes of scratch that each thread needs.
    pub fn scratch(&self) -> usize {
        (self.most_slices * LANES * size_of::<T>()).next_multiple_of(footprint::ALIGN)
    }

    /// Computes a product of one column. `offsets` are the matrix's own.
    pub fn multiply(&self, product: Product<'_, T>, offsets: &[u32], scratch: &mut [u8]) {
        let Product { isa, pool, reduce, x, mut y, .. } = product;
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
                // SAFETY: the list checked every column against the length that `x` has.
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
fn cut_windows<T: Lane>(list: &RowList<'_, T>, count: usize) -> Vec<Range<usize>> {
    let (rows, work_before) = (list.rows(), |row| list.work_before(row));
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
    fn new(list: &RowList<'_, T>, rows: Range<usize>) -> Self {
        let (offsets, columns) = (&list.offsets()[rows.start..=rows.end], list.columns());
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

        let is_band = Vec::from_iter(slices.iter().map(|slice| is_band(slice, columns)));
        let (mut band_columns, mut gathered) = (Vec::new(), Vec::new());
        for (slice, &is_band) in slices.iter().zip(&is_band) {
            match is_band {
                true => band_columns.extend(slice[0].clone().map(|entry| columns[entry as usize])),
                false => gathered.push(slice.clone()),
            }
        }
        let own = &columns[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
        let lowest = own.iter().min().map_or(0, |&column| column);
        let columns = match own.iter().all(|column| column - lowest <= u16::MAX.into()) {
            true => Columns::Near(
                lowest as usize,
                interleave(&gathered, columns, |column| (column - lowest) as u16),
            ),
            false => Columns::Far(interleave(&gathered, columns, |column| column)),
        };
        let weights = match list.weights() {
            [] => Vec::new(),
            weights => interleave(&slices, weights, |weight| weight),
        };
        let lengths =
            slices.iter().map(|slice| slice.each_ref().map(|each| each.len() as u16)).collect();
        Self { lengths, is_band, band_columns, columns, weights, first_segments, later_segments }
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
                    self.sum_slices::<_, _, true>(simd, columns, *lowest, x, sums)
                }
                (Columns::Near(lowest, columns), true) => {
                    self.sum_slices::<_, _, false>(simd, columns, *lowest, x, sums)
                }
                (Columns::Far(columns), false) => {
                    self.sum_slices::<_, _, true>(simd, columns, 0, x, sums)
                }
                (Columns::Far(columns), true) => {
                    self.sum_slices::<_, _, false>(simd, columns, 0, x, sums)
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
    /// Every one of `columns` must be an index into `x`, counted from `lowest`.
    #[inline(always)]
    unsafe fn sum_slices<S: Simd, C: Copy + Into<u32>, const WEIGHTED: bool>(
        &self,
        simd: S,
        mut columns: &[[C; LANES]],
        lowest: usize,
        x: &[T],
        sums: &mut [T],
    ) {
        let (load, splat) = (T::Slice::<S>::load, T::Slice::<S>::splat);
        let (zero, one, from_lowest) = (splat(simd, T::ZERO), splat(simd, T::ONE), &x[lowest..]);
        let (mut all_weights, mut band_columns) = (&self.weights[..], &self.band_columns[..]);
        let slices = self.lengths.iter().zip(&self.is_band);
        for ((lengths, &is_band), sums) in slices.zip(sums.chunks_exact_mut(LANES)) {
            let steps = usize::from(lengths[0]);
            let weights = if WEIGHTED { take(&mut all_weights, steps) } else { &[] };
            let mut sum = zero;
            if is_band {
                for (step, &first) in take(&mut band_columns, steps).iter().enumerate() {
                    let weight = if WEIGHTED { load(simd, &weights[step]) } else { one };
                    sum = sum
                        .add_term(weight, load(simd, &x[first as usize..first as usize + LANES]));
                }
            } else {
                let (lengths, mut taken) =
                    (load(simd, &lengths.map(|len| T::from_count(len.into()))), zero);
                for (step, columns) in take(&mut columns, steps).iter().enumerate() {
                    // SAFETY: the caller vouches for the columns.
                    let gathered =
                        columns.map(|at| unsafe { *from_lowest.get_unchecked(at.into() as usize) });
                    // A lane that has ended adds 0 x 0, since 0 x infinity would be NaN. That changes no
                    // bit, because a sum that starts from +0 is never -0.
                    let gathered = load(simd, &gathered).where_below(simd, taken, lengths);
                    let weight = if WEIGHTED { load(simd, &weights[step]) } else { one };
                    (sum, taken) = (sum.add_term(weight, gathered), taken.add_term(one, one));
                }
            }
            sum.store(sums);
        }
    }
}

#[inline(always)]
fn take<'a, T>(rest: &mut &'a [T], count: usize) -> &'a [T] {
    rest.split_off(..count).expect("the steps were counted")
}

/// Whether each segment has the columns of the one before it, moved up by one.
fn is_band(slice: &[Range<u32>; LANES], columns: &[u32]) -> bool {
    let of = |entries: &Range<u32>| {
        columns[entries.start as usize..entries.end as usize].iter().copied()
    };
    slice.array_windows().all(|[one, next]| of(one).map(|column| column + 1).eq(of(next)))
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
