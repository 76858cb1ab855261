//! The recurrence of `propagate`. Each hop has the bits that it has in a series of a fixed length.

use std::{ops::Range, slice};

use spmill_kernels::Blend;
use spmill_matrix::Real;
use spmill_storage::dense::Dense;

use super::{
    fixed_point::{Panel, Recurrence, advance, with_width},
    operator::{HopRule, Products},
    strips::StripPass,
    workspace::Workspace,
};
use crate::{
    Result,
    compute::{spgemm::with_real, spmm::Scaling},
    data::row_values::RowValues,
};

pub struct Hops<'a> {
    pub x: Dense<'a>,
    pub scaling: Scaling<'a>,
    pub blend: Blend,
    /// For each row, whether it is reset to `x` after each hop.
    pub fixed: Option<RowValues>,
}

impl Hops<'_> {
    /// The number of vectors that a panel takes, if its hops read `x` again or do not.
    pub fn vectors(revisits_x: bool) -> u64 {
        2 + u64::from(revisits_x)
    }
}

struct HopPanel {
    origin: Option<Dense<'static>>,
    values: Dense<'static>,
    next: Dense<'static>,
}

impl Recurrence for Hops<'_> {
    fn hop_rule(&self) -> HopRule<'_> {
        (&self.scaling, self.blend, self.fixed.clone())
    }

    fn begin(
        &self,
        columns: &Range<u64>,
        values: Option<Dense<'static>>,
        space: &Workspace<'_>,
    ) -> Result<Box<dyn Panel>> {
        let hop_0 = || space.load(&self.x, columns);
        let origin =
            (self.blend.teleport != 0.0 || self.fixed.is_some()).then(hop_0).transpose()?;
        let values = values.map_or_else(hop_0, Ok)?;
        Ok(Box::new(HopPanel { origin, next: space.like(&values)?, values }))
    }
}

impl Panel for HopPanel {
    fn values(&self) -> &Dense<'static> {
        &self.values
    }

    fn hop(
        &mut self,
        is_moving: &[bool],
        products: &mut Products<'_>,
        space: &Workspace<'_>,
    ) -> Result<Vec<f64>> {
        products.multiply(&self.values, self.origin.as_ref(), &self.next)?;
        let pass = StripPass {
            reads: slice::from_ref(&self.next),
            updates: slice::from_ref(&self.values),
            totals: is_moving.len(),
            ..StripPass::default()
        };
        let real = space.real;
        space.run(pass, &|strip| {
            with_real!(real, T => with_width!(is_moving.len(), width => {
                let (next, values) = (strip.inputs[0].values::<T>(), strip.outputs[0].values_mut());
                take_hop(next, values, &is_moving[..width], &mut strip.totals[..width]);
            }));
        })
    }
}

/// Replaces the values of the columns that are moving, and adds up their changes.
#[inline(always)]
fn take_hop<T: Real>(next: &[T], values: &mut [T], is_moving: &[bool], changes: &mut [f64]) {
    let width = changes.len();
    for (next, values) in next.chunks_exact(width).zip(values.chunks_exact_mut(width)) {
        for column in 0..width {
            advance(&mut values[column], next[column], is_moving[column], &mut changes[column]);
        }
    }
}
