//! The chunks in which edges are numbered, and the memory that it takes to read them back.

use serde::{Deserialize, Serialize};
use spmill_matrix::Bytes;

/// A group of consecutive edges that share a dictionary, with the number of ids in that dictionary.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EdgeChunk {
    pub edges: u64,
    pub ids: u32,
}

impl EdgeChunk {
    /// Whether an import in `memory` can read chunks with these numbers of ids. A run with a larger
    /// budget may have made them.
    pub fn fit(mut sizes: impl Iterator<Item = u32>, memory: Bytes) -> bool {
        sizes.all(|ids| memory_needed(ids as usize).0 <= memory.0 / 2)
    }
}

/// The memory that a pass needs if its largest chunk has this many ids.
pub(super) fn memory_needed(ids: usize) -> Bytes {
    Bytes(4 * ids as u64 + (1 << 20))
}
