//! A file that steps read, and the keys that say how.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
use spmill_matrix::{Column, Dtype, Duplicates, Fields, Kind, Reading, Relabel, UnknownIds};

use super::table::{ParseError, PlanTable, PlanValue, deserialize};
use crate::setters::setters;

/// A file, and how it is read.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// Where it is: a file, a folder, a member of an archive, as in `data.npz:edge_index`, or a
    /// pattern, such as `edges/*.parquet`.
    pub path: PathBuf,
    /// Further paths, whose entries or rows follow those at `path`.
    pub more_paths: Vec<PathBuf>,
    #[doc(hidden)]
    pub reading: Reading,
    /// With `dtype`, the axes of a raw array. Alone, the rows and columns of a sparse matrix.
    pub shape: Option<Vec<u64>>,
    /// The type of a raw array or, with `nnz`, of the weights. A file of another size that has a format
    /// of its own is read by that, so `shape` and `dtype` can describe it before it is there.
    pub dtype: Option<Dtype>,
    /// The entries that a sparse file lists. Only a forecast uses it, while the file is not there.
    pub nnz: Option<u64>,
    #[doc(hidden)]
    pub fields: Fields,
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Written<'i> {
            path: OneOrMore<&'i Path>,
            #[serde(flatten)]
            reading: &'i Reading,
            shape: &'i Option<Vec<u64>>,
            dtype: &'i Option<Dtype>,
            nnz: &'i Option<u64>,
            #[serde(flatten)]
            fields: &'i Fields,
        }
        let Self { path, more_paths, reading, shape, dtype, nnz, fields } = self;
        let path = match more_paths[..] {
            [] => OneOrMore::One(&**path),
            _ => OneOrMore::More(self.paths().collect()),
        };
        Written { path, reading, shape, dtype, nnz, fields }.serialize(serializer)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path, or a list of them")]
enum OneOrMore<P> {
    One(P),
    More(Vec<P>),
}

impl Input {
    /// The file at `path`, as it stands.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Adds a path, whose entries or rows follow those of the earlier ones.
    #[must_use]
    pub fn and(mut self, path: impl Into<PathBuf>) -> Self {
        self.more_paths.push(path.into());
        self
    }

    /// Lists all its paths, with any patterns as they are written.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.path].into_iter().chain(&self.more_paths).map(PathBuf::as_path)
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
        self.reading.relabel = relabel.into();
        self
    }

    /// Numbers the ids of the rows and those of the columns apart, as of users and of items. The shape
    /// follows from them.
    #[must_use]
    pub fn relabel_separately(mut self) -> Self {
        self.reading.relabel = Relabel::Separate;
        self
    }

    setters! {
        /// Sets the size of a graph. It is otherwise the features' row count, or the largest id plus one.
        nodes in reading: u64,
        /// Says what becomes of entries that are listed more than once.
        duplicates in reading: Duplicates,
        /// Adds to each row and to each column, after any transpose.
        offset in reading: [u64; 2],
        /// Says what a table or an array is taken for.
        kind in reading: Kind,
        /// Says what becomes of a node whose id is not in a table that it is matched with.
        unknown in reading: UnknownIds,
        /// Says what number the file gives to node 0.
        first_id in reading: u64,
        /// Names the column of the entries' rows, in place of `target`.
        row in fields: impl Into<Column>,
        /// Names the column of the entries' columns, in place of `source`.
        col in fields: impl Into<Column>,
        /// Names the column of the edges' sources.
        source in fields: impl Into<Column>,
        /// Names the column of the edges' targets.
        target in fields: impl Into<Column>,
        /// Names the column of the edges' weights.
        weight in fields: impl Into<Column>,
        /// Names the column of a node table's ids.
        id in fields: impl Into<Column>,
        /// Names the node table whose ids the sources are.
        source_ids in fields: impl Into<String>,
        /// Names the node table whose ids the targets are.
        target_ids in fields: impl Into<String>,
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

/// Reads an input that is nothing but a path or a list of them, which are relative to `folder`.
pub(super) fn parse_paths(value: PlanValue<'_>, folder: &Path) -> Result<Input, ParseError> {
    let span = value.span();
    let paths = match deserialize::<OneOrMore<PathBuf>>(value)? {
        OneOrMore::One(path) => vec![path],
        OneOrMore::More(paths) => paths,
    };
    let mut paths = paths.into_iter().map(|path| folder.join(path));
    let first = paths.next().ok_or((span, "this list needs a path".into()))?;
    Ok(paths.fold(Input::new(first), Input::and))
}

/// Reads an input's table in a plan.
pub(super) fn parse(table: &mut PlanTable<'_>) -> Result<Input, ParseError> {
    let Input { path, more_paths, .. } = parse_paths(table.take_required("path")?, table.folder)?;
    Ok(Input {
        path,
        more_paths,
        reading: Reading {
            undirected: table.get("undirected")?.unwrap_or(false),
            transpose: table.get("transpose")?.unwrap_or(false),
            nodes: table.get("nodes")?,
            unweighted: table.get("unweighted")?.unwrap_or(false),
            duplicates: table.get("duplicates")?,
            shape: None,
            offset: table.get("offset")?,
            relabel: table.get("relabel")?.unwrap_or_default(),
            kind: table.get("kind")?,
            unknown: table.get("unknown")?,
            first_id: table.get("first_id")?,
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
            row: table.get("row")?,
            col: table.get("col")?,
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
            .input(
                "b",
                Input::new("b.spm").and("c/*").relabel_separately().row("u").col(1).first_id(1),
            )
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
