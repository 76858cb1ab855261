//! A sparse matrix as a table of edges, whose ends are ids where it has any.

use std::io::{self, Write};

use spmill_matrix::{Bytes, Dtype};

use super::{
    BufferedFile, csv,
    ranked::{InOrder, Ranks},
    rounded,
};
use crate::{
    checkpoint::IoContext,
    entries::{Entry, EntryStream},
    ids::{AxesIds, IdLookup},
    io::Result,
    store::Store,
};

/// The sources or the targets of the edges. The entry at row `target` and column `source` is an
/// edge, as it is when a table is read.
pub(super) struct End {
    pub name: &'static str,
    pub node: fn(&Entry) -> u32,
    pub ids: Option<IdLookup>,
}

impl End {
    /// Returns the sources and then the targets, or a ranked table's rows and columns. Their
    /// ids share the memory that writing leaves.
    pub fn both(
        [rows, columns]: &AxesIds,
        is_ranked: bool,
        io: IoContext<'_>,
    ) -> Result<[Self; 2]> {
        let memory = Bytes(io.memory.0.saturating_sub(IoContext::FLOOR.0) / 2);
        let lookup =
            |ids: &Option<_>| ids.as_ref().map(|ids| IdLookup::new(ids, memory)).transpose();
        if is_ranked {
            return Ok([
                Self { name: "row", node: |entry| entry.row, ids: lookup(rows)? },
                Self { name: "col", node: |entry| entry.column, ids: lookup(columns)? },
            ]);
        }
        Ok([
            Self { name: "source", node: |entry| entry.column, ids: lookup(columns)? },
            Self { name: "target", node: |entry| entry.row, ids: lookup(rows)? },
        ])
    }

    /// The id of an entry's node at this end, if the end has ids.
    pub fn id(&mut self, entry: &Entry) -> io::Result<Option<&[u8]>> {
        let (name, node) = (self.name, u64::from((self.node)(entry)));
        match &mut self.ids {
            None => Ok(None),
            Some(lookup) if node < lookup.ids().count() => {
                lookup.get(node).map(Some).map_err(io::Error::other)
            }
            Some(_) => Err(io::Error::other(format!(
                "the {name} {node} has an edge, but is past the last id; write a store instead"
            ))),
        }
    }
}

/// Writes the edges as CSV, with the digits that give each weight back as an f64.
pub(super) fn csv(
    store: &Store,
    mut ends: [End; 2],
    is_ranked: bool,
    out: &mut BufferedFile,
    dtype: Dtype,
    io: IoContext<'_>,
) -> io::Result<()> {
    let weighted = store.stats().weights.is_some();
    out.write_all(match weighted {
        _ if is_ranked => b"row,col,value,rank\n",
        true => b"source,target,weight\n",
        false => b"source,target\n",
    })?;
    let mut batches = InOrder::new(store.scan(true, io.progress), is_ranked);
    let (mut digits, mut ranks) = (itoa::Buffer::new(), Ranks::default());
    while let Some(batch) = batches.next().map_err(io::Error::other)? {
        for entry in &*batch {
            for (end, separator) in ends.iter_mut().zip([&b""[..], b","]) {
                let integers = end.ids.as_ref().is_some_and(|lookup| lookup.ids().integers);
                let node = (end.node)(entry);
                out.write_all(separator)?;
                match end.id(entry)? {
                    Some(id) => csv::field(id, integers, out)?,
                    None => out.write_all(digits.format(node).as_bytes())?,
                }
            }
            if weighted {
                write!(out, ",{:?}", rounded(entry.weight, dtype))?;
            }
            if is_ranked {
                write!(out, ",{}", ranks.of(entry))?;
            }
            out.write_all(b"\n")?;
        }
    }
    Ok(())
}
