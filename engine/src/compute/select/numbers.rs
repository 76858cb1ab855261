//! Reads a vector of ids or labels, whatever its type.

use std::ops::Range;

use spmill_matrix::{Block, Number, with_number};
use spmill_storage::dense::Dense;

use crate::{Result, data::row_values::BUFFER};

/// Visits some values of a matrix of one column, or of one row, with their positions.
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
