//! The axes that an operation's operands share, and along which they are matched by id.

use spmill_planner::job::Operand;

use super::plan_context::PlanContext;
use crate::{
    Result,
    data::{
        ids::{COLUMNS, ROWS},
        meta::ValueMeta,
    },
};

/// Axes of operands whose positions an operation pairs.
///
/// Among those that have ids, one leads: the first whose ids are a graph's, or else the first. The
/// others are put in its order.
pub struct SharedAxis {
    /// Each operand, with its rows or its columns as its view shows them. A vector has only rows.
    pub members: Vec<(Operand, usize)>,
    /// Whether the axis has the ids of all the members, rather than those of the leader. The members
    /// are then sparse, and have no entries for the ids that they lack.
    pub is_union: bool,
}

impl SharedAxis {
    pub fn of<'o>(members: impl IntoIterator<Item = (&'o Operand, usize)>) -> Self {
        let members = members.into_iter().map(|(operand, axis)| (operand.clone(), axis));
        Self { members: members.collect(), is_union: false }
    }
}

/// Returns the axis of a value that the view of an `operand` shows as `axis`.
pub fn own_axis(operand: &Operand, value: &ValueMeta, axis: usize) -> usize {
    if operand.transpose && !value.is_vector() { 1 - axis } else { axis }
}

impl PlanContext<'_, '_> {
    /// Returns the axis that the product of `a` and `b` sums over.
    pub fn inner_axis(&self, a: &Operand, b: &Operand) -> Result<SharedAxis> {
        let (left, right) = (self.meta(a)?, self.meta(b)?);
        let mut members = [(a, if left.is_vector() { ROWS } else { COLUMNS }), (b, ROWS)];
        // Values are moved, rather than a graph's entries.
        if let (ValueMeta::Dense(_), ValueMeta::Sparse(_)) = (left, right) {
            members.reverse();
        }
        Ok(SharedAxis::of(members))
    }

    /// Returns both axes of `operands` that are combined value by value, without those along which
    /// one is broadcast. Beside a matrix a vector is a row, unless its flag in `as_columns` is set.
    pub fn broadcast_axes(
        &self,
        operands: &[Operand],
        as_columns: &[bool],
    ) -> Result<Vec<SharedAxis>> {
        let metas = operands.iter().map(|x| self.meta(x)).collect::<Result<Vec<_>>>()?;
        let has_two_axes = as_columns.contains(&true) || metas.iter().any(|x| !x.is_vector());
        let along = |axis: usize| {
            let members =
                operands.iter().zip(&metas).enumerate().filter_map(|(index, (x, meta))| {
                    let is_row =
                        has_two_axes && meta.is_vector() && as_columns.get(index) != Some(&true);
                    let own = if is_row { 1 - axis } else { axis };
                    (own == ROWS || !meta.is_vector()).then(|| (x, own, meta.lengths()[own]))
                });
            let mut members = Vec::from_iter(members);
            if members.iter().any(|&(.., length)| length > 1) {
                members.retain(|&(.., length)| length != 1);
            }
            SharedAxis::of(members.into_iter().map(|(x, own, _)| (x, own)))
        };
        Ok(vec![along(ROWS), along(COLUMNS)])
    }
}
