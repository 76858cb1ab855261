//! What can be learnt of an input without running a job.

use std::path::PathBuf;

use pyo3::prelude::*;
use spmill::foreign;

use crate::{plan::Job, to_exception};

/// Lists the files behind an input's path, which may name a folder or a member of an archive.
#[pyfunction]
pub fn input_files(path: PathBuf) -> PyResult<Vec<PathBuf>> {
    foreign::input_files(&path).map_err(to_exception)
}

/// Returns whether a job's one input is sparse, and whether it is an edge list with no stated size.
#[pyfunction]
pub fn read_header(py: Python<'_>, job: &Job, as_graph: bool) -> PyResult<(bool, bool)> {
    let input = job.input()?;
    let header = py.detach(|| foreign::read_header(input, as_graph)).map_err(to_exception)?;
    Ok((header.is_sparse, header.is_unsized))
}

/// Returns what `spmill info --json` says of a job's one input.
#[pyfunction]
pub fn info(py: Python<'_>, job: &Job) -> PyResult<String> {
    let input = job.input()?.clone();
    let info = py.detach(|| spmill::info(input, &job.0.resources)).map_err(to_exception)?;
    Ok(serde_json::to_string(&info).expect("it is plain data"))
}
