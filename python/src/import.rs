//! The import of a matrix that is in memory, without a disk.

use pyo3::{exceptions::PyValueError, prelude::*};
use spmill::{
    Dtype, Run,
    foreign::{self, Foreign, FrontEnd, Given, Imported},
};

use crate::{
    arrays::{Array, Csr, OwnedArray},
    events::EventRelay,
    plan::Job,
    to_exception,
};

/// A matrix's shape, offsets, columns and any weights, and whether it was edges with no size.
type Parts = ([u64; 2], OwnedArray, OwnedArray, Option<(OwnedArray, String)>, bool);

/// Imports a matrix or an array as the job's one input says. Returns `None` if that takes files.
/// The weights come as words, with the name of their type.
#[pyfunction]
pub fn import_in_memory(
    job: &Job,
    source: &Bound<'_, PyAny>,
    dtype: Option<&str>,
    listener: Py<PyAny>,
) -> PyResult<Option<Parts>> {
    let (py, input, relay) = (source.py(), job.input()?, &EventRelay::new(listener));
    let dtype: Option<Dtype> = dtype.map(str::parse).transpose().map_err(PyValueError::new_err)?;
    let (array, axes);
    let given = match source.cast::<Csr>() {
        Ok(matrix) => Given::Matrix(matrix.get().view()),
        Err(_) => {
            array = Array::new(source)?;
            axes = array.axes();
            let Some(bytes) = array.packed_bytes() else { return Ok(None) };
            Given::Array(bytes, &axes, array.dtype)
        }
    };
    let run = relay.listen_to(Run::new(job.0.clone()).front_end(FrontEnd::Python));
    let outcome = py.detach(move || foreign::import_in_memory(&run, given, input, dtype));
    relay.finish(py)?;
    Ok(outcome.map_err(to_exception)?.map(parts))
}

fn parts(Imported { shape, offsets, columns, weights, is_unsized }: Imported) -> Parts {
    let weights = weights.map(|(dtype, words)| (OwnedArray::new(words, "=u8"), dtype.to_string()));
    (shape, OwnedArray::new(offsets, "=i8"), OwnedArray::new(columns, "=u4"), weights, is_unsized)
}
