//! The inner loop of SpMM: `sum += weight * x[column]` over runs of entries.
//!
//! The loop is bound by memory, so it does two things. It keeps a *strip* of the sum, which is a
//! few cache lines of columns, in registers for a whole run. It also prefetches the rows that later
//! entries need, across the ends of runs, so that the memory system always has a full queue.

#![allow(unsafe_code)]

mod dot;

use std::{array, ops::Range};

use fearless_simd::Simd;
use spmill_matrix::{Dtype, LINE, Real, Reduce, Runs, SEGMENT, Split, footprint};

use self::dot::Dots;
use super::{
    Isa, Terms,
    cache::{Cache, Streamer, request},
    element::DenseElement,
    isa::vectorised,
    values,
    vector::{Scalar, Vector},
};
use crate::Arithmetic;

/// The reduction that combines a term with a segment's accumulator.
trait Fold {
    const COMPARES: bool;
    /// Whether the winner's position in the segment is stored beside it, as a real number.
    const TRACKS: bool;
    /// The most cache lines in a strip, without AVX-512. Four take half of AVX2's registers, and
    /// measure faster than eight, which spill.
    const LINES: usize;
}

/// The most cache lines in a strip on this instruction set. AVX-512 has registers for twice as
/// many.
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

/// An operand smaller than this stays in the nearest caches, where prefetching only costs time. A
/// strip of one line is prefetched regardless, because testing for that costs as much as it could
/// save.
const CACHED_BYTES: usize = 512 << 10;

/// An operand larger than this is prefetched into L2 instead of L1.
const NEAR_BYTES: usize = 2 << 20;

/// On Intel's processors, prefetching into L1 is up to 1.5 times as fast, and about as fast from
/// memory. L2 wins only for a strip of one line, from an operand larger than this.
const INTEL_NEAR_BYTES: usize = 16 << 20;

/// The prefetch distances in entries, into L1 and into L2. Except on Intel's processors, a strip of
/// one line takes the longer distance into either.
const NEAR_AHEAD: usize = 12;
const FAR_AHEAD: usize = 32;

/// The prefetch distance for accumulators, in runs.
const RUNS_AHEAD: usize = 24;

/// A tile and its operand, ready to be gathered.
pub struct Gather<'a, X: DenseElement> {
    isa: Isa,
    arithmetic: Arithmetic,
    columns: &'a [u32],
    /// The weights, or an empty slice if all are 1.
    weights: &'a [X::Real],
    /// The operand, which has `rows` rows of at least `arithmetic.width` values, `stride` apart.
    x: &'a [X],
    rows: usize,
    stride: usize,
}

impl<'a, X: DenseElement> Gather<'a, X> {
    pub fn new(isa: Isa, arithmetic: &Arithmetic, Terms { entries, x }: Terms<'a>) -> Self {
        assert_eq!((x.dtype(), x.width()), (X::DTYPE, arithmetic.width));
        let (columns, weights) = (entries.columns, values(entries.weights));
        assert!(weights.is_empty() || weights.len() == columns.len());
        let (rows, stride) = (x.rows(), x.stride());
        Self { isa, arithmetic: *arithmetic, columns, weights, x: x.values(), rows, stride }
    }

    /// Gathers each run into its row of the sums, and skips runs that are longer than a segment.
    #[inline(never)]
    pub fn runs(&self, mut to: GatherTarget<'_, X::Real>) {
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
            (true, arg) => {
                // Only hops, which are sums, have a bf16 operand. This leaves its other loops out.
                if const { matches!(X::DTYPE, Dtype::Bf16) } {
                    unreachable!("bf16 is not compared")
                } else if arg {
                    strips!(ArgMax)
                } else {
                    strips!(Max)
                }
            }
        }
    }

    /// Covers the width with the largest vectors that fit in it.
    #[inline(always)]
    fn strips<S: Simd, F: Fold, const ROWS: bool>(
        &self,
        simd: S,
        to: &mut GatherTarget<'_, X::Real>,
    ) {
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
                for columns in cut_strips(width, line, lines::<S, F>()) {
                    strip!(X::Line<S>, columns, [1 2 3 4 5 6 7 8]);
                }
            }
            _ if width >= line / 2 => strip!(X::Half<S>, 0..width, [1 2]),
            _ if width >= line / 4 => strip!(X::Quarter<S>, 0..width, [1 2]),
            _ => strip!(Scalar<X::Real>, 0..width, [1 2 3]),
        }
    }

    /// Gathers one strip of every run, in `N` vectors. The last vector ends where the strip does
    /// and may overlap its neighbour. Both compute the same bits, so no width needs a masked tail.
    /// If `ROWS`, the runs are whole rows, which are often short, and the lookup of targets is
    /// compiled out.
    #[inline(always)]
    fn strip<S: Simd, V: Vector<S, Real = X::Real>, const N: usize, F: Fold, const ROWS: bool>(
        &self,
        simd: S,
        strip: Range<usize>,
        to: &mut GatherTarget<'_, X::Real>,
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

            // Slices of equal length let the inner loop run without bounds checks.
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

/// The runs to gather, and the accumulators that they go to.
pub struct GatherTarget<'a, T> {
    /// The runs. If they have no targets, each goes to the row of its own index.
    pub runs: Runs<'a>,
    pub sums: &'a mut [T],
    /// The target of the first row of `sums`.
    pub base: usize,
    /// If the sums are final results that are not read again, this stores them straight from the
    /// registers.
    pub streamer: Option<&'a Streamer>,
}

/// Cuts a width into strips of at most so many lines, each of `line` values. If cutting at whole lines
/// leaves a last strip shorter than a line, the width is cut evenly instead.
#[inline(always)]
pub fn cut_strips(
    width: usize,
    line: usize,
    most_lines: usize,
) -> impl Iterator<Item = Range<usize>> {
    let parts = width.div_ceil(most_lines * line) as u64;
    let whole_lines = Split::grained(width as u64, parts, line as u64);
    let last = whole_lines.part(parts - 1);
    let is_short = last.end - last.start < line as u64;
    let split = if is_short { Split::even(width as u64, parts) } else { whole_lines };
    (0..parts)
        .map(move |index| split.part(index))
        .map(|part| part.start as usize..part.end as usize)
}
