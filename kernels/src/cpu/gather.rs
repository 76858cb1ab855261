//! The hot loop: `sum += weight * x[column]` over runs of entries.
//!
//! It is bound by memory, so it does two things. A strip of the sum stays in registers for a whole
//! run. And the rows that later entries need are requested far ahead, across the ends of runs, so
//! that the memory system always has a full queue.

#![allow(unsafe_code)]

use std::{array, ops::Range};

use fearless_simd::Simd;
use spmill_matrix::{LINE, Real, Reduce, Runs, SEGMENT, Split, footprint};

use super::{
    Isa, Terms,
    dot::Dots,
    isa::vectorised,
    values,
    vector::{Cache, Scalar, Source, Streamer, Vector, prefetch},
};
use crate::Arithmetic;

/// How a term joins a segment.
trait Fold {
    const COMPARES: bool;
    /// Whether the winner's position in the segment is kept, as a real number beside it.
    const TRACKS: bool;
    /// The most cache lines in a strip, short of AVX-512. Four take half of AVX2's registers, and measure faster than
    /// eight, which spill.
    const LINES: usize;
}

/// The lines of a strip. AVX-512 has room for twice as many.
const fn lines<S: Simd, F: Fold>() -> usize {
    if size_of::<S::f32s>() == LINE { 2 * F::LINES } else { F::LINES }
}

macro_rules! fold {
    ($Name:ident: compares $compares:literal, tracks $tracks:literal, lines $lines:literal) => {
        struct $Name;
        impl Fold for $Name {
            const COMPARES: bool = $compares;
            const TRACKS: bool = $tracks;
            const LINES: usize = $lines;
        }
    };
}
fold!(Sum: compares false, tracks false, lines 4);
fold!(Max: compares true, tracks false, lines 4);
fold!(ArgMax: compares true, tracks true, lines 2);

/// An operand smaller than this stays in the nearest caches, where prefetching only costs time. For
/// a strip of one line, asking costs as much as it could save.
const CACHED_BYTES: usize = 512 << 10;

/// One larger than this comes from far enough away to be requested into the second cache.
const NEAR_BYTES: usize = 2 << 20;

/// On Intel's processors, asking into the first cache is up to 1.5 times as fast, and about as fast
/// from memory. The second wins only for a strip of one line, from an operand larger than this.
const INTEL_NEAR_BYTES: usize = 16 << 20;

/// How many entries ahead rows are requested: into the first cache, and into the second. Except on
/// Intel's processors, a strip of one line takes the longer distance into either.
const NEAR_AHEAD: usize = 12;
const FAR_AHEAD: usize = 32;

/// How many runs ahead a sum in memory is requested.
const RUNS_AHEAD: usize = 24;

/// A tile and its operand, ready to be gathered.
pub struct Gather<'a, X: Source> {
    isa: Isa,
    arithmetic: Arithmetic,
    columns: &'a [u32],
    /// Empty if all are 1.
    weights: &'a [X::Real],
    /// `rows` rows of at least `arithmetic.width` values, `stride` apart.
    x: &'a [X],
    rows: usize,
    stride: usize,
}

impl<'a, X: Source> Gather<'a, X> {
    pub fn new(isa: Isa, arithmetic: &Arithmetic, Terms { entries, x }: Terms<'a>) -> Self {
        assert_eq!((x.dtype(), x.width()), (X::DTYPE, arithmetic.width));
        let (columns, weights) = (entries.columns, values(entries.weights));
        assert!(weights.is_empty() || weights.len() == columns.len());
        let (rows, stride) = (x.rows(), x.stride());
        Self { isa, arithmetic: *arithmetic, columns, weights, x: x.values(), rows, stride }
    }

    /// Gathers each run into its row of the sums. A run longer than a segment is passed over.
    #[inline(never)]
    pub fn runs(&self, mut to: Target<'_, X::Real>) {
        macro_rules! strips {
            ($Fold:ty) => {
                match to.runs.targets.is_empty() {
                    true => vectorised!(self.isa, simd => self.strips::<_, $Fold, true>(simd, &mut to)),
                    false => vectorised!(self.isa, simd => self.strips::<_, $Fold, false>(simd, &mut to)),
                }
            };
        }
        match (self.arithmetic.compares(), self.arithmetic.arg) {
            (false, _) if self.stride == 1 => {
                let dots = Dots { columns: self.columns, weights: self.weights, x: self.x };
                if size_of_val(self.x) > NEAR_BYTES / 2 {
                    dots.runs::<true>(to)
                } else {
                    dots.runs::<false>(to)
                }
            }
            (false, _) => strips!(Sum),
            (true, false) => strips!(Max),
            (true, true) => strips!(ArgMax),
        }
    }

    /// Covers the width with the largest vectors that fit in it.
    #[inline(always)]
    fn strips<S: Simd, F: Fold, const ROWS: bool>(&self, simd: S, to: &mut Target<'_, X::Real>) {
        let (width, line) = (self.arithmetic.width, X::Line::<S>::LANES);
        macro_rules! strip {
            ($V:ty, $columns:expr, [$($n:literal)+]) => {{
                let columns: Range<usize> = $columns;
                match columns.len().div_ceil(<$V as Vector<S>>::LANES) {
                    $($n if const { $n <= lines::<S, F>() || <$V as Vector<S>>::LANES == 1 } => simd.vectorize(
                        #[inline(always)]
                        || self.strip::<S, $V, $n, F, ROWS>(simd, columns, to),
                    ),)+
                    _ => unreachable!("no strip is that wide"),
                }
            }};
        }
        match width {
            _ if width >= line => {
                // Two strips of at least a line each may need a cut that is not at a line's end.
                let parts = width.div_ceil(lines::<S, F>() * line) as u64;
                let whole_lines = Split::grained(width as u64, parts, line as u64);
                let last = whole_lines.part(parts - 1);
                let short = last.end - last.start < line as u64;
                for part in
                    if short { Split::even(width as u64, parts) } else { whole_lines }.iter()
                {
                    strip!(X::Line<S>, part.start as usize..part.end as usize, [1 2 3 4 5 6 7 8]);
                }
            }
            _ if width >= line / 2 => strip!(X::Half<S>, 0..width, [1 2]),
            _ if width >= line / 4 => strip!(X::Quarter<S>, 0..width, [1 2]),
            _ => strip!(Scalar<X::Real>, 0..width, [1 2 3]),
        }
    }

    /// Gathers some columns of every run, in `N` vectors. The last vector ends where the strip does
    /// and may overlap its neighbour: both compute the same bits, so no width needs a masked tail.
    /// Runs that are whole `ROWS` are often short, so they are spared what only tiles need.
    #[inline(always)]
    fn strip<S: Simd, V: Vector<S, Real = X::Real>, const N: usize, F: Fold, const ROWS: bool>(
        &self,
        simd: S,
        strip: Range<usize>,
        to: &mut Target<'_, X::Real>,
    ) {
        let (&Self { columns, weights, rows, stride, .. }, x) =
            (self, &self.x[strip.start.min(self.x.len())..]);
        let (runs, base, sums) = (to.runs, to.base, &mut *to.sums);
        let (width, len) = (self.arithmetic.width, strip.len());
        assert!(V::LANES.max((N - 1) * V::LANES) <= len && strip.end <= width);
        let len = if V::LANES == 1 || N == 1 { N * V::LANES } else { len };
        let at: [usize; N] =
            array::from_fn(|v| if v + 1 < N { v * V::LANES } else { len - V::LANES });
        let sum_len = footprint::sum_len(width, F::TRACKS);
        let sum_at =
            |target: u32| ((target & !Runs::RESUME) as usize - base) * sum_len + strip.start;
        let streamer = to.streamer.filter(|_| len == N * V::LANES);

        let identity = V::splat(simd, if F::COMPARES { Real::LOWEST } else { Real::ZERO });
        let (zero, one) = (V::splat(simd, Real::ZERO), <X::Real>::ONE);
        let sign = if self.arithmetic.reduce == Reduce::Min { -one } else { one };
        let narrow = const { N * V::LANES * size_of::<X>() <= LINE };
        let (intel, bytes) = (self.isa.intel, size_of_val(x));
        let far = if intel { narrow && bytes > INTEL_NEAR_BYTES } else { bytes > NEAR_BYTES };
        let near = narrow || bytes > CACHED_BYTES;
        let ahead = if far || (narrow && !intel) { FAR_AHEAD } else { NEAR_AHEAD };
        let sum_span = len + if F::TRACKS { width } else { 0 };
        assert!(weights.is_empty() || weights.len() == columns.len());
        assert!(!ROWS || runs.starts.len() * sum_len <= sums.len());

        let mut next_row = strip.start;
        for (index, (&start, &end)) in runs.starts.iter().zip(runs.ends).enumerate() {
            let (entries, row) = (start as usize..end as usize, next_row);
            let count = entries.end.wrapping_sub(entries.start);
            next_row += sum_len;
            if count > SEGMENT {
                continue;
            }
            if let (Some(&target), false) = (runs.targets.get(index + RUNS_AHEAD), ROWS) {
                request::<_, N>(
                    sums.as_ptr().wrapping_add(sum_at(target)),
                    V::LANES,
                    len,
                    Cache::Second,
                );
            }
            let target = if ROWS { 0 } else { runs.targets[index] };
            let sum = match ROWS {
                // SAFETY: there is a row of `sum_len` for each run, and the strip is within it.
                true => unsafe { sums.get_unchecked_mut(row..row + sum_span) },
                false => &mut sums[sum_at(target)..][..sum_span],
            };

            let (mut value, mut position) = ([identity; N], [zero; N]);
            if target & Runs::RESUME != 0 {
                for v in 0..N {
                    value[v] = V::load(simd, &sum[at[v]..]);
                    if F::TRACKS {
                        position[v] = V::load(simd, &sum[width + at[v]..]);
                    }
                }
            }
            let mut place =
                <X::Real>::from_count(runs.skips.get(index).map_or(0, |&skip| skip.into()));

            // Three slices of one length leave the loop nothing to decide.
            let coming = columns
                .get(entries.start + ahead..entries.end + ahead)
                .unwrap_or_else(|| &columns[entries.clone()]);
            // SAFETY: `coming` has shown that the entries are there, and any weights are as many.
            let (listed, weights) = unsafe {
                let weights = if weights.is_empty() {
                    &X::ONES[..count]
                } else {
                    weights.get_unchecked(entries.clone())
                };
                (columns.get_unchecked(entries), weights)
            };
            for ((&column, &coming), weight) in listed.iter().zip(coming).zip(weights) {
                let coming = x.as_ptr().wrapping_add(coming as usize * stride);
                if far {
                    request::<_, N>(coming, V::LANES, len, Cache::Second);
                } else if near {
                    request::<_, N>(coming, V::LANES, len, Cache::First);
                }
                assert!((column as usize) < rows, "an entry points past the operand");
                let weight = *weight;
                let weight = V::splat(simd, if F::COMPARES { sign * weight } else { weight });
                for v in 0..N {
                    let first = column as usize * stride + at[v];
                    // SAFETY: `x` has `rows` rows of `width` values, as its `Block` checked. The row
                    // is one of them, the strip ends within it, and the vector within the strip.
                    let term = X::fetch(simd, unsafe { x.get_unchecked(first..first + V::LANES) });
                    if F::COMPARES {
                        let place = V::splat(simd, place);
                        (value[v], position[v]) =
                            value[v].challenge(position[v], weight, term, place);
                    } else {
                        value[v] = value[v].add_term(weight, term);
                    }
                }
                place = place + one;
            }

            for v in 0..N {
                match streamer {
                    Some(streamer) if ROWS && !F::COMPARES => {
                        value[v].canonical(simd).stream(streamer, &mut sum[at[v]..])
                    }
                    _ => value[v].store(&mut sum[at[v]..]),
                }
                if F::TRACKS {
                    position[v].store(&mut sum[width + at[v]..]);
                }
            }
        }
    }
}

/// Where runs are gathered to.
pub struct Target<'a, T> {
    /// Without targets, each run goes to the row of its own index.
    pub runs: Runs<'a>,
    pub sums: &'a mut [T],
    /// The target of the first row of `sums`.
    pub base: usize,
    /// For sums that are results, and are not looked at again: it takes them from the registers.
    pub streamer: Option<&'a Streamer>,
}

/// Requests every line of a strip of `N` vectors, which may start anywhere in its first.
#[inline(always)]
fn request<T, const N: usize>(strip: *const T, lanes: usize, len: usize, into: Cache) {
    for first in (0..N * lanes).step_by(LINE / size_of::<T>()) {
        prefetch(strip.wrapping_add(first), into);
    }
    if N * lanes > 1 {
        prefetch(strip.wrapping_add(len - 1), into);
    }
}
