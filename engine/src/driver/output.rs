//! The formats of a step's results.

use std::{collections::BTreeMap, path::Path};

use spmill_matrix::{Dtype, Shape};
use spmill_planner::job::{Op, Step};
pub use spmill_storage::input::extension;
use spmill_storage::{DenseFormat, EXPORTED};

use super::{
    value::{Facts, Value},
    wiring::{Destination, Key, Wired},
};
use crate::{Error, Result};

/// The format in which a step writes a dense result to `path`.
pub fn dense_format(step: &Step, path: &Path) -> Result<DenseFormat> {
    match step.format {
        Some(_) => Ok(DenseFormat::Raw),
        None => DenseFormat::of(path).map_err(|problem| refuse(path, problem)),
    }
}

fn refuse(path: &Path, problem: &str) -> Error {
    Error::job(format!("{}: {problem}", path.display()))
}

/// Whether only a dense matrix can go there.
pub fn is_dense_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_ok() && check_sparse(step, to).is_err()
        }
        Destination::Memory(_) | Destination::Allocated(_) => true,
        Destination::Arrays { .. } | Destination::Scratch => false,
    }
}

/// Whether only a sparse matrix can go there.
pub fn is_sparse_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_err() && check_sparse(step, to).is_ok()
        }
        _ => matches!(to, Destination::Arrays { .. }),
    }
}

/// Whether a step may write a table, which would carry ids.
pub fn writes_table(wired: &Wired<'_>) -> bool {
    wired.files().any(|path| dense_format(wired.step, path).is_ok_and(DenseFormat::is_table))
}

/// Whether a sparse matrix that goes there is kept as a store.
pub fn is_store(to: &Destination<'_>) -> bool {
    !matches!(to, Destination::File(path) if extension(path) != "spm")
}

/// Fails unless a dense result of this shape and type can be written to `path`.
pub fn check_dense(step: &Step, path: &Path, shape: &Shape, dtype: Dtype) -> Result<()> {
    dense_format(step, path)?.check(shape, dtype).map_err(|problem| refuse(path, problem))
}

/// Fails unless a sparse result can go there.
pub fn check_sparse(step: &Step, to: &Destination<'_>) -> Result<()> {
    match to {
        Destination::Arrays { arrays, .. }
            if step.dtype.is_some_and(|asked| asked != arrays.dtype()) =>
        {
            Err(Error::job(format!("its `dtype` is not that of its matrix, {}", arrays.dtype())))
        }
        Destination::Arrays { .. } | Destination::Scratch => Ok(()),
        Destination::Memory(_) | Destination::Allocated(_) => {
            Err(Error::job("the result is sparse; give it a matrix, with `sparse_into`"))
        }
        Destination::File(path) if step.format.is_some() => {
            Err(refuse(path, "this result is sparse, and only a dense one is written raw"))
        }
        Destination::File(path) if is_store(to) || EXPORTED.contains(&&*extension(path)) => Ok(()),
        _ => Err(Error::job(
            "a sparse matrix is written as .spm, .npz, .mtx, .smtx or .csv; name the output so",
        )),
    }
}

/// The extension of the files that a step writes to a folder, unless it takes bf16 from its input.
pub fn hop_extension(step: &Step) -> &'static str {
    match (step.format, step.dtype) {
        (Some(_), _) => "bin",
        (_, Some(Dtype::Bf16)) => "safetensors",
        _ => "npy",
    }
}

/// Whether a folder is named as a file would be. An ending such as `.v2` or `.5` is no format's.
pub fn looks_like_file(folder: &Path) -> bool {
    let ending = extension(folder);
    let is_word = ending.starts_with(|first: char| first.is_ascii_alphabetic())
        && ending.chars().all(|letter| letter.is_ascii_alphanumeric());
    let is_version = ending.strip_prefix('v').is_some_and(|rest| rest.parse::<u32>().is_ok());
    is_word && !is_version && !folder.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Renames the hops of features that are a bf16 input, since `.npy` could not hold them.
pub fn follow_bf16(wired: &mut Wired<'_>, inputs: &BTreeMap<Key, Value<'_>>) {
    if let Step { op: Op::Propagate(op), dtype: None, format: None, .. } = wired.step
        && let Some(Facts::Dense(x)) = inputs.get(wired.key(&op.x)).map(Value::facts)
        && x.nominal == Dtype::Bf16
    {
        for to in wired.results.values_mut() {
            if let Destination::File(path) = to {
                path.set_extension("safetensors");
            }
        }
    }
}
