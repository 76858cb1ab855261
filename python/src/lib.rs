//! `spmill._native`: jobs, the arrays that they borrow, and the program. The package around it
//! turns Python's objects into those. `_native.pyi` is this module as Python sees it.

mod arrays;
mod padded;
mod plan;
mod run;
mod watch;

use pyo3::{
    exceptions::{PyFileExistsError, PyMemoryError, PyOSError, PyValueError},
    prelude::*,
};
use spmill::ErrorKind;

/// Python's exception for an error, with the program's own message.
fn raised(error: spmill::Error) -> PyErr {
    let (message, number) =
        (error.to_string(), error.io_error().and_then(|cause| cause.raw_os_error()));
    match (error.kind(), number) {
        (ErrorKind::Job | ErrorKind::Data, _) => PyValueError::new_err(message),
        (ErrorKind::Memory, _) => PyMemoryError::new_err(message),
        (ErrorKind::Exists, _) => PyFileExistsError::new_err(message),
        (_, Some(number)) => PyOSError::new_err((number, message)),
        (_, None) => PyOSError::new_err(message),
    }
}

#[pymodule(name = "_native")]
mod native {
    use std::{ffi::OsString, path::PathBuf};

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{Csr, Vector},
        padded::padded_index,
        plan::{Job, info, sketch},
        run::{Report, run},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Returns a temporary folder as it is, unless it is in memory and the system has one on disk.
    #[pyfunction]
    fn prefer_disk(folder: PathBuf) -> PathBuf {
        spmill::foreign::prefer_disk(folder)
    }

    /// Runs the program, and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        spmill::foreign::count_interpreter();
        py.detach(|| spmill_cli::main(arguments))
    }
}
