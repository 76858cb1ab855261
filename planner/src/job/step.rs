//! A step: an operation, with its name and its output.

use std::path::PathBuf;

use serde::Serialize;

use spmill_matrix::{Dtype, named};

use super::{Chunks, Op, is_default};
use crate::setters::setters;

/// An operation, its name, and where its result goes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// What later steps call the result.
    pub name: String,
    /// The operation.
    #[serde(flatten)]
    pub op: Op,
    /// The file to write or, for [`Propagate`](super::Propagate), the folder of `hop_k.npy` files.
    pub output: Option<PathBuf>,
    /// The type of the result. The default is that of the dense operand.
    pub dtype: Option<Dtype>,
    /// How the output is written, where its name does not say.
    pub format: Option<Format>,
    /// Whether a table that it writes has the ids of a store, as it has those of features.
    pub with_ids: Option<bool>,
    /// Counts that replace the job's.
    #[serde(skip_serializing_if = "is_default")]
    pub chunks: Chunks,
}

impl Step {
    /// A step whose result goes only to later steps, or to memory.
    pub fn new(name: impl Into<String>, op: impl Into<Op>) -> Self {
        Self {
            name: name.into(),
            op: op.into(),
            output: None,
            dtype: None,
            format: None,
            with_ids: None,
            chunks: Chunks::new(),
        }
    }

    setters! {
        /// Writes the result.
        output: impl Into<PathBuf>,
        /// Sets the type of the result.
        dtype: Dtype,
        /// Sets how the output is written.
        format: Format,
        /// Has a CSV file of edges, or a table that is computed from a store, carry the ids.
        with_ids: bool,
    }

    /// Sets the step's own chunk counts.
    #[must_use]
    pub fn chunks(self, chunks: Chunks) -> Self {
        Self { chunks, ..self }
    }
}

named! {
    /// A way of writing a result that no file name stands for.
    Format as "format" {
        /// The values of a dense matrix, in C order, with no header.
        Raw = "raw",
    }
}
