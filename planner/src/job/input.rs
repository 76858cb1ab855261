//! A file that steps read, and the keys that say how.

use std::path::PathBuf;

use serde::Serialize;
use spmill_matrix::{Dtype, Duplicates, Reading};

use super::parse::{Fault, Table};

/// A file, and how it is read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Input {
    /// Where it is.
    pub path: PathBuf,
    #[doc(hidden)]
    #[serde(flatten)]
    pub reading: Reading,
    /// The axes of a raw array.
    pub shape: Option<Vec<u64>>,
    /// The type of a raw array.
    pub dtype: Option<Dtype>,
}

impl Input {
    /// The file at `path`, as it stands.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Makes each listed pair one entry in each direction.
    #[must_use]
    pub fn undirected(mut self, undirected: bool) -> Self {
        self.reading.undirected = undirected;
        self
    }

    /// Makes rows and columns change places. An edge `source target` is otherwise `A[target, source]`.
    #[must_use]
    pub fn transpose(mut self, transpose: bool) -> Self {
        self.reading.transpose = transpose;
        self
    }

    /// Drops the weights, before repeats are compared.
    #[must_use]
    pub fn unweighted(mut self, unweighted: bool) -> Self {
        self.reading.unweighted = unweighted;
        self
    }

    /// Sets the size of a graph. It is otherwise the features' row count, or the largest id plus one.
    #[must_use]
    pub fn nodes(mut self, nodes: u64) -> Self {
        self.reading.nodes = Some(nodes);
        self
    }

    /// Says what becomes of entries that are listed more than once.
    #[must_use]
    pub fn duplicates(mut self, duplicates: Duplicates) -> Self {
        self.reading.duplicates = Some(duplicates);
        self
    }

    /// Reads the file as nothing but values, in C order.
    #[must_use]
    pub fn raw(self, shape: &[u64], dtype: Dtype) -> Self {
        Self { shape: Some(shape.into()), dtype: Some(dtype), ..self }
    }
}

impl<P: Into<PathBuf>> From<P> for Input {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

/// Reads an input's table in a plan.
pub(super) fn parse(table: &mut Table<'_>) -> Result<Input, Fault> {
    Ok(Input {
        path: table.folder.join(table.need::<PathBuf>("path")?),
        reading: Reading {
            undirected: table.get("undirected")?.unwrap_or(false),
            transpose: table.get("transpose")?.unwrap_or(false),
            nodes: table.get("nodes")?,
            unweighted: table.get("unweighted")?.unwrap_or(false),
            duplicates: table.get("duplicates")?,
        },
        shape: table.get("shape")?,
        dtype: table.get("dtype")?,
    })
}
