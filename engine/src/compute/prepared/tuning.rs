//! The choice of a layout for one signature, by timing the caller's own products.
//!
//! Every layout gives the same bits, so only the speed depends on what the clock says.

use std::{mem, time::Duration};

use spmill_kernels::cpu::prepared::RowList;
use spmill_matrix::{Dtype, LINE, Reduce, SparseStats};

use super::Signature;

/// A copy costs about as much as this many products of one cache line's width, and is not made
/// before they have been computed. Wider products count for more, but there are never fewer than four.
const CALLS_TO_REPAY: usize = 16;
const LEAST_CALLS: usize = 4;

/// In a trial, a challenger and the best layout so far each compute this many turns of two products,
/// so that a change in the machine's speed meets both. The fastest product of each counts.
const TURNS: usize = 2;

/// A trial can fall in a busy moment, so the choice is reviewed at this product, and then whenever
/// the count has grown by this factor.
const FIRST_REVIEW: usize = 256;
const REVIEW_FACTOR: usize = 8;

/// A copy is kept only if it takes less than this share of the time.
const WORTH_A_COPY: f64 = 0.95;

/// Mispredicted ends of rows are a large part of the time only where rows of X are this narrow.
const NARROW_BYTES: usize = 4 * LINE;

/// An X of this size stays in the nearest caches, whatever the order of the rows.
const CACHED_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The caller's rows, as one tile for the kernels that jobs use. They take every signature.
    Tile,
    /// The caller's rows, summed straight into the result.
    Direct,
    /// The same, from packed panels of the operand.
    Packed,
    /// Slices of rows that advance together, for one column.
    Sliced,
    /// Neighbouring rows in order of their length.
    ByLength,
    /// The rows of each community together.
    ByCommunity,
}

impl Layout {
    pub fn is_copy(self) -> bool {
        matches!(self, Self::Sliced | Self::ByLength | Self::ByCommunity)
    }
}

pub struct Tuner {
    best: Layout,
    /// The layouts that may pay, and those of them that have still to challenge it. The last is next.
    candidates: Vec<Layout>,
    untried: Vec<Layout>,
    /// The products so far, and the counts at which the first copy may be made and the next review begins.
    calls: usize,
    first_copy: usize,
    next_review: usize,
    /// The products in the trial so far, and the least time of the challenger and of the best.
    trial_calls: usize,
    fastest: [Duration; 2],
}

impl Tuner {
    pub fn new(Signature { dtype, width, reduce }: Signature, stats: &SparseStats) -> Self {
        let row_bytes = width * dtype.size();
        let is_sum = dtype != Dtype::F16 && matches!(reduce, Reduce::Sum | Reduce::Mean);
        let (is_vector, is_matrix) = (is_sum && width == 1, is_sum && width > 1);
        let outgrows_caches = stats.columns * row_bytes as u64 > CACHED_BYTES;
        let can_pack = RowList::<f32>::panel_bytes(stats, row_bytes / size_of::<f32>()).is_some();
        let candidates = [
            (Layout::ByCommunity, is_matrix && stats.rows == stats.columns && outgrows_caches),
            (Layout::ByLength, is_matrix && row_bytes <= NARROW_BYTES),
            (Layout::Sliced, is_vector),
            (Layout::Packed, is_matrix && can_pack),
            (Layout::Direct, is_matrix),
        ];
        let candidates = candidates.iter().filter_map(|&(each, may_pay)| may_pay.then_some(each));
        Self {
            best: Layout::Tile,
            candidates: candidates.clone().chain([Layout::Tile]).collect(),
            untried: candidates.collect(),
            calls: 0,
            first_copy: (CALLS_TO_REPAY / row_bytes.div_ceil(2 * LINE)).max(LEAST_CALLS),
            next_review: FIRST_REVIEW,
            trial_calls: 0,
            fastest: [Duration::MAX; 2],
        }
    }

    /// The layout for the next product.
    pub fn layout(&self) -> Layout {
        self.challenger().filter(|_| self.turn() == 0).unwrap_or(self.best)
    }

    /// Whether a layout is on trial, or is the best so far.
    pub fn uses(&self, layout: Layout) -> bool {
        layout == self.best || Some(layout) == self.challenger()
    }

    /// Does without the layout that it asked for, which cannot be had.
    pub fn give_up(&mut self, layout: Layout) {
        self.candidates.retain(|&each| each != layout);
        self.untried.retain(|&each| each != layout);
        if self.best == layout {
            self.best = Layout::Tile;
        }
        self.begin_trial();
    }

    /// Whether the next product is part of a trial, and so must be timed.
    pub fn is_timing(&self) -> bool {
        self.challenger().is_some()
    }

    /// Counts a product, whose time matters only in a trial. At the end of one, returns the layout that lost.
    pub fn record(&mut self, time: Duration) -> Option<Layout> {
        let (challenger, turn) = (self.challenger(), self.turn());
        self.calls += 1;
        if self.calls == self.next_review {
            self.next_review *= REVIEW_FACTOR;
            self.untried.extend(self.candidates.iter().filter(|&&each| each != self.best));
        }
        let challenger = challenger?;
        self.fastest[turn] = self.fastest[turn].min(time);
        self.trial_calls += 1;
        if self.trial_calls < 4 * TURNS {
            return None;
        }
        let margin = if challenger.is_copy() { WORTH_A_COPY } else { 1.0 };
        let has_won = self.fastest[0] < self.fastest[1].mul_f64(margin);
        self.untried.pop();
        self.begin_trial();
        Some(if has_won { mem::replace(&mut self.best, challenger) } else { challenger })
    }

    fn challenger(&self) -> Option<Layout> {
        self.untried
            .last()
            .copied()
            .filter(|layout| !layout.is_copy() || self.calls >= self.first_copy)
    }

    /// 0 on the challenger's turn, and 1 on the other.
    fn turn(&self) -> usize {
        self.trial_calls / 2 % 2
    }

    fn begin_trial(&mut self) {
        (self.trial_calls, self.fastest) = (0, [Duration::MAX; 2]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a tuner to its end on made-up times. Returns it, with the copies that lost.
    fn settle(width: usize, micros: impl Fn(Layout) -> Option<u64>) -> (Tuner, Vec<Layout>) {
        let stats = SparseStats::estimate(1 << 20, 1 << 20, 1 << 24, None);
        let signature = Signature { dtype: Dtype::F32, width, reduce: Reduce::Sum };
        let (mut tuner, mut losers) = (Tuner::new(signature, &stats), Vec::new());
        while !tuner.untried.is_empty() {
            match micros(tuner.layout()) {
                Some(micros) => losers.extend(tuner.record(Duration::from_micros(micros))),
                None => tuner.give_up(tuner.layout()),
            }
        }
        losers.retain(|&loser| loser.is_copy());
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
    fn a_choice_that_was_made_in_a_busy_moment_is_put_right() {
        let (mut tuner, _) =
            settle(1, |layout| Some(if layout == Layout::Tile { 100 } else { 500 }));
        assert_eq!(tuner.layout(), Layout::Tile);
        for _ in 0..FIRST_REVIEW {
            tuner.record(Duration::from_micros(if tuner.layout() == Layout::Tile {
                100
            } else {
                50
            }));
        }
        assert_eq!((tuner.layout(), tuner.untried.len()), (Layout::Sliced, 0));
    }

    #[test]
    fn a_copy_that_barely_gains_or_cannot_be_had_is_not_used() {
        let (tuner, losers) =
            settle(1, |layout| Some(if layout == Layout::Tile { 100 } else { 98 }));
        assert_eq!((tuner.layout(), losers), (Layout::Tile, vec![Layout::Sliced]));
        let (tuner, losers) = settle(16, |layout| (layout == Layout::Tile).then_some(100));
        assert_eq!((tuner.layout(), losers), (Layout::Tile, vec![]));
    }
}
