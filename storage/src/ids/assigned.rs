//! What numbering makes, and how a later run finds it again.

use super::{Ids, numbered::Chunk};
use crate::{File, IoContext, Result, checkpoint::Prefix};

const FILES: [&str; 3] = ["places", "weights", "numbers"];

pub(super) struct Assigned {
    /// Each source's and target's place in its chunk's dictionary, and any weights.
    pub places: File,
    pub weights: File,
    /// The number for each place, chunk by chunk.
    pub numbers: File,
    pub chunks: Vec<Chunk>,
    /// The nodes in each space, and the ids of the spaces that were sorted.
    pub sizes: [u64; 2],
    pub maps: Vec<Ids>,
}

type Summary = ([Prefix; 3], Vec<Chunk>, [u64; 2]);

impl Assigned {
    /// Writes down that it is complete. Its files are on `io.checkpoint` already.
    pub fn remember(&self, io: IoContext<'_>) -> Result<()> {
        let Self { places, weights, numbers, chunks, sizes, maps } = self;
        if io.checkpoint.is_enabled() {
            for (at, map) in maps.iter().enumerate() {
                map.keep(&io.checkpoint.child("maps").child(at), io)?;
            }
            let summary = ([places, weights, numbers].map(Prefix::of), chunks, sizes);
            io.checkpoint.child("done").store(&summary, io)?;
        }
        Ok(())
    }

    /// The one that was remembered with so many `maps`, if all of it is there and suits the budget.
    pub fn recall(maps: usize, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some((prefixes, chunks, sizes)) = io.checkpoint.child("done").fetch::<Summary>(io)?
        else {
            return Ok(None);
        };
        let [places, weights, numbers] = FILES.map(|name| io.checkpoint.child(name).file(io));
        let (places, weights, numbers) = (places?, weights?, numbers?);
        let is_sound = [&places, &weights, &numbers].map(Prefix::of) == prefixes
            && Chunk::fit(chunks.iter().map(|chunk| chunk.ids), io.memory);
        let maps = (0..maps).map(|at| Ids::kept(&io.checkpoint.child("maps").child(at), io));
        let maps = maps.collect::<Result<Option<Vec<_>>>>()?.filter(|_| is_sound);
        Ok(maps.map(|maps| Self { places, weights, numbers, chunks, sizes, maps }))
    }
}
