//! The keys that say how a file is read.

use std::{fmt, ops::Not};

use serde::{Deserialize, Serialize};

use crate::{Duplicates, named};

named! {
    /// What a table or an array is taken for, where its use does not settle that.
    Kind as "kind" {
        /// Pairs of a source and a target.
        Edges = "edges",
        /// A sparse matrix: edges if they can be, and otherwise the values that are not zero.
        Sparse = "sparse",
        /// Rows of values.
        Dense = "dense",
    }
}

named! {
    /// What becomes of an edge whose id is not in its node table.
    UnknownIds as "rule for unknown ids" {
        /// An error.
        Error = "error",
        /// The edge is left out.
        Drop = "drop",
    }
}

/// What an operation expects of an operand, which settles what a table or an array of pairs is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A graph, if it can be one.
    #[default]
    Graph,
    /// Dense values.
    Values,
    /// Ids, or a mask.
    Indices,
}

/// How a file becomes a matrix. Its entries are transposed, then offset, then mirrored, and `shape`
/// or `nodes` is the size of what comes of that.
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
    /// What becomes of repeats. The default depends on the format and on `undirected`.
    pub duplicates: Option<Duplicates>,
    /// The rows and the columns. A job says this with the key that also gives a raw array its axes.
    #[serde(skip)]
    pub shape: Option<[u64; 2]>,
    /// What is added to each row and to each column.
    pub offset: Option<[u64; 2]>,
    /// Any ids are numbered in sorted order.
    #[serde(skip_serializing_if = "Not::not")]
    pub relabel: bool,
    /// What the file is taken for.
    pub kind: Option<Kind>,
    /// What becomes of ids that their node table lacks.
    pub unknown: Option<UnknownIds>,
}

/// Which of a table's columns are used, and which node tables its ids belong to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fields {
    /// Where edges start.
    pub source: Option<Column>,
    /// Where edges end.
    pub target: Option<Column>,
    /// What edges weigh.
    pub weight: Option<Column>,
    /// A dense table's values.
    pub columns: Option<Vec<Column>>,
    /// A node table's ids.
    pub id: Option<Column>,
    /// The input whose ids the sources are.
    pub source_ids: Option<String>,
    /// The input whose ids the targets are.
    pub target_ids: Option<String>,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a column's name, or its position from 0")]
#[non_exhaustive]
pub enum Column {
    /// By its name in the header.
    Name(String),
    /// By its position, from 0.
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
