//! The epilogue of SpMM, which turns each row's total into its result. Each step is a separate
//! loop, and rounds.

use std::ops::Range;

use spmill_matrix::{Block, Number, Real, Reduce, footprint};

use super::Rows;
use crate::{
    Arithmetic, Blend,
    cpu::{convert::scale_rows, element::DenseElement, values},
};

/// The steps that are applied to each row after its reduction, in order. An empty slice skips a
/// step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Factors<'a> {
    /// The operand's own rows, to be added as unit loops.
    pub own: Option<Block<&'a [u8]>>,
    /// The row of `own` for each row of the result. It is empty if the rows correspond one to one.
    pub own_at: &'a [u32],
    /// Non-zero for each row that has a loop already, and so gets none added.
    pub has_loop: &'a [u8],
    /// The scale of each row of the result.
    pub scales: &'a [u8],
    /// The rows of hop 0, in the type of the computation.
    pub origin: Option<Block<&'a [u8]>>,
    /// The teleport to `origin`, and the clamp.
    pub blend: Blend,
    /// Non-zero for each row that is reset to its origin.
    pub fixed: &'a [u8],
    /// A further scale for each row of the next hop's operand.
    pub next_scales: &'a [u8],
}

impl Factors<'_> {
    /// Whether no step changes the result.
    pub(super) fn are_none(&self) -> bool {
        self.own.is_none()
            && self.scales.is_empty()
            && self.origin.is_none()
            && self.blend.clamp.is_none()
    }

    /// Turns the totals of `rows` into results.
    #[inline(always)]
    pub(super) fn apply<X: DenseElement>(
        &self,
        &Arithmetic { width, arg, reduce, .. }: &Arithmetic,
        Rows { offsets, seam, .. }: &Rows<'_>,
        rows: Range<usize>,
        batch: &mut [X::Real],
    ) {
        let sum_len = footprint::sum_len(width, arg);
        let is_set = |flags: &[u8], row: usize| flags.get(row).is_some_and(|&flag| flag != 0);

        if let Some(own) = self.own {
            let (stride, own) = (own.stride(), own.values::<X>());
            for (row, total) in rows.clone().zip(batch.chunks_exact_mut(sum_len)) {
                if !is_set(self.has_loop, row) {
                    let at = self.own_at.get(row).map_or(row, |&at| at as usize);
                    let pairs = total.iter_mut().zip(&own[at * stride..][..width]);
                    pairs.for_each(|(total, own)| *total = *total + own.real());
                }
            }
        }
        if let Some(scales) = values(self.scales).get(rows.clone()) {
            scale_rows(batch, width, sum_len, scales);
        }
        if reduce != Reduce::Sum {
            for (row, sum) in rows.clone().zip(batch.chunks_exact_mut(sum_len)) {
                let before = if row == 0 { seam.resumed } else { 0 };
                let degree = before + u64::from(offsets[row + 1] - offsets[row]);
                let (total, count) = (sum[..width].iter_mut(), <X::Real>::from_count(degree));
                match reduce {
                    _ if degree == 0 => total.for_each(|value| *value = Real::ZERO),
                    Reduce::Mean => total.for_each(|value| *value = *value / count),
                    Reduce::Min => total.for_each(|value| *value = -*value),
                    _ => {}
                }
            }
        }

        // Only sums are blended, so from here on the batch holds values and no positions.
        let Blend { teleport, clamp } = self.blend;
        let origin = self
            .origin
            .map_or(&[][..], |origin| origin.slice(rows.clone(), 0..width).values::<X::Real>());
        if teleport != 0.0 {
            let [stays, returns] = [1.0 - teleport, teleport].map(<X::Real>::round_from);
            batch
                .iter_mut()
                .zip(origin)
                .for_each(|(value, &x)| *value = stays * *value + returns * x);
        }
        if let Some([low, high]) = clamp.map(|bounds| bounds.map(<X::Real>::round_from)) {
            let cut = |value| {
                if value < low {
                    low
                } else if value > high {
                    high
                } else {
                    value
                }
            };
            batch.iter_mut().for_each(|value| *value = cut(*value));
        }
        if !self.fixed.is_empty() {
            let pairs = batch.chunks_exact_mut(width).zip(origin.chunks_exact(width));
            for (_, (result, x)) in rows.zip(pairs).filter(|&(row, _)| is_set(self.fixed, row)) {
                result.copy_from_slice(x);
            }
        }
    }
}
