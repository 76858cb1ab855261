//! Ids, from a store to Python's objects and from those to a table.

use std::path::PathBuf;

use pyo3::{IntoPyObjectExt, prelude::*, types::PyBytes};
use spmill::foreign::{self, IdList};

use crate::{arrays::OwnedArray, plan::Job, to_exception};

/// Returns the ids along an axis of a job's one input: 64-bit integers if those hold them all, and else
/// a list of bytes with whether they spell integers.
#[pyfunction]
pub fn saved_ids(py: Python<'_>, job: &Job, axis: usize) -> PyResult<Py<PyAny>> {
    let input = job.input()?;
    let list = py.detach(|| foreign::saved_ids(input, axis, &job.0.resources));
    let Some(IdList { ids, integers }) = list.map_err(to_exception)? else { return Ok(py.None()) };
    fn parsed<T: std::str::FromStr>(ids: &[Vec<u8>]) -> Option<Vec<T>> {
        ids.iter().map(|id| str::from_utf8(id).ok()?.parse().ok()).collect()
    }
    if integers && let Some(signed) = parsed::<i64>(&ids) {
        OwnedArray::new(signed, "=i8").into_py_any(py)
    } else if integers && let Some(unsigned) = parsed::<u64>(&ids) {
        OwnedArray::new(unsigned, "=u8").into_py_any(py)
    } else {
        (Vec::from_iter(ids.iter().map(|id| PyBytes::new(py, id))), integers).into_py_any(py)
    }
}

/// Writes ids, which are the digits of `integers` or any text, as a Parquet file with the column `id`.
#[pyfunction]
pub fn write_id_table(
    py: Python<'_>,
    ids: Vec<String>,
    integers: bool,
    path: PathBuf,
) -> PyResult<()> {
    let list = IdList { ids: ids.into_iter().map(String::into_bytes).collect(), integers };
    let resources = spmill::Resources::new().scratch(path.with_file_name(""));
    py.detach(|| foreign::write_id_table(&list, &path, &resources)).map_err(to_exception)
}
