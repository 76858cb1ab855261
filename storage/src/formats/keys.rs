//! The keys with which a job describes an input. Each format names the keys that it honours, and
//! refuses the rest.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Dtype, Fields, Kind, Reading, Relabel, Role, flags};

use crate::{
    ids::Nodes,
    io::{Error, Result},
};

/// How messages name the key `kind`: as a plan does, and then by its flag.
pub(crate) const KIND: &str = concat!("`kind`", flags!("--kind"));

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
    /// The folder of the jobs' records, if it is not the usual one.
    pub records: Option<PathBuf>,
    /// Whether the input is one of several, and so may pass over the keys that are for the others.
    pub is_part: bool,
}

impl Keys {
    /// The keys that every input takes. A dense input is transposed by the caller of `open`.
    pub(crate) const ANY: &[&str] = &["transpose", "kind"];
    /// The keys that every sparse input takes.
    pub(crate) const SPARSE: &[&str] =
        &["undirected", "nodes", "shape", "offset", "unweighted", "duplicates", "unknown"];
    /// The keys that only edges take.
    pub(crate) const EDGES: &[&str] = &[
        "relabel",
        "source",
        "target",
        "weight",
        "source_ids",
        "target_ids",
        "row",
        "col",
        "first_id",
    ];

    /// Whether a table or an array of pairs is read as edges. It is if `kind` says so, if a graph
    /// is expected, or if it has keys that apply only to graphs.
    pub(crate) fn wants_edges(&self) -> bool {
        // A lone `shape` is more likely half of a raw array's keys, and features take `unknown` too.
        let of_graphs = |key| {
            !["shape", "unknown"].contains(&key)
                && (Self::SPARSE.contains(&key) || Self::EDGES.contains(&key))
        };
        let of_values = self.fields.id.is_some() || self.fields.columns.is_some();
        match self.reading.kind {
            Some(kind) => kind != Kind::Dense,
            None => self.role == Role::Graph && !of_values || self.given().any(of_graphs),
        }
    }

    /// Whether the edges' ends are arbitrary ids, as opposed to node numbers.
    pub(crate) fn names_nodes(&self) -> bool {
        self.reading.relabel.is_on() || self.nodes.iter().any(Option::is_some)
    }

    /// Fails if any key is given beyond [`ANY`](Self::ANY) and `honoured`. The file called `name` is
    /// read as `what`, such as "a dense array".
    pub(crate) fn only(&self, honoured: &[&[&str]], name: &Path, what: &str) -> Result<()> {
        // Edges that are listed with other inputs share their keys with those.
        let is_for_others = |key: &&str| {
            self.is_part && honoured.contains(&Self::SPARSE) && Self::EDGES.contains(key)
        };
        let known = |key: &&str| honoured.iter().chain([&Self::ANY]).any(|keys| keys.contains(key));
        let Some(key) = self.given().find(|key| !known(key) && !is_for_others(key)) else {
            return Ok(());
        };
        let advice = match key {
            "shape" => concat!(
                "with `dtype`",
                flags!("--raw"),
                " it would describe raw values, so add that or drop it"
            ),
            _ => "drop it or, if the file is something else, say what with `kind`",
        };
        let key = match key {
            "id" | "source_ids" | "target_ids" => format!("`{key}`"),
            _ => format!("`{key}`{}", flags!(= format!("--{}", key.replace('_', "-")))),
        };
        Err(Error::invalid(name, format!("this is read as {what}, which takes no {key}; {advice}")))
    }

    /// As [`only`](Self::only) and [`check_edges`](Self::check_edges), for edges that are pairs of ids
    /// and have no columns to choose from.
    pub(crate) fn check_pairs(&self, name: &Path, what: &str) -> Result<()> {
        let of_ids = &["relabel", "source_ids", "target_ids", "first_id"];
        self.only(&[Self::SPARSE, of_ids], name, what)?;
        self.check_edges(name)
    }

    /// Fails if the keys of the edges called `name` contradict each other.
    pub(crate) fn check_edges(&self, name: &Path) -> Result<()> {
        let Self { reading, fields, .. } = self;
        let problem = if fields.row.is_some() && fields.target.is_some() {
            "\0--row\0 and \0--target\0 both name the column of the rows; give one of them"
        } else if fields.col.is_some() && fields.source.is_some() {
            "\0--col\0 and \0--source\0 both name the column of the columns; give one of them"
        } else if reading.first_id.is_some() && self.names_nodes() {
            "\0--first_id\0 is for node numbers, and these nodes go by ids; drop it"
        } else if reading.relabel == Relabel::Separate
            && reading.undirected
            && reading.offset.is_none()
        {
            "\0--relabel=separate\0 makes rows and columns different nodes, so \0--undirected=true\0 \
             needs an \0--offset\0 that sets them apart; or use \0--relabel=true\0"
        } else {
            return Ok(());
        };
        Err(Error::invalid(name, problem))
    }

    fn given(&self) -> impl Iterator<Item = &'static str> {
        let Self { reading, fields, .. } = self;
        let all = [
            ("undirected", reading.undirected),
            ("transpose", reading.transpose),
            ("nodes", reading.nodes.is_some()),
            ("shape", reading.shape.is_some()),
            ("offset", reading.offset.is_some()),
            ("relabel", reading.relabel.is_on()),
            ("unweighted", reading.unweighted),
            ("duplicates", reading.duplicates.is_some()),
            ("kind", reading.kind.is_some()),
            ("unknown", reading.unknown.is_some()),
            ("first_id", reading.first_id.is_some()),
            ("row", fields.row.is_some()),
            ("col", fields.col.is_some()),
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
