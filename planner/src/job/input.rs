//! A file that steps read, and the keys that say how.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spmill_matrix::{Column, Dtype, Duplicates, Fields, Kind, Reading, UnknownIds};

use super::table::{ParseError, PlanTable};

/// A file, and how it is read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Input {
    /// Where it is: a file, a folder, or a member of an archive, as in `data.npz:edge_index`.
    pub path: PathBuf,
    #[doc(hidden)]
    #[serde(flatten)]
    pub reading: Reading,
    /// With `dtype`, the axes of a raw array. Alone, the rows and columns of a sparse matrix.
    pub shape: Option<Vec<u64>>,
    /// The type of a raw array or, with `nnz`, of the weights. A file of another size that has a format
    /// of its own is read by that, so `shape` and `dtype` can describe it before it is there.
    pub dtype: Option<Dtype>,
    /// The entries that a sparse file lists. Only a forecast uses it, while the file is not there.
    pub nnz: Option<u64>,
    #[doc(hidden)]
    #[serde(flatten)]
    pub fields: Fields,
}

/// Declares a method for each optional key, which sets it and returns `self`.
macro_rules! keys {
    ($($(#[$doc:meta])+ $group:ident.$key:ident: $Type:ty,)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub fn $key(mut self, $key: $Type) -> Self {
            self.$group.$key = Some($key.into());
            self
        }
    )+};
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

    /// Numbers any ids, strings too, in sorted order, and saves the map beside the output.
    #[must_use]
    pub fn relabel(mut self, relabel: bool) -> Self {
        self.reading.relabel = relabel;
        self
    }

    keys! {
        /// Sets the size of a graph. It is otherwise the features' row count, or the largest id plus one.
        reading.nodes: u64,
        /// Says what becomes of entries that are listed more than once.
        reading.duplicates: Duplicates,
        /// Adds to each row and to each column, after any transpose.
        reading.offset: [u64; 2],
        /// Says what a table or an array is taken for.
        reading.kind: Kind,
        /// Says what becomes of an edge whose id is not in its node table.
        reading.unknown: UnknownIds,
        /// Names the column of the edges' sources.
        fields.source: impl Into<Column>,
        /// Names the column of the edges' targets.
        fields.target: impl Into<Column>,
        /// Names the column of the edges' weights.
        fields.weight: impl Into<Column>,
        /// Names the column of a node table's ids.
        fields.id: impl Into<Column>,
        /// Names the node table whose ids the sources are.
        fields.source_ids: impl Into<String>,
        /// Names the node table whose ids the targets are.
        fields.target_ids: impl Into<String>,
    }

    /// Names the columns of a table that are used.
    #[must_use]
    pub fn columns(mut self, columns: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.fields.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the rows and columns of a sparse matrix, as they are after any transpose and offset.
    #[must_use]
    pub fn shape(self, shape: [u64; 2]) -> Self {
        Self { shape: Some(shape.into()), ..self }
    }

    /// Says how many entries a sparse file will list, so that a job can be explained without it.
    #[must_use]
    pub fn nnz(self, nnz: u64) -> Self {
        Self { nnz: Some(nnz), ..self }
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
pub(super) fn parse(table: &mut PlanTable<'_>) -> Result<Input, ParseError> {
    Ok(Input {
        path: table.folder.join(table.need::<PathBuf>("path")?),
        reading: Reading {
            undirected: table.get("undirected")?.unwrap_or(false),
            transpose: table.get("transpose")?.unwrap_or(false),
            nodes: table.get("nodes")?,
            unweighted: table.get("unweighted")?.unwrap_or(false),
            duplicates: table.get("duplicates")?,
            shape: None,
            offset: table.get("offset")?,
            relabel: table.get("relabel")?.unwrap_or(false),
            kind: table.get("kind")?,
            unknown: table.get("unknown")?,
        },
        shape: table.get("shape")?,
        dtype: table.get("dtype")?,
        nnz: table.get("nnz")?,
        fields: Fields {
            source: table.get("source")?,
            target: table.get("target")?,
            weight: table.get("weight")?,
            columns: table.get("columns")?.map(|columns| match columns {
                Columns::Several(columns) => columns,
                Columns::One(column) => vec![column],
            }),
            id: table.get("id")?,
            source_ids: table.get("source_ids")?,
            target_ids: table.get("target_ids")?,
        },
    })
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of columns' names, or of their positions from 0")]
enum Columns {
    Several(Vec<Column>),
    One(Column),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Job, from_toml, to_toml};

    #[test]
    fn every_key_reads_back() {
        let edges =
            Input::new("e.csv").relabel(true).shape([3, 4]).offset([1, 0]).kind(Kind::Edges);
        let edges = edges.source("from").target(2).weight("w").source_ids("x").target_ids("x");
        let job = Job::new()
            .input("a", edges.unknown(UnknownIds::Drop).nnz(7))
            .input("x", Input::new("x.csv").id("key").columns(["a", "b"]));
        let text = to_toml(&job).unwrap().replace("step = []", "");
        assert_eq!(from_toml(&text, "plan.toml".as_ref()).unwrap(), job);
    }

    /// A job's record holds this text, so a change would make its results another job's.
    #[test]
    fn keys_that_are_not_given_are_not_written() {
        let input = Input::new("a").undirected(true).nodes(2).raw(&[2], Dtype::F32);
        let expected = "path = \"a\"\nundirected = true\nnodes = 2\nshape = [2]\ndtype = \"f32\"\n";
        assert_eq!(toml::to_string(&input).unwrap(), expected);
    }
}
