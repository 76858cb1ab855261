//! Inputs that are not there yet, as a plan describes them for a forecast.

use std::path::PathBuf;

use spmill_matrix::{MAX_AXIS, Reading, Shape, SparseStats};
use spmill_planner::{
    job::{Input, Operand},
    schedule::step_cost,
};
use spmill_storage::{
    input::{Location, extension},
    io::tree,
};

use super::{
    input,
    meta::{DenseMeta, SparseMeta, ValueMeta},
};
use crate::{Error, Result};

/// No disk holds more entries than this.
const MOST_ENTRIES: u64 = 1 << 48;

/// Returns what the plan says about an input whose file is missing, or `None` if the file exists.
pub fn meta(input: &Input) -> Result<Option<ValueMeta>> {
    let absence = |path: PathBuf| Some((tree::absence(&Location::of(&path).path)?, path));
    let Some((missing, path)) = input::paths(input).into_iter().find_map(absence) else {
        return Ok(None);
    };
    let refuse = |problem: &str| Error::job(format!("{}: {problem}", input.path.display()));
    let shape = input.shape.as_deref().map(Shape::new).transpose().map_err(|why| refuse(&why))?;
    let meta = match (input.nnz, shape, input.dtype) {
        (Some(nnz), shape, _) => sparse(input, nnz, shape).map(ValueMeta::Sparse),
        (None, Some(shape), Some(dtype)) => ValueMeta::Dense(DenseMeta::in_scratch(shape, dtype))
            .through(&Operand::new("").transpose(input.reading.transpose)),
        _ => {
            let error = Error::from(spmill_storage::Error::io("open", &path)(missing));
            return Err(error.advising("to do without it, give its `nnz`, or `shape` and `dtype`"));
        }
    };
    meta.map(Some).map_err(refuse)
}

fn sparse(input: &Input, nnz: u64, shape: Option<Shape>) -> Result<SparseMeta, &'static str> {
    let reading = input.reading;
    let size = match shape.as_ref().map(Shape::axes) {
        Some(&[rows, columns]) => Some([rows, columns]),
        Some(_) => return Err("the `shape` of a sparse matrix is its rows and columns"),
        None => reading.nodes.map(|nodes| [nodes; 2]),
    };
    let [rows, columns] = size.unwrap_or([step_cost::likely_nodes(nnz); 2]);
    if nnz > MOST_ENTRIES || rows > MAX_AXIS {
        return Err("this is too large to be real; check its `nnz` and `nodes`");
    }
    let weights = input.dtype.filter(|_| !reading.unweighted).map(|dtype| dtype.real());
    let stats = SparseStats::estimate(rows, columns, nnz << u8::from(reading.undirected), weights);
    let is_ready = extension(&input.path) == "spm"
        && input.more_paths.is_empty()
        && reading == Reading::default();
    Ok(SparseMeta {
        shape_known: size.is_some(),
        listed: (!is_ready).then(|| step_cost::likely_edge_list_bytes(nnz)),
        ..SparseMeta::estimated(stats)
    })
}
