//! The inputs whose edges can have ids, read as batches of keys.

use std::sync::Arc;

use crate::{
    checkpoint::IoContext,
    entries::{EntrySource, Position},
    formats::{Adjacency, EdgeArray, edge_list::Edges},
    ids::key::{KeyBatch, KeyParser},
    io::Result,
    table::{Cell, RowParser},
    text::Batch,
};

/// An input that holds edges.
#[derive(Clone)]
pub(crate) enum EdgeInput {
    Table(Arc<Edges>),
    Array(Arc<EdgeArray>),
    Adjacency(Arc<Adjacency>),
}

impl EdgeInput {
    pub(super) fn source(&self) -> &dyn EntrySource {
        match self {
            Self::Table(edges) => &**edges,
            Self::Array(pairs) => &**pairs,
            Self::Adjacency(lines) => &**lines,
        }
    }

    /// Whether the file says that its sources and its targets are two sets of nodes.
    pub(super) fn is_bipartite(&self) -> bool {
        matches!(self, Self::Table(edges) if edges.is_bipartite())
    }

    /// Reports the notes on how the input is read.
    pub(super) fn tell(&self, io: IoContext<'_>) {
        if let Self::Table(edges) = self {
            edges.tell(io);
        }
    }

    /// Calls `visit` with each batch of the edges' keys and the position at which it starts, for as
    /// long as `visit` returns true. Returns whether it reached the end.
    pub(super) fn each_batch(
        &self,
        parser: KeyParser<'_>,
        mut from: Position,
        io: IoContext<'_>,
        mut visit: impl FnMut(&KeyBatch, Position) -> Result<bool>,
    ) -> Result<bool> {
        let mut keys = KeyBatch::default();
        match self {
            Self::Table(edges) => {
                let mut scan = edges.scan(true, parser, from, io)?;
                while let Some(keys) = scan.next()? {
                    if !visit(keys, from)? {
                        return Ok(false);
                    }
                    from = scan.position();
                }
            }
            Self::Array(pairs) => {
                let mut ids = pairs.ids(from.at, io.progress)?;
                let cell = |&id: &u64| {
                    if pairs.value(id) < 0 { Cell::Signed(id as i64) } else { Cell::Unsigned(id) }
                };
                while let Some([sources, targets]) = ids.next()? {
                    keys.clear();
                    for ((source, target), edge) in sources.iter().zip(targets).zip(from.at..) {
                        let parsed = parser.row(&[cell(source), cell(target)], &mut keys);
                        parsed
                            .map_err(|problem| pairs.invalid(format!("edge {edge}: {problem}")))?;
                    }
                    if !visit(&keys, from)? {
                        return Ok(false);
                    }
                    from.at += sources.len() as u64;
                }
            }
            Self::Adjacency(lines) => {
                let mut pairs = lines.pairs(from, io)?;
                while pairs.next_batch(|row, column| match column {
                    Some(column) => parser.row(&[column, row], &mut keys),
                    None => parser.lone_target(row, &mut keys),
                })? {
                    if !visit(&keys, from)? {
                        return Ok(false);
                    }
                    keys.clear();
                    from = pairs.position();
                }
            }
        }
        Ok(true)
    }
}
