//! Exposes `spmill::padded_index` to Python.

use pyo3::prelude::*;

use crate::{
    arrays::{Array, OwnedArray},
    to_exception,
};

/// Takes the offsets, the columns and the bounds of the bins. Returns the three permutations with
/// the mask, and the sizes of the bins.
#[pyfunction]
pub fn padded_index(
    py: Python<'_>,
    arrays: [Bound<'_, PyAny>; 3],
) -> PyResult<([OwnedArray; 4], [Vec<usize>; 2])> {
    let [offsets, columns, bins] =
        [Array::new(&arrays[0])?, Array::new(&arrays[1])?, Array::new(&arrays[2])?];
    let (offsets, columns, bins) = (offsets.slice()?, columns.slice()?, bins.slice()?);
    let index = py.detach(|| spmill::padded_index(offsets, columns, bins)).map_err(to_exception)?;
    let [nodes, rows, columns] =
        [index.node_perm, index.row_perm, index.col_perm].map(|ids| OwnedArray::new(ids, "=i8"));
    Ok((
        [nodes, rows, columns, OwnedArray::new(index.mask, "|b1")],
        [index.node_size, index.edge_size],
    ))
}
