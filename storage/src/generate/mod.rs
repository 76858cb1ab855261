//! Random data in which each value depends only on the seed and its own position, so that any
//! budget, any number of threads and any machine make the same bytes.

mod graph;
mod normal;

use spmill_matrix::mix;

pub use self::{graph::generate_graph, normal::normal};

/// The SplitMix64 generator, which can be read at any position.
#[derive(Clone, Copy)]
struct Random(u64);

impl Random {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

    /// Derives an independent stream for each `purpose` from one seed.
    fn new(seed: u64, purpose: &[u8; 8]) -> Self {
        Self(mix(mix(seed) ^ u64::from_le_bytes(*purpose)))
    }

    #[inline]
    fn at(self, position: u64) -> u64 {
        mix(self.0.wrapping_add(position.wrapping_mul(Self::GOLDEN)))
    }
}
