//! SpMV, the product with a single column. One column gives nothing to vectorise, and each addition
//! waits for the last. So the loop is kept minimal, and long runs are interleaved in pairs.

use std::ops::Range;

use spmill_matrix::{Real, Runs, SEGMENT};

use super::GatherTarget;
use crate::cpu::{
    cache::{Cache, prefetch},
    element::DenseElement,
};

/// Runs that are longer than this on average are interleaved. The processor overlaps shorter ones
/// by itself.
const LONG: usize = 32;

/// The prefetch distance, in entries.
const AHEAD: usize = 64;

/// A tile's entries, and the vector that they point at.
pub struct Dots<'a, X: DenseElement> {
    pub columns: &'a [u32],
    /// The weights, or an empty slice if all are 1.
    pub weights: &'a [X::Real],
    pub x: &'a [X],
}

impl<X: DenseElement> Dots<'_, X> {
    /// Adds each run to its sum, and skips runs that are longer than a segment. If `FAR`, the
    /// vector is larger than the L2 cache and its values are prefetched.
    #[inline(never)]
    pub fn runs<const FAR: bool>(
        &self,
        GatherTarget { runs, sums, base, .. }: GatherTarget<'_, X::Real>,
    ) {
        let entries = |run: usize| {
            let entries = runs.starts[run] as usize..runs.ends[run] as usize;
            if entries.len() > SEGMENT { 0..0 } else { entries }
        };
        let count = runs.starts.len();
        let long = count > 1 && (runs.ends[count - 1] - runs.starts[0]) as usize > LONG * count;
        if runs.targets.is_empty() && !long {
            for (sum, (&start, &end)) in sums.iter_mut().zip(runs.starts.iter().zip(runs.ends)) {
                if end - start <= SEGMENT as u32 {
                    *sum = self.add::<FAR>(Real::ZERO, start as usize..end as usize);
                }
            }
            return;
        }
        // Returns the index of a run's sum, and the sum's initial value.
        let begin = |sums: &[X::Real], run: usize| match runs.targets.get(run) {
            None => (run, Real::ZERO),
            Some(&target) => {
                let at = (target & !Runs::RESUME) as usize - base;
                (at, if target & Runs::RESUME == 0 { Real::ZERO } else { sums[at] })
            }
        };
        for first in (0..count).step_by(2) {
            // An odd last run is paired with itself.
            let second = (first + 1).min(count - 1);
            let ((at, mut sum), (other_at, mut other_sum)) =
                (begin(sums, first), begin(sums, second));
            let (one, other) = (entries(first), entries(second));
            let shared = one.len().min(other.len());
            let abreast = self
                .terms::<FAR>(one.start..one.start + shared)
                .zip(self.terms::<FAR>(other.start..other.start + shared));
            for (term, other_term) in abreast {
                (sum, other_sum) = (sum + term, other_sum + other_term);
            }
            sums[at] = self.add::<FAR>(sum, one.start + shared..one.end);
            sums[other_at] = self.add::<FAR>(other_sum, other.start + shared..other.end);
        }
    }

    #[inline(always)]
    fn add<const FAR: bool>(&self, sum: X::Real, entries: Range<usize>) -> X::Real {
        self.terms::<FAR>(entries).fold(sum, |sum, term| sum + term)
    }

    #[inline(always)]
    fn terms<const FAR: bool>(&self, entries: Range<usize>) -> impl Iterator<Item = X::Real> {
        let (x, columns) = (self.x, &self.columns[entries.clone()]);
        let coming = self
            .columns
            .get(entries.start + AHEAD..entries.end + AHEAD)
            .filter(|_| FAR)
            .unwrap_or(columns);
        let weights = self.weights.get(entries).unwrap_or_else(|| &X::ONES[..columns.len()]);
        columns.iter().zip(coming).zip(weights).map(move |((&column, &coming), &weight)| {
            if FAR {
                prefetch(x.as_ptr().wrapping_add(coming as usize), Cache::Second);
            }
            weight * x[column as usize].real()
        })
    }
}
