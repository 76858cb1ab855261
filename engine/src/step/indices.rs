//! Checks and reads the rows or columns that a step chooses by lists, masks and ranges.

use std::ops::Range;

use spmill_matrix::{Dtype, MAX_AXIS};
use spmill_planner::job::{Indices, Operand, Stretch};
use spmill_storage::dense::Dense;

use super::{
    context::StepContext,
    plan_context::{PlanContext, PlanMode},
};
use crate::{
    Error, ErrorKind, Result,
    compute::select::{IndexList, each_number},
    data::row_values::RowWriter,
};

/// The length of an axis, and what its members are called.
pub type IndexedAxis = (u64, &'static str);

impl PlanContext<'_, '_> {
    /// Counts the members that `indices` choose, and checks the lists that exist already.
    pub fn count(&self, indices: &Indices, axis: IndexedAxis) -> Result<u64> {
        let mut count = 0;
        for stretch in indices.stretches() {
            count += match stretch {
                Stretch::Range(..) => range(stretch, axis)?.len() as u64,
                Stretch::Listed(operand) => self.count_listed(operand, axis)?,
            };
        }
        if count > MAX_AXIS {
            let member = axis.1;
            return Err(Error::job(format!(
                "{count} {member}s are chosen, which is past the limit of {MAX_AXIS}"
            )));
        }
        Ok(count)
    }

    fn count_listed(&self, operand: &Operand, axis: IndexedAxis) -> Result<u64> {
        let shape = self.dense(operand)?.shape;
        if shape.columns() == 0 && self.mode != PlanMode::Execute {
            // A table that has no values chooses by its ids, which become positions as the step starts.
            return Ok(shape.rows());
        }
        let length = length(self, operand, axis)?;
        if let Some(values) = self.peek(operand) {
            let mut count = 0;
            scan(self, operand, values, axis, |_| {
                count += 1;
                Ok(())
            })?;
            return Ok(count);
        }
        // A forecast assumes that a mask whose file does not exist yet chooses every member.
        if !self.is_described(operand) && self.dense(operand)?.place.dtype == Dtype::Bool {
            return Err(Error::job(format!(
                "the mask `{operand}` sets the size of a result, so it must be an input"
            )));
        }
        Ok(length)
    }

    /// Returns the length of the first mask among `indices`.
    pub fn mask_length(&self, indices: &Indices) -> Option<u64> {
        indices.stretches().iter().find_map(|stretch| {
            let Stretch::Listed(operand) = stretch else { return None };
            let list = self.dense(operand).ok()?;
            (list.place.dtype == Dtype::Bool).then(|| list.shape.count())
        })
    }
}

impl StepContext<'_, '_> {
    /// Writes out the members that `indices` choose, as one checked list.
    pub fn index_list(&mut self, indices: &Indices, axis: IndexedAxis) -> Result<IndexList> {
        let (mut ids, mut last, mut rises) = (RowWriter::new(Dtype::U32, self.io())?, None, true);
        let mut push = |id: u32| {
            rises &= last.replace(id) < Some(id);
            Ok(ids.push(id)?)
        };
        for stretch in indices.stretches() {
            match stretch {
                Stretch::Range(..) => range(stretch, axis)?.try_for_each(&mut push)?,
                Stretch::Listed(operand) => {
                    let values = self.dense(operand)?;
                    scan(&self.planning(), operand, &values, axis, &mut push)?;
                }
            }
        }
        Ok(IndexList::new(ids.finish()?, rises))
    }
}

fn range(stretch: &Stretch, (axis, member): IndexedAxis) -> Result<Range<u32>> {
    match *stretch {
        Stretch::Range(start, stop)
            if start <= stop.unwrap_or(axis) && stop.unwrap_or(axis) <= axis =>
        {
            Ok(start as u32..stop.unwrap_or(axis) as u32)
        }
        _ => Err(Error::job(format!(
            "the range {stretch} does not lie within the {axis} {member}s; ranges count from 0, and leave out their end"
        ))),
    }
}

/// Returns the length of a list or a mask, which must be a vector, one column or one row.
fn length(
    context: &PlanContext<'_, '_>,
    operand: &Operand,
    (axis, member): IndexedAxis,
) -> Result<u64> {
    let (x, name) = (context.dense(operand)?, context.name(operand));
    let (shape, length) = (&x.shape, x.shape.count());
    if length > shape.rows().max(shape.columns()) {
        Err(Error::job(format!(
            "{name} is {shape}, but ids or a mask are one column; choose it with `columns`"
        )))
    } else if x.place.dtype == Dtype::Bool && length != axis && !context.awaits_matching(operand) {
        Err(Error::job(format!(
            "the mask {name} has {length} values, but there are {axis} {member}s"
        )))
    } else {
        Ok(length)
    }
}

/// Visits each id of a list, or of a mask's true values.
fn scan(
    context: &PlanContext<'_, '_>,
    operand: &Operand,
    values: &Dense<'_>,
    (axis, member): IndexedAxis,
    mut visit: impl FnMut(u32) -> Result<()>,
) -> Result<()> {
    let is_mask = values.dtype() == Dtype::Bool;
    each_number(values, 0..values.shape().count(), |place, value| match value {
        0.0 if is_mask => Ok(()),
        _ if is_mask => visit(place as u32),
        id if id == f64::from(id as u32) && id < axis as f64 => visit(id as u32),
        id => Err(Error::new(
            ErrorKind::Data,
            format!(
                "{}: value {place} is {id}, which is none of the {axis} {member}s; ids are whole numbers that count from 0",
                context.name(operand)
            ),
        )),
    })
}
