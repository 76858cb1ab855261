//! The crate's public entry points.

pub mod borrowed;
pub mod calibrate;
pub mod devices;
pub mod foreign;
pub mod gpu_arrays;
mod id_lists;
pub mod inspect;
mod memory_import;
pub mod owned;
pub mod padded;
pub mod plan;
pub mod prepared;
pub mod run;
#[cfg(feature = "tokio")]
pub mod running;
mod standalone;

use crate::{Error, ErrorKind};

/// Makes the error for arrays of the caller's that are not what they should be.
fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::Data, problem)
}
