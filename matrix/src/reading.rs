//! The keys that say how a file is read.

use std::{fmt, ops::Not};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
        /// Lines that each have a row's id, and then the ids of its columns.
        Adjacency = "adjacency",
    }
}

named! {
    /// What becomes of an id that is not in the table that it is matched with.
    UnknownIds as "rule for unknown ids" {
        /// The id is an error.
        Error = "error",
        /// The node is left out, with its edges.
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
    /// Classes, as numbers or as words.
    Labels,
}

/// Whether the ends of edges are arbitrary ids, which are numbered in sorted order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Relabel {
    /// They are node numbers.
    #[default]
    Off,
    /// Both ends are ids of one set of nodes, unless the matrix is known to be rectangular.
    Together,
    /// The rows and the columns are numbered apart.
    Separate,
}

impl Relabel {
    /// Whether the ends are ids.
    pub fn is_on(&self) -> bool {
        *self != Self::Off
    }

    fn is_off(&self) -> bool {
        !self.is_on()
    }
}

impl From<bool> for Relabel {
    fn from(is_on: bool) -> Self {
        if is_on { Self::Together } else { Self::Off }
    }
}

/// A plan writes it as `true`, `false` or `"separate"`.
impl Serialize for Relabel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Separate => serializer.serialize_str("separate"),
            _ => serializer.serialize_bool(self.is_on()),
        }
    }
}

impl<'de> Deserialize<'de> for Relabel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "expected true, false or \"separate\"";
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Flag(bool),
            Word(String),
        }
        match Written::deserialize(deserializer) {
            Ok(Written::Flag(is_on)) => Ok(is_on.into()),
            Ok(Written::Word(word)) if word == "separate" => Ok(Self::Separate),
            _ => Err(de::Error::custom(EXPECTED)),
        }
    }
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
    #[serde(skip_serializing_if = "Relabel::is_off")]
    pub relabel: Relabel,
    /// How the file is interpreted.
    pub kind: Option<Kind>,
    /// The rule for ids that are missing from their node table.
    pub unknown: Option<UnknownIds>,
    /// The number that the file gives to node 0.
    pub first_id: Option<u64>,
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
    /// The column of the entries' rows, in place of `target`.
    pub row: Option<Column>,
    /// The column of the entries' columns, in place of `source`.
    pub col: Option<Column>,
}

impl Fields {
    /// Returns the columns that are given for the source, the target and the weight, each with its key.
    pub fn of_edges(&self) -> [Option<(&Column, &'static str)>; 3] {
        fn keyed<'c>(
            column: &'c Option<Column>,
            key: &'static str,
        ) -> Option<(&'c Column, &'static str)> {
            Some((column.as_ref()?, key))
        }
        [
            keyed(&self.source, "source").or(keyed(&self.col, "col")),
            keyed(&self.target, "target").or(keyed(&self.row, "row")),
            keyed(&self.weight, "weight"),
        ]
    }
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
