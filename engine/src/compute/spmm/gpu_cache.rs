//! Row chunks of the graph that stay on a GPU, so that they are read, checked and uploaded once however
//! many hops and panels use them. Chunks are kept as they first pass, for as long as there is room.

use std::{collections::HashMap, ptr, sync::Mutex};

use spmill_matrix::lock;
use spmill_planner::cut::Chunk;

use super::{hop::FactorParts, hop_plan::HopPlan};
use crate::{
    Result,
    exec::{
        backend::{Data, Kept, Runs},
        slot::{Packer, Part},
    },
};

/// What a task needs that depends only on its chunk of the graph.
#[derive(Clone)]
pub struct ChunkInputs<'a> {
    pub offsets: Data<'a>,
    pub order: Part,
    pub runs: Runs,
    pub entries: [Data<'a>; 2],
    pub factors: FactorParts,
}

/// A chunk, by the address of its hop's plan and by the row and the entry at which it starts.
type Key = (usize, u64, u64);

/// The index of one GPU's buffer for the graph.
pub struct GpuCache {
    room: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    used: usize,
    chunks: HashMap<Key, (ChunkInputs<'static>, Kept)>,
}

impl GpuCache {
    pub fn new(room: u64) -> Self {
        Self { room: room as usize, contents: Mutex::default() }
    }

    /// Lays a chunk's inputs out at the front of an empty slot. `load` fills them, unless the GPU has
    /// them from an earlier pass.
    pub fn get_or_load<'a>(
        &self,
        (plan, Chunk(start, _)): (&HopPlan<'_>, &Chunk),
        slot: &mut Packer<'_>,
        load: impl FnOnce(&mut Packer<'_>) -> Result<ChunkInputs<'a>>,
    ) -> Result<(ChunkInputs<'a>, Kept)> {
        let key = (ptr::from_ref(plan).addr(), start.row, start.entry);
        if let Some((inputs, kept)) = lock(&self.contents).chunks.get(&key) {
            slot.input::<u8>(kept.len);
            return Ok((inputs.clone(), Kept { is_there: true, ..*kept }));
        }
        let (inputs, len) = (load(slot)?, slot.used());
        let mut contents = lock(&self.contents);
        if contents.used + len > self.room {
            return Ok((inputs, Kept::default()));
        }
        let kept = Kept { at: contents.used, len, is_there: false };
        contents.used += len;
        contents.chunks.insert(key, (inputs.in_slot(), kept));
        Ok((inputs, kept))
    }
}

impl ChunkInputs<'_> {
    fn in_slot(&self) -> ChunkInputs<'static> {
        let Self { offsets, order, runs, entries, factors } = self.clone();
        let owned = |data| match data {
            Data::Slot(part) => Data::Slot(part),
            Data::Host(_) => unreachable!("a GPU is given nothing outside its slot"),
        };
        ChunkInputs { offsets: owned(offsets), order, runs, entries: entries.map(owned), factors }
    }
}
