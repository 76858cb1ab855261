//! The keys with which a job describes an input. Each format names the keys that it honours, and
//! refuses the rest.

use std::{path::Path, sync::Arc};

use spmill_matrix::{Dtype, Fields, Kind, Reading, Role};

use crate::{
    ids::Nodes,
    io::{Error, Result},
};

/// Everything that a job says of an input but its path.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    /// How the input becomes a matrix.
    pub reading: Reading,
    /// The columns to read, if the input is a table.
    pub fields: Fields,
    /// The axes and the type, if the input holds raw values.
    pub raw: Option<(Vec<u64>, Dtype)>,
    /// What the first step that uses the input expects of it.
    pub role: Role,
    /// Whether to make even the checks that cost a pass of their own, as `verify` does.
    pub thorough: bool,
    /// Whether the job asks for f64, so that text must keep all its digits.
    pub wide: bool,
    /// The node tables that `source_ids` and `target_ids` name.
    pub nodes: [Option<Arc<Nodes>>; 2],
}

impl Keys {
    /// The keys that every input takes. A dense input is transposed by the caller of `open`.
    pub(crate) const ANY: &[&str] = &["transpose", "kind"];
    /// The keys that every sparse input takes.
    pub(crate) const SPARSE: &[&str] =
        &["undirected", "nodes", "shape", "offset", "unweighted", "duplicates"];
    /// The keys that only edges take.
    pub(crate) const EDGES: &[&str] =
        &["relabel", "source", "target", "weight", "source_ids", "target_ids", "unknown"];

    /// Whether a table or an array of pairs is read as edges. It is if `kind` says so, if a graph
    /// is expected, or if it has keys that apply only to graphs.
    pub(crate) fn wants_edges(&self) -> bool {
        // A lone `shape` is more likely half of a raw array's keys.
        let of_graphs =
            |key| key != "shape" && (Self::SPARSE.contains(&key) || Self::EDGES.contains(&key));
        let of_values = self.fields.id.is_some() || self.fields.columns.is_some();
        match self.reading.kind {
            Some(kind) => kind != Kind::Dense,
            None => self.role == Role::Graph && !of_values || self.given().any(of_graphs),
        }
    }

    /// Whether the edges' ends are arbitrary ids, as opposed to node numbers.
    pub(crate) fn names_nodes(&self) -> bool {
        self.reading.relabel || self.nodes.iter().any(Option::is_some)
    }

    /// Fails if any key is given beyond [`ANY`](Self::ANY) and `honoured`. The file called `name` is
    /// read as `what`, such as "a dense array".
    pub(crate) fn only(&self, honoured: &[&[&str]], name: &Path, what: &str) -> Result<()> {
        let known = |key: &&str| honoured.iter().chain([&Self::ANY]).any(|keys| keys.contains(key));
        let Some(key) = self.given().find(|key| !known(key)) else { return Ok(()) };
        let advice = match key {
            "shape" => "with `dtype` (--raw) it would describe raw values, so add that or drop it",
            _ => "drop it or, if the file is something else, say what with `kind`",
        };
        let key = match key {
            "id" | "source_ids" | "target_ids" | "unknown" => format!("`{key}`"),
            _ => format!("`{key}` (--{key})"),
        };
        Err(Error::invalid(name, format!("this is read as {what}, which takes no {key}; {advice}")))
    }

    fn given(&self) -> impl Iterator<Item = &'static str> {
        let Self { reading, fields, .. } = self;
        let all = [
            ("undirected", reading.undirected),
            ("transpose", reading.transpose),
            ("nodes", reading.nodes.is_some()),
            ("shape", reading.shape.is_some()),
            ("offset", reading.offset.is_some()),
            ("relabel", reading.relabel),
            ("unweighted", reading.unweighted),
            ("duplicates", reading.duplicates.is_some()),
            ("kind", reading.kind.is_some()),
            ("unknown", reading.unknown.is_some()),
            ("source", fields.source.is_some()),
            ("target", fields.target.is_some()),
            ("weight", fields.weight.is_some()),
            ("columns", fields.columns.is_some()),
            ("id", fields.id.is_some()),
            ("source_ids", fields.source_ids.is_some()),
            ("target_ids", fields.target_ids.is_some()),
        ];
        all.into_iter().filter_map(|(key, given)| given.then_some(key))
    }
}
