//! The choice of a layout for one signature, by timing the caller's own products.
//!
//! Every layout gives the same bits, so only the speed depends on what the clock says.

use std::time::Duration;

use spmill_matrix::{Dtype, LINE, Reduce, SparseStats};

use super::Signature;

/// A copy costs about as much as this many products of one cache line's width, and is not made
/// before they have been computed. Wider products count for more, but there are never fewer than four.
const CALLS_TO_REPAY: usize = 16;
const LEAST_CALLS: usize = 4;

/// The products that each other layout is timed on. The fastest counts.
const TRIAL_CALLS: usize = 3;

/// A copy is kept only if it takes less than this share of the time.
const WORTH_A_COPY: f64 = 0.95;

/// Mispredicted ends of rows are a large part of the time only where rows of X are this narrow.
const NARROW_BYTES: usize = 4 * LINE;

/// An X of this size stays in the nearest caches, whatever the order of the rows.
const CACHED_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The caller's own compressed rows.
    Given,
    /// Slices of rows that advance together, for one column.
    Sliced,
    /// Neighbouring rows in order of their length.
    ByLength,
    /// The rows of each community together.
    ByCommunity,
}

pub struct Tuner {
    /// The layouts that are still to be timed. The last is being timed now.
    untried: Vec<Layout>,
    /// The calls that are left for that one, and the fastest that it has had.
    calls_left: usize,
    fastest: Duration,
    best: (Layout, Duration),
}

impl Tuner {
    pub fn new(Signature { dtype, width, reduce }: Signature, stats: &SparseStats) -> Self {
        let row_bytes = width * dtype.size();
        let is_vector =
            width == 1 && dtype != Dtype::F16 && matches!(reduce, Reduce::Sum | Reduce::Mean);
        let outgrows_caches = stats.columns * row_bytes as u64 > CACHED_BYTES;
        let candidates = [
            (Layout::ByCommunity, !is_vector && stats.rows == stats.columns && outgrows_caches),
            (Layout::ByLength, !is_vector && row_bytes <= NARROW_BYTES),
            (Layout::Sliced, is_vector),
            (Layout::Given, true),
        ];
        Self {
            untried: candidates
                .iter()
                .filter_map(|&(each, may_pay)| may_pay.then_some(each))
                .collect(),
            calls_left: (CALLS_TO_REPAY / row_bytes.div_ceil(2 * LINE)).max(LEAST_CALLS),
            fastest: Duration::MAX,
            best: (Layout::Given, Duration::MAX),
        }
    }

    /// The layout for the next product.
    pub fn layout(&self) -> Layout {
        self.untried.last().map_or(self.best.0, |&layout| layout)
    }

    pub fn is_settled(&self) -> bool {
        self.untried.is_empty()
    }

    /// Whether it is timing a layout, or has found none better.
    pub fn uses(&self, layout: Layout) -> bool {
        [self.layout(), self.best.0].contains(&layout)
    }

    /// Passes over the layout that it asked for, which cannot be had.
    pub fn skip(&mut self) {
        if self.next_trial().is_none() {
            self.best.0 = Layout::Given;
        }
    }

    /// Takes the time of a product. At the end of a trial, returns the layout that lost.
    pub fn record(&mut self, time: Duration) -> Option<Layout> {
        (self.calls_left, self.fastest) = (self.calls_left - 1, self.fastest.min(time));
        if self.calls_left > 0 {
            return None;
        }
        let (fastest, (holder, to_beat)) = (self.fastest, self.best);
        let tried = self.next_trial()?;
        if fastest.as_secs_f64() >= WORTH_A_COPY * to_beat.as_secs_f64() {
            return Some(tried);
        }
        self.best = (tried, fastest);
        Some(holder)
    }

    /// Ends the trial that is on, and returns its layout.
    fn next_trial(&mut self) -> Option<Layout> {
        (self.calls_left, self.fastest) = (TRIAL_CALLS, Duration::MAX);
        self.untried.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a tuner to its end on made-up times. Returns it, with the layouts that it gave up.
    fn settle(width: usize, micros: impl Fn(Layout) -> Option<u64>) -> (Tuner, Vec<Layout>) {
        let stats = SparseStats::estimate(1 << 20, 1 << 20, 1 << 24, None);
        let signature = Signature { dtype: Dtype::F32, width, reduce: Reduce::Sum };
        let (mut tuner, mut losers) = (Tuner::new(signature, &stats), Vec::new());
        while !tuner.is_settled() {
            match micros(tuner.layout()) {
                Some(micros) => losers.extend(tuner.record(Duration::from_micros(micros))),
                None => tuner.skip(),
            }
        }
        losers.retain(|&loser| loser != Layout::Given);
        (tuner, losers)
    }

    #[test]
    fn the_fastest_layout_is_kept_and_the_others_are_given_up() {
        let (tuner, losers) = settle(16, |layout| match layout {
            Layout::ByLength => Some(80),
            Layout::ByCommunity => Some(60),
            _ => Some(100),
        });
        assert_eq!((tuner.layout(), losers), (Layout::ByCommunity, vec![Layout::ByLength]));
    }

    #[test]
    fn a_copy_that_barely_gains_or_cannot_be_had_is_not_used() {
        let (tuner, losers) =
            settle(1, |layout| Some(if layout == Layout::Given { 100 } else { 98 }));
        assert_eq!((tuner.layout(), losers), (Layout::Given, vec![Layout::Sliced]));
        let (tuner, losers) = settle(16, |layout| (layout == Layout::Given).then_some(100));
        assert_eq!((tuner.layout(), losers), (Layout::Given, vec![]));
    }
}
