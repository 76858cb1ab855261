//! Which formats a result can be written in, and where.

use std::path::Path;

use spmill_matrix::{Dtype, Shape};
use spmill_planner::job::Step;
pub use spmill_storage::input::extension;
use spmill_storage::{DenseFormat, EXPORTED};

use super::bound::{BoundStep, Destination};
use crate::{Error, Result};

/// The format in which a step writes a dense result to `path`.
pub fn dense_format(step: &Step, path: &Path) -> Result<DenseFormat> {
    match step.format {
        Some(_) => Ok(DenseFormat::Raw),
        None => DenseFormat::of(path).map_err(|problem| refuse(path, problem)),
    }
}

fn refuse(path: &Path, problem: &str) -> Error {
    Error::job(format!("{}: {problem}", path.display())).with_path(path)
}

/// Returns whether a destination takes only a dense matrix.
pub fn is_dense_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_ok() && check_sparse(step, to).is_err()
        }
        Destination::Memory(_) | Destination::Allocated(_) => true,
        Destination::Csr { .. } | Destination::Scratch | Destination::Chain(_) => false,
    }
}

/// Returns whether a destination takes only a sparse matrix.
pub fn is_sparse_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_err() && check_sparse(step, to).is_ok()
        }
        _ => matches!(to, Destination::Csr { .. }),
    }
}

/// Whether a step may write a table, which would carry ids.
pub fn writes_table(bound: &BoundStep<'_>) -> bool {
    bound.files().any(|path| dense_format(bound.step, path).is_ok_and(DenseFormat::is_table))
}

/// Returns whether a sparse result's ids are written in the file that it goes to.
pub fn holds_sparse_ids(bound: &BoundStep<'_>, to: &Destination<'_>) -> bool {
    let Destination::File(path) = to else { return false };
    match &*extension(path) {
        "spm" | "parquet" => true,
        "csv" => bound.is_ranked || bound.step.with_ids == Some(true),
        _ => false,
    }
}

/// Returns whether a sparse matrix that goes to a destination is kept as a store.
pub fn is_store(to: &Destination<'_>) -> bool {
    !matches!(to, Destination::File(path) if extension(path) != "spm")
}

/// Fails unless a dense result of this shape and type can be written to `path`.
pub fn check_dense(step: &Step, path: &Path, shape: &Shape, dtype: Dtype) -> Result<()> {
    dense_format(step, path)?.check(shape, dtype).map_err(|problem| refuse(path, problem))
}

/// Fails unless a sparse result can go to a destination.
pub fn check_sparse(step: &Step, to: &Destination<'_>) -> Result<()> {
    match to {
        Destination::Csr { arrays, .. }
            if step.dtype.is_some_and(|asked| asked != arrays.dtype()) =>
        {
            Err(Error::job(format!("its `dtype` is not that of its matrix, {}", arrays.dtype())))
        }
        Destination::Csr { .. } | Destination::Scratch | Destination::Chain(_) => Ok(()),
        Destination::Memory(_) | Destination::Allocated(_) => {
            Err(Error::job("the result is sparse; give it a matrix, with `sparse_into`"))
        }
        Destination::File(path) if step.format.is_some() => {
            Err(refuse(path, "this result is sparse, and only a dense one is written raw"))
        }
        Destination::File(path) if is_store(to) || EXPORTED.contains(&&*extension(path)) => Ok(()),
        _ => Err(Error::job(
            "a sparse matrix is written as .spm, .npz, .mtx, .smtx, .csv or .parquet; name the output so",
        )),
    }
}
