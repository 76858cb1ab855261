//! The keys that say how a file is read.

use std::{fmt, ops::Not};

use serde::{Deserialize, Serialize};

use crate::{Duplicates, named};

named! {
    /// How a table or an array is interpreted, where its use does not settle that.
    Kind as "kind" {
        /// Pairs of a source and a target.
        Edges = "edges",
        /// A sparse matrix. The file is read as edges if it can be, and otherwise as a dense matrix
        /// whose zeros are dropped.
        Sparse = "sparse",
        /// Rows of values.
        Dense = "dense",
    }
}

named! {
    /// What becomes of an edge whose id is not in its node table.
    UnknownIds as "rule for unknown ids" {
        /// The edge is an error.
        Error = "error",
        /// The edge is left out.
        Drop = "drop",
    }
}

/// What an operation expects of an operand. It decides how a table or an array of pairs is
/// interpreted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A graph, if the file can be read as one.
    #[default]
    Graph,
    /// Dense values.
    Values,
    /// Ids, or a mask.
    Indices,
}

/// How a file becomes a matrix. Its entries are transposed, then offset, then mirrored. `shape` or
/// `nodes` is the size of the final matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Reading {
    /// Each listed pair becomes one entry in each direction.
    #[serde(skip_serializing_if = "Not::not")]
    pub undirected: bool,
    /// Rows and columns change places.
    #[serde(skip_serializing_if = "Not::not")]
    pub transpose: bool,
    /// The number of rows and of columns.
    pub nodes: Option<u64>,
    /// Weights are dropped, before repeats are compared.
    #[serde(skip_serializing_if = "Not::not")]
    pub unweighted: bool,
    /// The rule for repeated entries. The default depends on the format and on `undirected`.
    pub duplicates: Option<Duplicates>,
    /// The numbers of rows and columns. A job gives them with `shape`, the key that also gives a
    /// raw array its axes.
    #[serde(skip)]
    pub shape: Option<[u64; 2]>,
    /// The amounts that are added to each row index and each column index.
    pub offset: Option<[u64; 2]>,
    /// Whether arbitrary ids are accepted, and numbered in sorted order.
    #[serde(skip_serializing_if = "Not::not")]
    pub relabel: bool,
    /// How the file is interpreted.
    pub kind: Option<Kind>,
    /// The rule for ids that are missing from their node table.
    pub unknown: Option<UnknownIds>,
}

/// Which of a table's columns are used, and which node tables its ids belong to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fields {
    /// The column of the edges' sources.
    pub source: Option<Column>,
    /// The column of the edges' targets.
    pub target: Option<Column>,
    /// The column of the edges' weights.
    pub weight: Option<Column>,
    /// The columns that hold a dense table's values.
    pub columns: Option<Vec<Column>>,
    /// The column that holds a node table's ids.
    pub id: Option<Column>,
    /// The name of the input that is the sources' node table.
    pub source_ids: Option<String>,
    /// The name of the input that is the targets' node table.
    pub target_ids: Option<String>,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a column's name, or its position from 0")]
#[non_exhaustive]
pub enum Column {
    /// The column with this name in the header.
    Name(String),
    /// The column at this position, counted from 0.
    Position(u64),
}

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl From<String> for Column {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl From<u64> for Column {
    fn from(position: u64) -> Self {
        Self::Position(position)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "`{name}`"),
            Self::Position(position) => write!(f, "{position}"),
        }
    }
}
