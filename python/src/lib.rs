//! `spmill._native`: jobs, the arrays that they borrow, and the program. The package around it
//! turns Python's objects into those. `_native.pyi` is this module as Python sees it.

mod arrays;
mod dlpack;
mod events;
mod gpu;
mod ids;
mod import;
mod inputs;
mod padded;
mod plan;
mod prepared;
mod run;

use pyo3::{
    exceptions::{PyFileExistsError, PyMemoryError, PyOSError, PyValueError},
    prelude::*,
    types::PyTuple,
};
use spmill::{
    ErrorKind,
    foreign::{self, FrontEnd},
};

/// Converts an error to the Python exception of its kind, with the error's facts as attributes.
fn to_exception(error: spmill::Error) -> PyErr {
    let message = foreign::message(&error, FrontEnd::Python);
    let number = error.io_error().and_then(|cause| cause.raw_os_error());
    let exception = match (error.kind(), number) {
        (ErrorKind::Job | ErrorKind::Data, _) => PyValueError::new_err(message),
        (ErrorKind::Memory, _) => PyMemoryError::new_err(message),
        (ErrorKind::Exists, _) => PyFileExistsError::new_err(message),
        (_, Some(number)) => PyOSError::new_err((number, message)),
        (_, None) => PyOSError::new_err(message),
    };
    Python::attach(|py| set_facts(exception.value(py), &error)).err().unwrap_or(exception)
}

/// Sets an attribute for each fact that an error can have, which is `None` if this one lacks it.
fn set_facts(exception: &Bound<'_, PyAny>, error: &spmill::Error) -> PyResult<()> {
    let shapes = error.shapes().map(|[one, other]| {
        PyResult::Ok((PyTuple::new(exception.py(), one)?, PyTuple::new(exception.py(), other)?))
    });
    exception.setattr("shapes", shapes.transpose()?)?;
    exception.setattr("path", error.path())?;
    exception.setattr("needed_bytes", error.needed().map(|bytes| bytes.0))?;
    exception.setattr("budget_bytes", error.budget().map(|bytes| bytes.0))
}

#[pymodule(name = "_native")]
mod native {
    use std::{ffi::OsString, path::PathBuf};

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{Csr, OwnedArray},
        dlpack::read_dlpack,
        gpu::{GpuBuffer, GpuMatrix, Mark, Queue, gpu_at},
        ids::{saved_ids, write_id_table},
        import::import_in_memory,
        inputs::{info, input_files, read_header},
        padded::padded_index,
        plan::Job,
        prepared::Prepared,
        run::{Report, describe, run},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Returns a temporary folder as it is, unless it is in memory and the system has one on disk.
    #[pyfunction]
    fn prefer_disk(folder: PathBuf) -> PathBuf {
        spmill::foreign::prefer_disk(folder)
    }

    /// Finishes any one-time initialisation, so that a forked child never waits for it.
    #[pyfunction]
    fn before_fork() {
        spmill::foreign::initialise_globals();
    }

    /// Frees what jobs have left on GPUs for later ones: contexts, kernels, streams and pinned memory.
    #[pyfunction]
    fn release_gpus(py: Python<'_>) {
        py.detach(spmill::release_gpus);
    }

    /// Runs the program, and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        spmill::foreign::count_interpreter();
        py.detach(|| spmill_cli::main(arguments))
    }
}
