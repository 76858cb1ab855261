//! Ids, masks and ranges to one checked list.

use std::ops::Range;

use spmill_matrix::{Block, Dtype, MAX_AXIS, Number, with_number};
use spmill_planner::job::{Indices, Operand, Stretch};
use spmill_storage::dense::Dense;

use super::Selection;
use crate::{
    Error, ErrorKind, Result,
    data::row_values::{BUFFER, RowWriter},
    driver::{Scope, Task},
};

/// The length of an axis, and what its members are called.
pub type Axis = (u64, &'static str);

/// How many ids `indices` come to. Those that exist already are checked.
pub fn count(scope: &Scope<'_, '_>, indices: &Indices, axis: Axis) -> Result<u64> {
    let mut count = 0u64;
    for stretch in indices.stretches() {
        match stretch {
            Stretch::Range(..) => count += range(stretch, axis)?.count() as u64,
            Stretch::Listed(operand) => {
                match (length(scope, operand, axis)?, scope.peek(operand)) {
                    (_, Some(values)) => scan(scope, operand, values, axis, |_| {
                        count += 1;
                        Ok(())
                    })?,
                    // A mask that is not there yet may choose every one.
                    (length, None) if scope.is_described(operand) => count += length,
                    (_, None) if scope.dense(operand)?.place.dtype == Dtype::Bool => {
                        return Err(Error::job(format!(
                            "the mask `{operand}` sets the size of a result, so it must be an input"
                        )));
                    }
                    (length, None) => count += length,
                }
            }
        }
    }
    match count {
        ..=MAX_AXIS => Ok(count),
        _ => Err(Error::job(format!(
            "{count} {}s are chosen, which is past the limit of {MAX_AXIS}",
            axis.1
        ))),
    }
}

/// The length of the first mask among `indices`.
pub fn mask_length(scope: &Scope<'_, '_>, indices: &Indices) -> Option<u64> {
    indices.stretches().iter().find_map(|stretch| {
        let Stretch::Listed(operand) = stretch else { return None };
        scope.dense(operand).ok().filter(|x| x.place.dtype == Dtype::Bool).map(|x| x.shape.count())
    })
}

impl Selection {
    pub fn new(task: &mut Task<'_, '_>, indices: &Indices, axis: Axis) -> Result<Self> {
        let (mut ids, mut last, mut rises) = (RowWriter::new(Dtype::U32, task.io())?, None, true);
        let mut push = |id: u32| {
            rises &= last.replace(id) < Some(id);
            Ok(ids.push(id)?)
        };
        for stretch in indices.stretches() {
            match stretch {
                Stretch::Range(..) => range(stretch, axis)?.try_for_each(&mut push)?,
                Stretch::Listed(operand) => {
                    let values = task.dense(operand)?;
                    scan(&task.scope(), operand, &values, axis, &mut push)?;
                }
            }
        }
        Ok(Self { ids: ids.finish()?, rises })
    }
}

fn range(stretch: &Stretch, (axis, member): Axis) -> Result<Range<u32>> {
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

/// The values in a list, which is a vector, one column or one row.
fn length(scope: &Scope<'_, '_>, operand: &Operand, (axis, member): Axis) -> Result<u64> {
    let (x, name) = (scope.dense(operand)?, scope.name(operand));
    let (shape, length) = (&x.shape, x.shape.count());
    if length > shape.rows().max(shape.columns()) {
        Err(Error::job(format!(
            "{name} is {shape}, but ids or a mask are one column; choose it with `columns`"
        )))
    } else if x.place.dtype == Dtype::Bool && length != axis {
        Err(Error::job(format!(
            "the mask {name} has {length} values, but there are {axis} {member}s"
        )))
    } else {
        Ok(length)
    }
}

/// Visits each id of a list, or of a mask's true values.
fn scan(
    scope: &Scope<'_, '_>,
    operand: &Operand,
    values: &Dense<'_>,
    (axis, member): Axis,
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
                scope.name(operand)
            ),
        )),
    })
}

/// Visits some values of one column, or of one row, with their places.
pub fn each_number(
    values: &Dense<'_>,
    places: Range<u64>,
    mut visit: impl FnMut(u64, f64) -> Result<()>,
) -> Result<()> {
    let (dtype, down, step) = (values.dtype(), values.shape().columns() == 1, BUFFER as u64 / 8);
    let mut buffer = vec![0u64; step.min(places.end - places.start) as usize];
    for places in crate::ranges(places, step) {
        let len = (places.end - places.start) as usize;
        let (corner, shape) =
            if down { ([places.start, 0], [len, 1]) } else { ([0, places.start], [1, len]) };
        let mut block = Block::packed(bytemuck::cast_slice_mut(&mut buffer), dtype, shape);
        values.read(corner, &mut block)?;
        with_number!(dtype, T => {
            places.zip(block.values_mut::<T>()).try_for_each(|(place, value)| visit(place, value.widen()))
        })?;
    }
    Ok(())
}
