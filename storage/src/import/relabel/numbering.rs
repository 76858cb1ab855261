//! The files that numbering produces, and their checkpoint.

use super::edge_chunk::EdgeChunk;
use crate::{
    checkpoint::{FilePrefix, IoContext},
    ids::Ids,
    io::{File, Result},
};

const FILES: [&str; 3] = ["places", "weights", "numbers"];

pub(super) struct Numbering {
    /// For each edge, the dictionary indices of its source and target within its chunk.
    pub indices: File,
    pub weights: File,
    /// The node number of each dictionary index, chunk by chunk.
    pub numbers: File,
    pub chunks: Vec<EdgeChunk>,
    /// The number of nodes in each id space.
    pub sizes: [u64; 2],
    pub maps: Vec<Ids>,
}

type NumberingSummary = ([FilePrefix; 3], Vec<EdgeChunk>, [u64; 2]);

impl Numbering {
    /// Records that numbering is complete. The files are already in `io.checkpoint`.
    pub fn remember(&self, io: IoContext<'_>) -> Result<()> {
        let Self { indices, weights, numbers, chunks, sizes, maps } = self;
        if io.checkpoint.is_enabled() {
            for (at, map) in maps.iter().enumerate() {
                map.keep(&io.checkpoint.child("maps").child(at), io)?;
            }
            let summary = ([indices, weights, numbers].map(FilePrefix::of), chunks, sizes);
            io.checkpoint.child("done").store(&summary, io)?;
        }
        Ok(())
    }

    /// Reopens a numbering that has `maps` lists of ids, if all of it is intact and its chunks fit
    /// the budget.
    pub fn recall(maps: usize, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some((prefixes, chunks, sizes)) =
            io.checkpoint.child("done").fetch::<NumberingSummary>(io)?
        else {
            return Ok(None);
        };
        let [indices, weights, numbers] = FILES.map(|name| io.checkpoint.child(name).file(io));
        let (indices, weights, numbers) = (indices?, weights?, numbers?);
        let is_sound = [&indices, &weights, &numbers].map(FilePrefix::of) == prefixes
            && EdgeChunk::fit(chunks.iter().map(|chunk| chunk.ids), io.memory);
        let maps = (0..maps).map(|at| Ids::kept(&io.checkpoint.child("maps").child(at), io));
        let maps = maps.collect::<Result<Option<Vec<_>>>>()?.filter(|_| is_sound);
        Ok(maps.map(|maps| Self { indices, weights, numbers, chunks, sizes, maps }))
    }
}
